/*
 * The allocator that stands in front of PyTorch's native one. The pool serves ordinary requests.
 * The native allocator keeps those of graphs and MemPools, whose layout PyTorch saves and restores.
 * When either runs short, the other gives up what it has cached.
 *
 * Each class adds one job: Relay passes calls on, Receiver opens shared tensors, Reporter says what
 * happened, and Front decides who serves a request.
 */
#ifndef SP_TORCH_FRONT_HPP
#define SP_TORCH_FRONT_HPP

#include "diversions.hpp"
#include "reporter.hpp"

#include <c10/cuda/CUDAGuard.h>
#include <c10/util/ScopeExit.h>

namespace streampool
{

/* A process has one Front, which is never destroyed: tensors may be freed until the very end. */
class Front final : public Reporter
{
  public:
    explicit Front(CUDAAllocator &native) : Reporter(native), native_deleter_(native.raw_deleter())
    {
        instance = this;
    }

    void init(int devices) override
    {
        native().init(devices);
        for (DeviceIndex device = ledger().devices(); device < devices; device++)
            fractions_.at(device) = native().getMemoryFraction(device);
        ledger().open_accounts(devices);
        sp_torch_set_relief([] { return instance->relieve_pool(); });
    }

    /* ---- Blocks. A program that disables caching wants cudaMalloc, and gets it. ---- */

    DataPtr allocate(size_t size) override
    {
        if (!native().isEnabled())
            return native().allocate(size);
        CUDAStream stream = c10::cuda::getCurrentCUDAStream();
        void *ptr = size ? serve(size, stream.device_index(), stream) : nullptr;
        return {ptr, ptr, deleter, stream.device()};
    }

    void *raw_alloc(size_t size) override
    {
        return raw_alloc_with_stream(size, c10::cuda::getCurrentCUDAStream());
    }

    void *raw_alloc_with_stream(size_t size, cudaStream_t stream) override
    {
        if (!size || !native().isEnabled())
            return native().raw_alloc_with_stream(size, stream);
        return serve(size, c10::cuda::current_device(), stream);
    }

    c10::DeleterFnPtr raw_deleter() const override
    {
        return native().isEnabled() ? deleter : native().raw_deleter();
    }

    void raw_delete(void *ptr) override { release(ptr, native().raw_deleter()); }

    using Reporter::recordStream;
    void recordStream(const DataPtr &data, CUDAStream stream) override
    {
        std::optional<Request> request = ledger().find(data.get());
        if (!request && data.get_deleter() == deleter)
            record_native_block(data, stream);
        else if (request && request->device != stream.device_index())
            ledger().add_stranger(data.get(), stream);
        else if (!request && data.device() != stream.device())
            return; /* another library's array, which PyTorch alone would not protect either */
        else if (!request || request->stream != stream || stream == cudaStreamPerThread)
            sp_torch_record_stream(data.get(), stream);
    }

    void *getBaseAllocation(void *ptr, size_t *size) override
    {
        std::optional<Request> request = ledger().find(ptr);
        if (request && size)
            *size = request->size;
        return request ? ptr : native().getBaseAllocation(ptr, size);
    }

    ShareableHandle shareIpcHandle(void *ptr) override
    {
        return ledger().find(ptr) ? share_block(ptr) : native().shareIpcHandle(ptr);
    }

    /* ---- The cache, and its limit ---- */

    void emptyCache(MempoolId_t mempool) override
    {
        native().emptyCache(mempool);
        follow_native();
        free_postponed();
        if (mempool == no_mempool)
            for (DeviceIndex device : c10::irange(ledger().devices()))
                trim(device, SIZE_MAX);
    }

    /* cuDNN's benchmark asks this, to bound its workspace. */
    void cacheInfo(DeviceIndex device, size_t *largest) override
    {
        size_t unused = native().getMemoryInfo(device).first;
        *largest = std::max(*largest, sp_torch_obtainable(device, unused));
    }

    double getMemoryFraction(DeviceIndex device) override { return fractions_.at(device); }

    void setMemoryFraction(double fraction, DeviceIndex device) override
    {
        native().setMemoryFraction(fraction, device); /* which checks the arguments */
        fractions_.at(device) = fraction;
    }

    /* ---- Graphs and MemPools ---- */

    void beginAllocateToPool(DeviceIndex device, MempoolId_t mempool,
                             Diversions::Filter filter) override
    {
        collect_native_frees(device);
        native().beginAllocateToPool(device, mempool, filter);
        if (native_caches_)
            diversions_.begin(device, mempool, std::move(filter));
    }

    void endAllocateToPool(DeviceIndex device, MempoolId_t mempool) override
    {
        diversions_.end(device, mempool);
        native().endAllocateToPool(device, mempool);
    }

