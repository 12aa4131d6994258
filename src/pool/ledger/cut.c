#include "pool/ledger/cut.h"

#include "base/error.h"
#include "pool/pool.h"
#include "range/map.h"
#include "range/row.h"

sp_tier_t sp_refill_tier(const sp_refill_t *refill)
{
    return refill->overflows ? SP_TIER_OVERFLOW : sp_tier_for(refill->shape.size);
}

void sp_cut_begin(const sp_refill_t *refill)
{
    SP_ASSERT_LOCKED(refill->pool);
    refill->origin->refills++;
    refill->pool->totals.refills++;
    if (refill->arena) {
        sp_arena_note_activity(refill->arena);
        sp_budget_count_refill(refill->arena, refill->span);
    }
}

/* A small block comes with a lot, so that the next small blocks find room in the arena. */
static streampool_status_t cut_from_row(sp_refill_t *refill, sp_heap_t *heap, sp_row_t row)
{
    sp_arena_t *arena = refill->arena;
    uint64_t size = sp_cache_round(refill->shape.size);
    uint64_t needed = sp_range_gap(row.first, refill->shape.alignment) + size;
    bool small = refill->span <= SP_CACHE_SMALL;
    uint64_t wanted = sp_max(needed, small ? sp_budget_lot_size(arena) : 0);
    if (!sp_row_join(&arena->cache, heap, row, wanted) ||
        !(refill->address = sp_arena_cut(arena, row.first, refill->shape)))
        return SP_FAIL_HOST_MEMORY();
    sp_reserve_note_low_mark(refill->pool);
    arena->budget.lot_start = small ? refill->address + size : 0;
    sp_budget_earn(arena, sp_min(wanted, row.size));
    sp_origin_live(&arena->origin);
    refill->wants_fence = sp_arena_wants_fence(arena);
    return STREAMPOOL_SUCCESS;
}

static streampool_status_t cut_from_offer(sp_refill_t *refill, sp_offer_t offer, uint64_t smallest)
{
    sp_pool_t *pool = refill->pool;
    sp_shape_t shape = refill->shape;
    uint64_t size = sp_cache_round(shape.size);
    sp_row_t row =
        sp_row_find(&refill->arena->cache, offer.tier, offer.heap, size, shape.alignment, smallest);
    sp_slab_t *slab = offer.with_idle_slabs ? sp_reserve_split_better(pool, shape, row.size) : NULL;
    if (slab && sp_range_gap(slab->first, shape.alignment) + size <= slab->memory.size)
        row = (sp_row_t){slab->first, slab->memory.size};
    streampool_status_t status = row.first ? cut_from_row(refill, offer.heap, row) : SP_NO_ROOM;
    if (slab && sp_heap_has_chain(offer.heap, slab->first))
        sp_slab_regain_first(pool, slab->first);
    return status;
}

static streampool_status_t cut_for_arena(sp_refill_t *refill, uint64_t smallest)
{
    sp_arena_t *arena = refill->arena;
    sp_offer_t offers[SP_MOST_OFFERS];
    size_t count = sp_reserve_list_offers(refill->pool, refill->shape, refill->last_resort, offers);
    streampool_status_t status = SP_NO_ROOM;
    sp_arena_lock_and_account(arena);
    if (sp_arena_has_many_holes(arena) && !refill->last_resort)
        smallest = SP_CACHE_SMALL;
    for (size_t i = 0; i < count && status == SP_NO_ROOM; i++)
        status = cut_from_offer(refill, offers[i], smallest);
    sp_arena_account_and_unlock(arena);
    return status;
}

/* An arena splits whatever it is given, so past the allowance a plain block is for any stream. */
streampool_status_t sp_cut_best_fit(sp_refill_t *refill, uint64_t smallest)
{
    if (refill->pool->slabs.pass_through)
        return SP_NO_ROOM;
    bool plain = refill->shape.plain;
    streampool_status_t status = SP_NO_ROOM;
    if (refill->arena && (!plain || sp_allowance_covers(refill->pool, 0)))
        status = cut_for_arena(refill, smallest);
    if (status == SP_NO_ROOM && (plain || !refill->arena))
        status =
            sp_reserve_issue(refill->pool, refill->shape, refill->last_resort, &refill->address);
    return status;
}

streampool_status_t sp_cut(sp_refill_t *refill)
{
    return sp_cut_best_fit(refill, SP_CACHE_SMALL);
}

/* For a slab that was made for this block alone, and so has no room for a size class. */
static streampool_status_t cut_once(sp_refill_t *refill, sp_slab_t *slab)
{
    sp_pool_t *pool = refill->pool;
    sp_shape_t shape = refill->shape;
    slab->spent = true;
    sp_range_t *block =
        sp_heap_carve_aligned(&pool->reserve.heap, slab->first, sp_align_up(shape.size, SP_GRAIN),
                              shape.plain ? SP_GRAIN : shape.alignment);
    if (!block || !sp_map_insert(block)) {
        if (block)
            sp_heap_insert(&pool->reserve.heap, block);
        return SP_FAIL_HOST_MEMORY();
    }
    refill->address = sp_origin_issue(&pool->any_stream, block, shape.size);
    sp_totals_note_peak(pool, 0);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_cut_from_idle(sp_refill_t *refill, sp_slab_t *slab)
{
    sp_slab_split(refill->pool, slab);
    streampool_status_t status =
        refill->pool->slabs.pass_through ? cut_once(refill, slab) : sp_cut(refill);
    if (sp_slab_is_idle(refill->pool, slab))
        sp_slab_regain_first(refill->pool, slab->first);
    return status;
}

streampool_status_t sp_cut_overflow(sp_refill_t *refill)
{
    sp_pool_t *pool = refill->pool;
    sp_range_t *block = NULL;
    streampool_status_t status = sp_reserve_take_overflow(pool, refill->shape, &block);
    if (status)
        return status;
    if (!sp_map_insert(block) || !sp_use_mark_overflow(block)) {
        sp_reserve_put(pool, block);
        return SP_FAIL_HOST_MEMORY();
    }
    if (refill->arena)
        sp_arena_lock_and_account(refill->arena);
    refill->address = sp_origin_issue(refill->origin, block, refill->shape.size);
    if (refill->arena)
        sp_arena_account_and_unlock(refill->arena);
    sp_reserve_note_low_mark(pool);
    sp_totals_note_peak(pool, pool->totals.cached_in_arenas);
    return STREAMPOOL_SUCCESS;
}
