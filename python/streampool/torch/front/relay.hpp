/*
 * An allocator that passes every call on to PyTorch's native one. Subclasses override what they
 * change. This is the whole of PyTorch's interface: scripts/torch-headers checks that no method of
 * a supported release is missing here.
 */
#ifndef SP_TORCH_RELAY_HPP
#define SP_TORCH_RELAY_HPP

#include "names.hpp"

namespace streampool
{

class Relay : public CUDAAllocator
{
  public:
    explicit Relay(CUDAAllocator &native) : native_(native) {}

    CUDAAllocator &native() const { return native_; }

    /* ---- Blocks and the cache ---- */

    using CUDAAllocator::recordStream;
    DataPtr allocate(size_t size) override { return native_.allocate(size); }
    c10::DeleterFnPtr raw_deleter() const override { return native_.raw_deleter(); }
    void copy_data(void *to, const void *from, size_t size) const override
    {
        native_.copy_data(to, from, size);
    }
    void *raw_alloc(size_t size) override { return native_.raw_alloc(size); }
    void *raw_alloc_with_stream(size_t size, cudaStream_t stream) override
    {
        return native_.raw_alloc_with_stream(size, stream);
    }
    void raw_delete(void *ptr) override { native_.raw_delete(ptr); }
    void init(int devices) override { native_.init(devices); }
    bool initialized() override { return native_.initialized(); }
    void enable(bool value) override { native_.enable(value); }
    bool isEnabled() const override { return native_.isEnabled(); }
    std::string name() override { return native_.name(); }
    void recordStream(const DataPtr &data, CUDAStream stream) override
    {
        native_.recordStream(data, stream);
    }
    void emptyCache(MempoolId_t mempool) override { native_.emptyCache(mempool); }
    void cacheInfo(DeviceIndex device, size_t *largest) override
    {
        native_.cacheInfo(device, largest);
    }
    void *getBaseAllocation(void *ptr, size_t *size) override
    {
        return native_.getBaseAllocation(ptr, size);
    }
    double getMemoryFraction(DeviceIndex device) override
    {
        return native_.getMemoryFraction(device);
    }
    void setMemoryFraction(double fraction, DeviceIndex device) override
    {
        native_.setMemoryFraction(fraction, device);
    }
    std::pair<size_t, size_t> getMemoryInfo(DeviceIndex device) override
    {
        return native_.getMemoryInfo(device);
    }
    std::vector<StreamSegmentSize> getExpandableSegmentSizes(DeviceIndex device) override
    {
        return native_.getExpandableSegmentSizes(device);
    }

    /* ---- Statistics and history ---- */

    DeviceStats getDeviceStats(DeviceIndex device) override
    {
        return native_.getDeviceStats(device);
    }
    void resetAccumulatedStats(DeviceIndex device) override
    {
        native_.resetAccumulatedStats(device);
    }
    void resetPeakStats(DeviceIndex device) override { native_.resetPeakStats(device); }
    SnapshotInfo snapshot(MempoolId_t mempool, bool with_traces) override
    {
        return native_.snapshot(mempool, with_traces);
    }
    bool isHistoryEnabled() override { return native_.isHistoryEnabled(); }
    void recordHistory(bool enabled, CreateContextFn gatherer, size_t capacity, RecordContext when,
                       bool clear, const std::vector<std::string> &skipped) override
    {
        native_.recordHistory(enabled, gatherer, capacity, when, clear, skipped);
    }
    void recordAnnotation(const std::vector<std::pair<std::string, std::string>> &fields) override
    {
        native_.recordAnnotation(fields);
    }
    void pushCompileContext(std::string &text) override { native_.pushCompileContext(text); }
    void popCompileContext() override { native_.popCompileContext(); }
    void setUserMetadata(const std::string &text) override { native_.setUserMetadata(text); }
    std::string getUserMetadata() override { return native_.getUserMetadata(); }
    void attachOutOfMemoryObserver(OutOfMemoryObserver observer) override
    {
        native_.attachOutOfMemoryObserver(std::move(observer));
    }
    void attachAllocatorTraceTracker(AllocatorTraceTracker tracker) override
    {
        native_.attachAllocatorTraceTracker(std::move(tracker));
    }

    /* ---- Graphs and MemPools ---- */

