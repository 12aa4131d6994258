/*
 * While PyTorch captures a graph or uses a MemPool, it diverts the requests that pass a filter to
 * memory of their own. The native allocator serves those, so we keep a copy of each filter.
 */
#ifndef SP_TORCH_DIVERSIONS_HPP
#define SP_TORCH_DIVERSIONS_HPP

#include "names.hpp"

#include <algorithm>
#include <map>
#include <set>

namespace streampool
{

class Diversions
{
  public:
    using Filter = std::function<bool(cudaStream_t)>;

    void begin(DeviceIndex device, MempoolId_t mempool, Filter filter)
    {
        Lock lock(mutex_);
        filters_.emplace(Key{device, mempool}, std::move(filter));
        any_ = true;
    }

    /* PyTorch may skip this after a failed capture, whose filter then passes nothing. */
    void end(DeviceIndex device, MempoolId_t mempool)
    {
        Lock lock(mutex_);
        if (auto found = filters_.find({device, mempool}); found != filters_.end())
            filters_.erase(found);
        any_ = !filters_.empty();
    }

    bool any() const { return any_; }

    /* A filter may ask which thread is calling. */
    bool apply_to(const Request &request) const
    {
        if (!any_)
            return false;
        Lock lock(mutex_);
        return std::any_of(filters_.begin(), filters_.end(), [&](const auto &entry) {
            return entry.first.first == request.device && entry.second(request.stream);
        });
    }

    /* A lender is a MemPool that serves any request which finds no room elsewhere. */
    void set_lender(DeviceIndex device, MempoolId_t mempool, bool lends)
    {
        Lock lock(mutex_);
        if (lends)
            lenders_[device].insert(mempool);
        else
            lenders_[device].erase(mempool);
    }

    bool has_lender(DeviceIndex device)
    {
        Lock lock(mutex_);
        return !lenders_[device].empty();
    }

  private:
    using Key = std::pair<DeviceIndex, MempoolId_t>;

    mutable std::mutex mutex_; /* guards the two maps */
    std::multimap<Key, Filter> filters_;
    std::map<DeviceIndex, std::set<MempoolId_t>> lenders_;
    std::atomic<bool> any_{false}; /* whether there is a filter */
};

} // namespace streampool

#endif
