/*
 * PyTorch's statistics for one device, which add up what the pool and the native allocator serve.
 *
 * Other libraries share the pool. PyTorch is said to have reserved all of the pool but their live
 * blocks, since programs take the reserved less the allocated bytes for memory that they can get.
 *
 * The ledger's lock guards an account.
 */
#ifndef SP_TORCH_ACCOUNT_HPP
#define SP_TORCH_ACCOUNT_HPP

#include "hooks.h"
#include "names.hpp"

namespace streampool
{

using c10::CachingAllocator::Stat;
using c10::CachingAllocator::StatArray;
using c10::CachingAllocator::StatType;

inline size_t total_of(const StatArray &stats)
{
    return stats[static_cast<size_t>(StatType::AGGREGATE)].current;
}

inline size_t less(size_t bytes, size_t others)
{
    return bytes - std::min(bytes, others);
}

struct Totals {
    size_t allocated, reserved; /* by both allocators */
    size_t pool_allocated, native_reserved;
};

class Account
{
  public:
    /* The sign is 1 for a block that has been allocated, and -1 for one that is freed. */
    void count(const Block &block, int64_t sign)
    {
        auto size = static_cast<int64_t>(block.size());
        bool is_small = block.size() <= c10::CachingAllocator::kSmallSize;
        StatType type = is_small ? StatType::SMALL_POOL : StatType::LARGE_POOL;
        change(&DeviceStats::allocation, type, sign);
        change(&DeviceStats::active, type, sign);
        change(&DeviceStats::allocated_bytes, type, sign * size);
        change(&DeviceStats::active_bytes, type, sign * size);
        change(&DeviceStats::requested_bytes, type,
               sign * static_cast<int64_t>(block.request.size));
        footprint_ += sign * block.footprint;
    }

    void count_failure() { own_.num_ooms++; }

    /* Whether the pool needs a new look: it has changed, or another library has made room. */
    bool is_behind(uint64_t pool_changes) const
    {
        return pool_changes != pool_.slabs_taken + pool_.slabs_returned ||
               footprint_ > total_of(own_.reserved_bytes);
    }

    void see_pool(const streampool_stats_t &pool)
    {
        size_t share = less(pool.reserved_bytes, less(pool.live_bytes, footprint_));
        change(&DeviceStats::reserved_bytes, StatType::LARGE_POOL,
               static_cast<int64_t>(share - total_of(own_.reserved_bytes)));
        own_.num_device_alloc += static_cast<int64_t>(less(pool.slabs_taken, pool_.slabs_taken));
        own_.num_device_free +=
            static_cast<int64_t>(less(pool.slabs_returned, pool_.slabs_returned));
        pool_ = pool;
    }

    void see_native(DeviceStats stats)
    {
        native_ = std::move(stats);
        for_each_stat(native_, raise_peak);
    }

    Totals totals() const
    {
        size_t allocated = total_of(own_.allocated_bytes);
        size_t native_reserved = total_of(native_.reserved_bytes);
        return {allocated + total_of(native_.allocated_bytes),
                total_of(own_.reserved_bytes) + native_reserved, allocated, native_reserved};
    }

    DeviceStats report()
    {
        DeviceStats sum = native_;
        for_each_stat(sum, [](const Stat &own, Stat &both) {
            both = {own.current + both.current, own.peak, own.allocated + both.allocated,
                    own.freed + both.freed};
        });
        sum.num_ooms = own_.num_ooms; /* the native allocator also counts tries that we repeat */
        sum.num_device_alloc += own_.num_device_alloc;
        sum.num_device_free += own_.num_device_free;
        return sum;
    }

    void reset_peaks()
    {
        for_each_stat(native_, [](Stat &own, const Stat &native) {
            own.peak = own.current + native.current;
        });
    }

    void reset_accumulated()
    {
        for_each_stat(native_, [](Stat &own, const Stat &) { own.reset_accumulated(); });
        own_.num_ooms = own_.num_device_alloc = own_.num_device_free = 0;
    }

  private:
    using Field = StatArray DeviceStats::*;

    static void raise_peak(Stat &own, const Stat &native)
    {
        own.peak = std::max(own.peak, own.current + native.current);
    }

    void change(Field field, StatType type, int64_t amount)
    {
        for (StatType each : {StatType::AGGREGATE, type}) {
            auto index = static_cast<size_t>(each);
            Stat &own = (own_.*field)[index];
            if (amount < 0)
                own.decrease(-amount);
            else
                own.increase(amount);
            raise_peak(own, (native_.*field)[index]);
        }
    }

    /* Visits each statistic that we keep, with its like in `other`. */
    template <typename Visit> void for_each_stat(DeviceStats &other, Visit visit)
    {
        for (Field field : {&DeviceStats::allocation, &DeviceStats::active,
                            &DeviceStats::allocated_bytes, &DeviceStats::active_bytes,
                            &DeviceStats::requested_bytes, &DeviceStats::reserved_bytes})
            for (size_t index = 0; index < (own_.*field).size(); index++)
                visit((own_.*field)[index], (other.*field)[index]);
    }

    DeviceStats own_;           /* of what the pool serves; but the peaks are those of the sums */
    DeviceStats native_;        /* as last seen */
    streampool_stats_t pool_{}; /* as last seen */
    size_t footprint_ = 0;      /* PyTorch's part of the pool's live bytes */
};

} // namespace streampool

#endif