    void beginAllocateToPool(DeviceIndex device, MempoolId_t mempool,
                             std::function<bool(cudaStream_t)> filter) override
    {
        native_.beginAllocateToPool(device, mempool, std::move(filter));
    }
    void endAllocateToPool(DeviceIndex device, MempoolId_t mempool) override
    {
        native_.endAllocateToPool(device, mempool);
    }
    void releasePool(DeviceIndex device, MempoolId_t mempool) override
    {
        native_.releasePool(device, mempool);
    }
    int getPoolUseCount(DeviceIndex device, MempoolId_t mempool) override
    {
        return native_.getPoolUseCount(device, mempool);
    }
    void createOrIncrefPool(DeviceIndex device, MempoolId_t mempool,
                            std::shared_ptr<CUDAAllocator> source) override
    {
        native_.createOrIncrefPool(device, mempool, std::move(source));
    }
    void setUseOnOOM(DeviceIndex device, MempoolId_t mempool, bool use) override
    {
        native_.setUseOnOOM(device, mempool, use);
    }
    void setNoSplit(DeviceIndex device, MempoolId_t mempool) override
    {
        native_.setNoSplit(device, mempool);
    }
    bool checkPoolLiveAllocations(DeviceIndex device, MempoolId_t mempool,
                                  const std::unordered_set<void *> &expected) override
    {
        return native_.checkPoolLiveAllocations(device, mempool, expected);
    }
    std::shared_ptr<AllocatorState> getCheckpointState(DeviceIndex device,
                                                       MempoolId_t mempool) override
    {
        return native_.getCheckpointState(device, mempool);
    }
    CheckpointDelta setCheckpointPoolState(DeviceIndex device,
                                           std::shared_ptr<AllocatorState> state) override
    {
        return native_.setCheckpointPoolState(device, std::move(state));
    }

    /* ---- Other devices and processes ---- */

    void enablePeerAccess(DeviceIndex device, DeviceIndex peer) override
    {
        native_.enablePeerAccess(device, peer);
    }
    cudaError_t memcpyAsync(void *to, int to_device, const void *from, int from_device, size_t size,
                            cudaStream_t stream, bool as_peers) override
    {
        return native_.memcpyAsync(to, to_device, from, from_device, size, stream, as_peers);
    }
    ShareableHandle shareIpcHandle(void *ptr) override { return native_.shareIpcHandle(ptr); }
    std::shared_ptr<void> getIpcDevPtr(std::string handle) override
    {
        return native_.getIpcDevPtr(std::move(handle));
    }

    /* ---- What later releases added ---- */

#if TORCH_VERSION_MINOR >= 12
    Context getContextForPointer(const void *ptr) override
    {
        return native_.getContextForPointer(ptr);
    }
    void attachOomRejectionObserver(OomRejectionObserver observer) override
    {
        native_.attachOomRejectionObserver(std::move(observer));
    }
#endif
#if TORCH_VERSION_MINOR >= 13
    void markCaptureBegin(DeviceIndex device) override
    {
        native_.markCaptureBegin(device);
    }
    void markCaptureEnd(DeviceIndex device) override
    {
        native_.markCaptureEnd(device);
    }
    DataPtr allocateWithAddress(size_t size, void *address) override
    {
        return native_.allocateWithAddress(size, address);
    }
#endif
#if TORCH_VERSION_MINOR >= 14
    bool supportsUserMetadata() override
    {
        return native_.supportsUserMetadata();
    }
    void annotateMemory(const void *ptr, const std::string &text) override
    {
        native_.annotateMemory(ptr, text);
    }
#endif
#if TORCH_VERSION_MINOR >= 16
    bool isCaptureContext(DeviceIndex device) override
    {
        return native_.isCaptureContext(device);
    }
    void restoreExpandableSegment(DeviceIndex device, cudaStream_t stream, MempoolId_t mempool,
                                  bool is_small, size_t address, size_t reserved,
                                  size_t segment_size, Expandable_Segments_Handle_Type handle_type,
                                  const std::vector<std::pair<size_t, size_t>> &mapped) override
    {
        native_.restoreExpandableSegment(device, stream, mempool, is_small, address, reserved,
                                         segment_size, handle_type, mapped);
    }
#endif

  private:
    CUDAAllocator &native_;
};

} // namespace streampool

#endif
