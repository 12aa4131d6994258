/*
 * The half of our allocator that says what happened: statistics, the profiler, snapshots and
 * history, and running out of memory. Each answer covers the pool and the native allocator.
 */
#ifndef SP_TORCH_REPORTER_HPP
#define SP_TORCH_REPORTER_HPP

#include "history.hpp"
#include "ledger.hpp"
#include "segments.hpp"
#include "sharing.hpp"

#include <c10/core/impl/GPUTrace.h>

namespace streampool
{

class Reporter : public Receiver
{
  public:
    using Receiver::Receiver;

    /* ---- Statistics ---- */

    DeviceStats getDeviceStats(DeviceIndex device) override
    {
        measure(device);
        return ledger_.with_account(device, &Account::report);
    }

    void resetPeakStats(DeviceIndex device) override
    {
        native().resetPeakStats(device);
        measure(device);
        ledger_.with_account(device, &Account::reset_peaks);
    }

    void resetAccumulatedStats(DeviceIndex device) override
    {
        native().resetAccumulatedStats(device);
        measure(device);
        ledger_.with_account(device, &Account::reset_accumulated);
    }

    /* ---- Snapshots and history ---- */

    SnapshotInfo snapshot(MempoolId_t mempool, bool with_traces) override
    {
        SnapshotInfo info = native().snapshot(mempool, with_traces);
        bool with_segments = mempool == no_mempool && !nccl_registers_segments();
        auto blocks = with_segments ? ledger_.list_blocks() : std::map<uintptr_t, Block>{};
        for (DeviceIndex device : c10::irange(ledger_.devices())) {
            history_.follow_pool(device, nullptr);
            if (with_traces)
                history_.merge_into(info.device_traces.at(device), device);
            for (sp_torch_run_t run : with_segments ? list_runs(device) : Runs{})
                info.segments.push_back(describe_run(run, device, blocks));
        }
        return info;
    }

    void recordHistory(bool enabled, CreateContextFn gatherer, size_t capacity, RecordContext when,
                       bool clear, const std::vector<std::string> &skipped) override
    {
        native().recordHistory(enabled, gatherer, capacity, when, clear, skipped);
        history_.configure(enabled, gatherer, capacity, when, clear, skipped);
        for (DeviceIndex device : c10::irange(ledger_.devices()))
            history_.follow_pool(device, nullptr);
    }

    void attachAllocatorTraceTracker(AllocatorTraceTracker tracker) override
    {
        native().attachAllocatorTraceTracker(tracker);
        history_.attach(std::move(tracker));
    }

    void pushCompileContext(std::string &text) override
    {
        native().pushCompileContext(text);
        if (history_.is_enabled())
            History::compile_contexts.push_back(text);
    }

    void popCompileContext() override
    {
        native().popCompileContext();
        if (!History::compile_contexts.empty())
            History::compile_contexts.pop_back();
    }

    void setUserMetadata(const std::string &text) override
    {
        native().setUserMetadata(text);
        History::user_metadata = text;
    }

#if TORCH_VERSION_MINOR >= 12
    Context getContextForPointer(const void *ptr) override
    {
        void *start = nullptr;
        auto request = streampool_query(ptr, &start, nullptr) ? std::nullopt : ledger_.find(start);
        return request ? request->context : native().getContextForPointer(ptr);
    }
#endif

#if TORCH_VERSION_MINOR >= 14
    void annotateMemory(const void *ptr, const std::string &text) override
    {
        std::optional<Request> request = ledger_.find(ptr);
        if (!request)
            return native().annotateMemory(ptr, text);
        request->context = history_.gather(RecordContext::ALLOC);
        history_.record(TraceEntry::ANNOTATE, reinterpret_cast<uintptr_t>(ptr), *request, text);
    }
#endif

    /* The native allocator is not told, since a failure there is often not the last word. */
    void attachOutOfMemoryObserver(OutOfMemoryObserver observer) override
    {
        Lock lock(observers_mutex_);
        observers_.push_back(std::move(observer));
    }

