#include "pool/ledger/reserve.h"

#include "base/error.h"
#include "pool/pool.h"
#include "range/map.h"
#include "range/row.h"

void sp_reserve_put(sp_pool_t *pool, sp_range_t *range)
{
    SP_ASSERT_LOCKED(pool);
    SP_ASSERT(!SP_LOAD(range->origin));
    const sp_space_t *space = sp_space_find(&pool->pages, sp_range_start(range));
    range = sp_heap_insert(space ? &pool->pages.free[space->tier] : &pool->reserve.heap, range);
    if (!space && !SP_LOAD(range->left))
        sp_slab_regain_first(pool, range);
}

void sp_reserve_settle(sp_pool_t *pool, sp_range_t *range)
{
    sp_pending_end(pool, sp_range_size(range));
    sp_reserve_put(pool, range);
}

/* ---- Issuing ---- */

bool sp_reserve_is_paged(const sp_pool_t *pool, sp_shape_t shape)
{
    return shape.independent || (!shape.plain && !pool->reserve.why_plain);
}

size_t sp_reserve_list_offers(sp_pool_t *pool, sp_shape_t shape, bool last_resort,
                              sp_offer_t offers[SP_MOST_OFFERS])
{
    size_t count = 0;
    bool paged = sp_reserve_is_paged(pool, shape);
    if (!paged || (pool->slabs.initial && !shape.independent))
        offers[count++] =
            (sp_offer_t){&pool->reserve.heap, SP_TIER_FINE, .with_idle_slabs = !paged};
    if (paged || (last_resort && !shape.plain))
        for (sp_tier_t tier = sp_tier_for(shape.size) + 1; tier-- > 0;)
            offers[count++] = (sp_offer_t){&pool->pages.free[tier], tier, false};
    if (paged && last_resort && !shape.independent)
        offers[count++] = (sp_offer_t){&pool->reserve.heap, SP_TIER_FINE, true};
    return count;
}

sp_slab_t *sp_reserve_split_better(sp_pool_t *pool, sp_shape_t shape, uint64_t other_size)
{
    sp_slab_t *slab = sp_slab_find_idle(pool, sp_shape_slab_size(shape));
    if (!slab || slab->memory.size >= other_size || !sp_allowance_lets_split(pool, shape, slab))
        return NULL;
    sp_slab_split(pool, slab);
    return slab;
}

/* Sets *block to `size` bytes of the offer. A plain block splits no slab if it can help it. */
static streampool_status_t carve(sp_pool_t *pool, sp_offer_t offer, sp_shape_t shape, uint64_t size,
                                 sp_range_t **block)
{
    sp_heap_t *heap = offer.heap;
    sp_range_t *range = sp_row_find_in_heap(heap, size, shape.alignment);
    sp_slab_t *slab = NULL;
    if (offer.with_idle_slabs && (!range || !shape.plain))
        slab = sp_reserve_split_better(pool, shape, range ? sp_range_size(range) : UINT64_MAX);
    if (!slab && !range)
        return STREAMPOOL_ERROR_OUT_OF_MEMORY;
    uint64_t alignment = slab && shape.plain ? SP_GRAIN : shape.alignment; /* as the slab is */
    if ((*block = sp_heap_carve_aligned(heap, slab ? slab->first : range, size, alignment)))
        return STREAMPOOL_SUCCESS;
    if (slab)
        sp_slab_regain_first(pool, slab->first);
    return SP_FAIL_HOST_MEMORY();
}

/* Plain blocks lie as tightly as the driver's, and so have no size classes. */
static uint64_t rounded_size(sp_shape_t shape)
{
    return shape.plain ? sp_align_up(shape.size, SP_GRAIN) : sp_cache_round(shape.size);
}

static streampool_status_t take(sp_pool_t *pool, sp_offer_t offer, sp_shape_t shape,
                                sp_range_t **block)
{
    uint64_t size = rounded_size(shape);
    sp_slab_t *slab = shape.plain && size > SP_PLAIN_SMALL ? sp_slab_find_idle(pool, size) : NULL;
    if (!slab || !sp_allowance_lets_take_whole(pool, shape, slab))
        return carve(pool, offer, shape, size, block);
    return (*block = sp_slab_take_whole(pool, slab, size)) ? STREAMPOOL_SUCCESS
                                                           : SP_FAIL_HOST_MEMORY();
}

streampool_status_t sp_reserve_issue(sp_pool_t *pool, sp_shape_t shape, bool last_resort,
                                     uint64_t *address)
{
    SP_ASSERT_LOCKED(pool);
    sp_range_t *block = NULL;
    sp_offer_t offers[SP_MOST_OFFERS];
    size_t count = sp_reserve_list_offers(pool, shape, last_resort, offers);
    streampool_status_t status = STREAMPOOL_ERROR_OUT_OF_MEMORY;
    for (size_t i = 0; i < count && status == STREAMPOOL_ERROR_OUT_OF_MEMORY; i++)
        status = take(pool, offers[i], shape, &block);
    if (status)
        return status;
    if (!sp_map_insert(block)) {
        sp_reserve_put(pool, block);
        return SP_FAIL_HOST_MEMORY();
    }
    *address = sp_origin_issue(&pool->any_stream, block, shape.size);
    sp_reserve_note_low_mark(pool);
    sp_totals_note_peak(pool, pool->totals.cached_in_arenas);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_reserve_take_overflow(sp_pool_t *pool, sp_shape_t shape, sp_range_t **block)
{
    SP_ASSERT_LOCKED(pool);
    sp_offer_t offer = {&pool->pages.free[SP_TIER_OVERFLOW], SP_TIER_FINE, false};
    return carve(pool, offer, shape, rounded_size(shape), block);
}

/* ---- The low mark ---- */

void sp_reserve_note_low_mark(sp_pool_t *pool)
{
    pool->reserve.fewest_bytes = sp_min(pool->reserve.fewest_bytes, sp_totals_in_reserve(pool));
}

uint64_t sp_reserve_restart_low_mark(sp_pool_t *pool)
{
    sp_reserve_note_low_mark(pool);
    uint64_t fewest = pool->reserve.fewest_bytes;
    pool->reserve.fewest_bytes = sp_totals_in_reserve(pool);
    return fewest;
}
