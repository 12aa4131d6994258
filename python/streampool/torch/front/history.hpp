/*
 * PyTorch's memory history, for what the pool serves. The native allocator records its own part
 * with the same settings, and a snapshot merges the two.
 */
#ifndef SP_TORCH_HISTORY_HPP
#define SP_TORCH_HISTORY_HPP

#include "memory.hpp"

#include <deque>
#include <map>
#include <set>

namespace streampool
{

class History
{
  public:
    /* What the calling thread's entries are labelled with. */
    static inline thread_local std::vector<std::string> compile_contexts;
    static inline thread_local std::string user_metadata;

    void configure(bool enabled, CreateContextFn gatherer, size_t capacity, RecordContext when,
                   bool clear, const std::vector<std::string> &skipped)
    {
        Lock lock(mutex_);
        skipped_.clear();
        for (const std::string &action : skipped)
            skipped_.insert(c10::CachingDeviceAllocator::parseTraceEntryAction(action));
        capacity_ = std::max<size_t>(capacity, 1);
        gatherer_ = gatherer;
        when_ = enabled ? when : RecordContext::NEVER;
        enabled_ = enabled;
        if (!enabled || clear)
            devices_.clear();
    }

    bool is_enabled() const { return enabled_; }

    void attach(AllocatorTraceTracker tracker)
    {
        Lock lock(mutex_);
        trackers_.push_back(std::move(tracker));
        has_trackers_ = true;
    }

    /* The call stack, if the settings ask for this level. Gathering takes the GIL: hold no lock. */
    Context gather(RecordContext level) const
    {
        CreateContextFn gatherer = when_ >= level ? gatherer_.load() : nullptr;
        return gatherer ? gatherer() : nullptr;
    }

    void record(TraceEntry::Action action, uintptr_t address, const Request &request)
    {
        if (enabled_ || has_trackers_)
            record(action, address, request, user_metadata);
    }

    void record(TraceEntry::Action action, uintptr_t address, const Request &request,
                const std::string &metadata)
    {
        Lock lock(mutex_);
        append(action, address, request, metadata);
    }

    /* Records how the pool's memory differs from the last call's. The first call only looks. */
    void follow_pool(DeviceIndex device, const Context &context)
    {
        if (!enabled_)
            return;
        Lock lock(mutex_);
        Runs runs = list_runs(device);
        auto append_each = [&](TraceEntry::Action action, const Runs &changed) {
            for (auto [start, end] : changed)
                append(action, start, {end - start, device, nullptr, context}, user_metadata);
        };
        Runs &known = devices_.try_emplace(device, Device{runs, {}}).first->second.runs;
        append_each(TraceEntry::SEGMENT_UNMAP, subtract(known, runs));
        append_each(TraceEntry::SEGMENT_MAP, subtract(runs, known));
        known = std::move(runs);
    }

    /* The entries are the native allocator's. Its failures are left out, since we record ours. */
    void merge_into(std::vector<TraceEntry> &entries, DeviceIndex device)
    {
        auto is_failure = [](const TraceEntry &entry) { return entry.action_ == TraceEntry::OOM; };
        auto is_earlier = [](const auto &a, const auto &b) { return a.time_.t_ < b.time_.t_; };
        Lock lock(mutex_);
        auto found = devices_.find(device);
        if (found == devices_.end())
            return;
        const std::deque<TraceEntry> &own = found->second.entries;
        std::vector<TraceEntry> both;
        std::merge(own.begin(), own.end(), entries.begin(),
                   std::remove_if(entries.begin(), entries.end(), is_failure),
                   std::back_inserter(both), is_earlier);
        auto kept = static_cast<ptrdiff_t>(std::min(both.size(), capacity_));
        entries.assign(both.end() - kept, both.end());
    }

  private:
    struct Device {
        Runs runs;                      /* of the pool, as the entries leave it */
        std::deque<TraceEntry> entries; /* with their times in microseconds since 1970 */
    };

    void append(TraceEntry::Action action, uintptr_t address, const Request &request,
                const std::string &metadata)
    {
        TraceEntry entry(action, request.device, address, request.size, request.stream, no_mempool,
                         c10::getApproximateTime(),
                         when_ >= RecordContext::ALLOC ? request.context : nullptr,
                         compile_contexts.empty() ? "N/A" : compile_contexts.back(), metadata);
        for (const AllocatorTraceTracker &tracker : trackers_)
            tracker(entry);
        if (!enabled_ || skipped_.count(action))
            return;
        entry.time_.t_ = c10::getTime() / 1000;
        std::deque<TraceEntry> &entries = devices_[request.device].entries;
        entries.push_back(std::move(entry));
        while (entries.size() > capacity_)
            entries.pop_front();
    }

    std::mutex mutex_; /* guards the rest, though the atomic fields can be read without it */
    std::atomic<bool> enabled_{false}, has_trackers_{false};
    std::atomic<CreateContextFn> gatherer_{nullptr};
    std::atomic<RecordContext> when_{RecordContext::NEVER};
    size_t capacity_ = 1; /* in entries, for each device */
    std::set<TraceEntry::Action> skipped_;
    std::vector<AllocatorTraceTracker> trackers_;
    std::map<DeviceIndex, Device> devices_;
};

} // namespace streampool

#endif
