#include "pool/ledger/gap.h"

#include "pool/pool.h"

/* A gap is as long as its block, within these bounds. */
#define SHORTEST (SP_GRAIN / 2)
#define LONGEST (16 * SP_KIB)

_Static_assert(LONGEST + (SP_CACHE_SMALL >> (SP_CACHE_STEP_BITS + 1)) <
                   1 << (SP_LABEL_TAG_SHIFT - 1),
               "a label's slack holds a gap, and the rounding up to a size class");

enum {
    MEMORY_SHARE = 32
};

/* What each of many plain blocks of this size takes from the device. */
static uint64_t footprint(uint64_t size)
{
    size = sp_align_up(size, SP_GRAIN);
    return size > SP_PLAIN_SMALL ? sp_plain_pages(size) : SP_PAGE / (SP_PAGE / size);
}

static uint64_t cost_of(const sp_range_t *block)
{
    return footprint(sp_range_size(block)) - footprint(sp_block_requested_size(block));
}

/* Nor is the last share of the memory spent on a gap, which could be all that denies the block. */
uint64_t sp_gap_length(const sp_pool_t *pool, uint64_t size)
{
    SP_ASSERT_LOCKED(pool);
    const sp_allowance_t *allowance = &pool->allowance;
    uint64_t memory =
        allowance->on_device ? sp_allowance_could_have(allowance) : allowance->capacity;
    uint64_t share = memory / MEMORY_SHARE;
    uint64_t length = sp_min(sp_max(size, SHORTEST), LONGEST);
    uint64_t cost = footprint(size + length) - footprint(size);
    bool is_affordable = (!cost || pool->gaps.cost + cost <= share) &&
                         sp_totals_live(pool) + size + length <= memory - share;
    return is_affordable ? length : 0;
}

void sp_gap_begin(sp_pool_t *pool, const sp_range_t *block)
{
    SP_ASSERT_LOCKED(pool);
    pool->gaps.cost += cost_of(block);
}

void sp_gap_end(sp_pool_t *pool, const sp_range_t *block)
{
    SP_ASSERT_LOCKED(pool);
    pool->gaps.cost -= cost_of(block);
}