  protected:
    Ledger &ledger()
    {
        return ledger_;
    }
    History &history()
    {
        return history_;
    }

    /* For after each call that may have changed the native allocator's statistics. */
    void follow_native(DeviceIndex device)
    {
        DeviceStats stats = native().getDeviceStats(device);
        ledger_.with_account(device, [&](Account &each) { each.see_native(std::move(stats)); });
    }

    void follow_native()
    {
        for (DeviceIndex device : c10::irange(ledger_.devices()))
            follow_native(device);
    }

    Totals measure(DeviceIndex device)
    {
        follow_native(device);
        return ledger_.measure(device);
    }

    void report_allocation(void *ptr, const Block &block, Totals totals)
    {
        auto address = reinterpret_cast<uintptr_t>(ptr);
        history_.record(TraceEntry::ALLOC, address, block.request);
        c10::reportMemoryUsageToProfiler(ptr, static_cast<int64_t>(block.size()), totals.allocated,
                                         totals.reserved, cuda_device(block.request.device));
        if (const auto *sanitizer = c10::impl::GPUTrace::get_trace())
            (*sanitizer)->trace_gpu_memory_allocation(c10::kCUDA, address);
    }

    /* Call this before the pool has the block again, and can give its address to another thread. */
    void report_free(void *ptr, Block &block, Totals totals)
    {
        auto address = reinterpret_cast<uintptr_t>(ptr);
        if (Context context = history_.gather(RecordContext::ALL))
            block.request.context = std::move(context);
        history_.record(TraceEntry::FREE_REQUESTED, address, block.request);
        history_.record(TraceEntry::FREE_COMPLETED, address, block.request);
        c10::reportMemoryUsageToProfiler(ptr, -static_cast<int64_t>(block.size()), totals.allocated,
                                         totals.reserved, cuda_device(block.request.device));
        if (const auto *sanitizer = c10::impl::GPUTrace::get_trace())
            (*sanitizer)->trace_gpu_memory_deallocation(c10::kCUDA, address);
    }

    /* Throws PyTorch's error in PyTorch's words, which programs parse, and adds our reason. */
    [[noreturn]] void report_failure(const Request &request, std::optional<size_t> allowed,
                                     const std::string &reason)
    {
        using c10::CachingAllocator::format_size;
        auto [unused, capacity] = native().getMemoryInfo(request.device);
        Totals totals = measure(request.device);
        ledger_.with_account(request.device, &Account::count_failure);
        history_.record(TraceEntry::OOM, unused, request);
        c10::reportOutOfMemoryToProfiler(static_cast<int64_t>(request.size), totals.allocated,
                                         totals.reserved, cuda_device(request.device));
        for (const OutOfMemoryObserver &observer : copy_observers())
            observer(request.device, request.size, allowed.value_or(capacity), unused);
        C10_THROW_ERROR(OutOfMemoryError,
                        c10::str("CUDA out of memory. Tried to allocate ",
                                 format_size(request.size), ". GPU ",
                                 static_cast<int>(request.device), " has a total capacity of ",
                                 format_size(capacity), " of which ", format_size(unused),
                                 " is free. ", allowed ? format_size(*allowed) + " allowed; " : "",
                                 "Of the allocated memory ", format_size(totals.allocated),
                                 " is allocated by PyTorch, and ",
                                 format_size(less(totals.reserved, totals.allocated)),
                                 " is reserved by PyTorch but unallocated. streampool: ", reason));
    }

  private:
    std::vector<OutOfMemoryObserver> copy_observers()
    {
        Lock lock(observers_mutex_);
        return observers_;
    }

    Ledger ledger_;
    History history_;
    std::mutex observers_mutex_;
    std::vector<OutOfMemoryObserver> observers_;
};

} // namespace streampool

#endif