    void setUseOnOOM(DeviceIndex device, MempoolId_t mempool, bool use) override
    {
        native().setUseOnOOM(device, mempool, use);
        diversions_.set_lender(device, mempool, use);
    }

    CheckpointDelta setCheckpointPoolState(DeviceIndex device,
                                           std::shared_ptr<AllocatorState> state) override
    {
        CheckpointDelta delta = native().setCheckpointPoolState(device, std::move(state));
        for (DataPtr &data : delta.dataptrs_allocd)
            adopt(data);
        return delta;
    }

#if TORCH_VERSION_MINOR >= 13
    DataPtr allocateWithAddress(size_t size, void *address) override
    {
        DataPtr data = native().allocateWithAddress(size, address);
        adopt(data);
        return data;
    }
#endif

  private:
    /* ---- Allocating ---- */

    void *serve(size_t size, DeviceIndex device, cudaStream_t stream)
    {
        Request request{size, device, stream, history().gather(RecordContext::STATE)};
        const char *reason = "graphs and MemPools cannot use the pool's free memory";
        void *ptr =
            diversions_.apply_to(request) ? from_native(request) : from_pool(request, reason);
        if (!ptr)
            report_failure(request, allowed_bytes(device), reason);
        return ptr;
    }

    /* Returns null if there is no room, and then sets the reason. */
    void *from_pool(const Request &request, const char *&reason)
    {
        bool fits = fits_fraction(request);
        while (!fits && relieve_pool())
            fits = fits_fraction(request);
        sp_torch_block_t taken{};
        if (fits)
            taken = sp_torch_try_allocate(request.size, request.device, request.stream);
        if (!taken.ptr) {
            reason = fits ? streampool_last_error() : "the memory fraction allows no more";
            return diversions_.has_lender(request.device) ? from_native(request) : nullptr;
        }
        Block block{request, taken.footprint, {}};
        auto [totals, pool_changed] = ledger().add(taken.ptr, block, taken.pool_changes);
        if (pool_changed)
            history().follow_pool(request.device, request.context);
        report_allocation(taken.ptr, block, totals);
        if (pool_changed) {
            collect_shared_tensors();
            trim_to_fraction(request.device);
        }
        return taken.ptr;
    }

    void *from_native(const Request &request)
    {
        /* The native allocator takes all threads' default streams for one, and reuses at once. */
        if (request.stream == cudaStreamPerThread)
            sp_torch_join_default_streams(request.device);
        void *ptr = try_native(request);
        if (!ptr) {
            trim(request.device, SIZE_MAX);
            ptr = try_native(request);
        }
        trim_to_fraction(request.device);
        return ptr;
    }

    /* Returns null if there is no room. */
    void *try_native(const Request &request)
    {
        leave_native_its_fraction(request.device);
        in_native_allocation = true;
        auto afterwards = c10::make_scope_exit([&] {
            in_native_allocation = false;
            follow_native(request.device);
        });
        try {
            return native().raw_alloc_with_stream(request.size, request.stream);
        } catch (const c10::OutOfMemoryError &) {
            return nullptr;
        }
    }

    /* ---- Freeing ---- */

    /* PyTorch expects one deleter on every block, so this one serves both allocators' blocks. */
    static void deleter(void *ptr)
    {
        instance->release(ptr, instance->native_deleter_);
    }

    void adopt(DataPtr &data) const
    {
        static_cast<void>(data.compare_exchange_deleter(native_deleter_, deleter));
    }

    void release(void *ptr, c10::DeleterFnPtr native_deleter)
    {
        if (auto removed = ledger().remove(ptr)) {
            report_free(ptr, removed->block, removed->totals);
            free_after_strangers(ptr, std::move(removed->block));
        } else if (ptr) {
            native_deleter(ptr);
            follow_native();
        }
    }

    /*
     * The pool follows only the streams of the block's device, so this waits for the others. A
     * stream that is capturing cannot be waited for, and its block then waits for a shortage or a
     * trim.
     */
    bool free_after_strangers(void *ptr, Block block)
    {
        auto finish = [](const CUDAStream &stream) {
            cudaStreamCaptureStatus status{};
            return cudaStreamIsCapturing(stream, &status) == cudaSuccess && !status &&
                   cudaStreamSynchronize(stream) == cudaSuccess;
        };
        bool finished = std::all_of(block.strangers.begin(), block.strangers.end(), finish);
        if (finished)
            sp_torch_free(ptr, block.request.size, block.request.device, block.request.stream);
        else
            ledger().postpone(ptr, std::move(block));
        return finished;
    }

