#include "pool/ledger/totals.h"

#include "pool/pool.h"

void sp_pending_begin(sp_pool_t *pool, uint64_t bytes)
{
    SP_ASSERT_LOCKED(pool);
    pool->totals.pending += bytes;
}

void sp_pending_end(sp_pool_t *pool, uint64_t bytes)
{
    SP_ASSERT_LOCKED(pool);
    SP_ASSERT(pool->totals.pending >= bytes);
    pool->totals.pending -= bytes;
}

uint64_t sp_pending_held(const sp_pool_t *pool)
{
    return pool->captures.bytes + pool->loans.bytes + pool->slabs.leaving_bytes +
           pool->pages.leaving_bytes;
}

uint64_t sp_pending_sweepable(const sp_pool_t *pool)
{
    return sp_less(pool->totals.pending, sp_pending_held(pool));
}

uint64_t sp_totals_reserved(const sp_pool_t *pool)
{
    return pool->slabs.bytes + pool->pages.bytes;
}

uint64_t sp_totals_staying(const sp_pool_t *pool)
{
    return sp_totals_reserved(pool) - pool->slabs.leaving_bytes - pool->pages.leaving_bytes;
}

uint64_t sp_totals_on_device(const sp_pool_t *pool)
{
    return pool->slabs.bytes + sp_pages_on_device(&pool->pages);
}

void sp_totals_count_growth(sp_pool_t *pool)
{
    pool->totals.growths++;
    pool->totals.peak_reserved = sp_max(pool->totals.peak_reserved, sp_totals_reserved(pool));
    pool->totals.peak_overflow = sp_max(pool->totals.peak_overflow, pool->pages.overflow_bytes);
}

uint64_t sp_totals_in_reserve(const sp_pool_t *pool)
{
    return pool->reserve.heap.bytes + pool->slabs.idle_bytes + pool->slabs.rest_bytes +
           sp_pages_free_bytes(&pool->pages) + pool->pages.free[SP_TIER_OVERFLOW].bytes;
}

uint64_t sp_totals_spare_for_pages(const sp_pool_t *pool)
{
    return sp_pages_free_bytes(&pool->pages) + sp_pending_sweepable(pool);
}

static uint64_t live_beside(const sp_pool_t *pool, uint64_t cached_in_arenas)
{
    return sp_less(sp_totals_reserved(pool),
                   sp_totals_in_reserve(pool) + pool->totals.pending + cached_in_arenas);
}

uint64_t sp_totals_live(const sp_pool_t *pool)
{
    return live_beside(pool, pool->totals.cached_in_arenas);
}

void sp_totals_note_peak(sp_pool_t *pool, uint64_t cached_in_arenas)
{
    pool->totals.peak_live = sp_max(pool->totals.peak_live, live_beside(pool, cached_in_arenas));
}
