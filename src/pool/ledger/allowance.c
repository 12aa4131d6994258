#include "pool/ledger/allowance.h"

#include "base/option.h"
#include "pool/pool.h"

enum {
    STRANDABLE_SHARE = 16,
    WIDE_SHARE = 32,
    SPARE_SHARE = 8,
    /* A block that reuses a slab whole leaves at most this share of its own size unused. */
    SLACK_SHARE = 8,
    /* A block pins the slab that it splits, so that slab is at most this many times its size. */
    MOST_PINNED = 8
};

void sp_allowance_read_options(sp_pool_t *pool)
{
    SP_ASSERT_LOCKED(pool);
    sp_allowance_t *allowance = &pool->allowance;
    uint64_t limit = sp_option_bytes(SP_OPTION_MAX_SIZE, pool->device_bytes);
    uint64_t most = sp_min(pool->device_bytes, SP_RANGE_LIMIT - 1);
    allowance->capacity = sp_min(limit, most) / SP_GRAIN * SP_GRAIN;
    allowance->limited = limit < most;
    allowance->step = sp_option_bytes(SP_OPTION_SLAB_SIZE, pool->device_bytes);
}

uint64_t sp_allowance_for_overflow(const sp_pool_t *pool)
{
    return sp_option_bytes(SP_OPTION_OVERFLOW_SIZE, pool->device_bytes);
}

uint64_t sp_allowance_room(const sp_pool_t *pool)
{
    return sp_less(sp_allowance_could_have(&pool->allowance), sp_totals_on_device(pool));
}

/* ---- Stranded memory ---- */

bool sp_allowance_covers_wide(const sp_pool_t *pool, uint64_t bytes)
{
    return pool->pages.wide_bytes + bytes <= sp_allowance_could_have(&pool->allowance) / WIDE_SHARE;
}

bool sp_allowance_covers(const sp_pool_t *pool, uint64_t bytes)
{
    uint64_t could_have = sp_allowance_could_have(&pool->allowance);
    return pool->slabs.strandable_bytes + bytes <= could_have / STRANDABLE_SHARE;
}

bool sp_allowance_lets_take_whole(const sp_pool_t *pool, sp_shape_t shape, const sp_slab_t *slab)
{
    uint64_t slack = sp_less(slab->memory.size, sp_plain_pages(shape.size));
    return !slack || (slack <= shape.size / SLACK_SHARE && sp_allowance_covers(pool, slack));
}

bool sp_allowance_lets_split(const sp_pool_t *pool, sp_shape_t shape, const sp_slab_t *slab)
{
    uint64_t size = slab->memory.size;
    if ((!shape.plain && pool->reserve.why_plain) || size <= SP_PAGE)
        return true;
    uint64_t largest = sp_max(sp_plain_pages(pool->allowance.step), MOST_PINNED * shape.size);
    return size <= largest && sp_allowance_covers(pool, size);
}

/* ---- Spare memory ---- */

uint64_t sp_allowance_spare_bytes(const sp_pool_t *pool)
{
    return pool->slabs.idle_bytes + pool->slabs.leaving_bytes + sp_pending_sweepable(pool);
}

/* Whoever sets max_size has put that much aside for the pool. */
uint64_t sp_allowance_for_spare_bytes(const sp_pool_t *pool)
{
    if (pool->allowance.limited)
        return pool->allowance.capacity;
    uint64_t in_use = sp_less(sp_totals_on_device(pool), sp_allowance_spare_bytes(pool));
    return sp_less(pool->allowance.on_device, in_use) / SPARE_SHARE;
}