    bool free_postponed()
    {
        bool any = false;
        for (auto &[ptr, block] : ledger().take_postponed())
            any |= free_after_strangers(ptr, std::move(block));
        return any;
    }

    /* The native allocator ignores a pointer that lacks its own deleter. */
    void record_native_block(const DataPtr &data, CUDAStream stream)
    {
        DataPtr disguised(data.get(), nullptr, native_deleter_, data.device()); /* frees nothing */
        native().recordStream(disguised, stream);
    }

    /*
     * A native block that another stream has used waits for an event after its free. The native
     * allocator looks at such events in ordinary allocations, which no longer reach it. So this
     * makes one.
     */
    void collect_native_frees(DeviceIndex device)
    {
        DeviceStats stats = native().getDeviceStats(device);
        if (diversions_.any() || total_of(stats.active) <= total_of(stats.allocation))
            return;
        c10::cuda::CUDAGuard on_device(device);
        c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
        release(try_native({1, device, c10::cuda::getCurrentCUDAStream(), nullptr}),
                native_deleter_);
    }

    /* ---- Making room ---- */

    /* Frees the tensors that other processes have finished with. Returns whether there were any. */
    static bool collect_shared_tensors()
    {
        bool any = false;
        for (const std::string &name : c10::FreeCudaMemoryCallbacksRegistry()->Keys())
            any |= c10::FreeCudaMemoryCallbacksRegistry()->Create(name)->Execute();
        return any;
    }

    size_t native_reserved()
    {
        size_t bytes = 0;
        for (DeviceIndex device : c10::irange(ledger().devices()))
            bytes += total_of(native().getDeviceStats(device).reserved_bytes);
        return bytes;
    }

    /* Returns whether that freed anything. In relaxed mode, cudaFree ruins no other capture. */
    bool empty_native_cache()
    {
        size_t before = native_reserved();
        if (before) {
            c10::cuda::CUDAStreamCaptureModeGuard relaxed(cudaStreamCaptureModeRelaxed);
            native().emptyCache(no_mempool);
            follow_native();
        }
        return native_reserved() < before;
    }

    /* The pool calls this from C, for any library's request. Returns whether to try again. */
    bool relieve_pool() noexcept
    {
        try {
            return !in_native_allocation &&
                   (collect_shared_tensors() || free_postponed() || empty_native_cache());
        } catch (const std::exception &) {
            return false; /* the request fails anyway, and CUDA repeats an error that lasts */
        }
    }

    /* Returns up to this many idle bytes of the pool's to the driver. */
    void trim(DeviceIndex device, size_t bytes)
    {
        if (size_t reserved = measure_pool(device).reserved_bytes)
            sp_torch_trim(device, less(reserved, bytes));
        ledger().measure(device);
        history().follow_pool(device, nullptr);
    }

    /* ---- The memory fraction, which bounds what both allocators hold for PyTorch ---- */

    std::optional<size_t> allowed_bytes(DeviceIndex device) const
    {
        double fraction = fractions_.at(device);
        if (fraction >= 1)
            return std::nullopt;
        return static_cast<size_t>(fraction * static_cast<double>(sp_torch_device_bytes(device)));
    }

    bool fits_fraction(const Request &request)
    {
        std::optional<size_t> allowed = allowed_bytes(request.device);
        if (!allowed)
            return true;
        Totals totals = ledger().with_account(request.device, &Account::totals);
        return request.size <= less(*allowed, totals.pool_allocated + totals.native_reserved);
    }

    void leave_native_its_fraction(DeviceIndex device)
    {
        if (std::optional<size_t> allowed = allowed_bytes(device)) {
            size_t taken = ledger().with_account(device, &Account::totals).pool_allocated;
            native().setMemoryFraction(static_cast<double>(less(*allowed, taken)) /
                                           static_cast<double>(sp_torch_device_bytes(device)),
                                       device);
        }
    }

    void trim_to_fraction(DeviceIndex device)
    {
        std::optional<size_t> allowed = allowed_bytes(device);
        if (size_t excess = allowed ? less(ledger().measure(device).reserved, *allowed) : 0)
            trim(device, excess);
    }

    static inline Front *instance = nullptr;

    /* Under the preload, the native allocator's cudaMalloc comes to the pool, and may run short. */
    static inline thread_local bool in_native_allocation = false;

    const c10::DeleterFnPtr native_deleter_;
    /* With no cache the native allocator cannot serve a capture, so the pool does. */
    const bool native_caches_ = c10::utils::check_env("PYTORCH_NO_CUDA_MEMORY_CACHING") != true;
    Diversions diversions_;
    std::array<std::atomic<double>, C10_COMPILE_TIME_MAX_GPUS> fractions_{};
};

} // namespace streampool

#endif
