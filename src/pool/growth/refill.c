/*
 * The sources are tried from the cheapest to the dearest:
 *
 *   1. the best fit in the arena's own batches, which its stream need not wait for, in the reserve,
 *      and in neighbours that are partly in each;
 *   2. the same, with the batches whose fences have completed meanwhile, and with small holes too,
 *      unless the pool can well afford to grow;
 *   3. what quiet streams have left, if that is much, behind the whole context;
 *   4. other streams' batches, behind waits, if much is pending: a wait ties two streams
 *      together, but growing for ever ahead of a slow device is worse;
 *   5. deferred frees, after waiting for them, if the pool already holds much free memory;
 *   6. new pages or a new slab, for which idle chunks make room, the stream's own among them;
 *   7. another stream's batch, however little is pending;
 *      from here on a source may wait for the device, so a request that cannot fit stops here;
 *   8. an idle slab that is far too large;
 *   9. the arena's every hole, and then all that any arena holds, after waiting for the context;
 *  10. new memory, after returning all that is idle;
 *  11. freed blocks that are still being sent, after waiting a while for them;
 *  12. new memory, after returning what is idle in the device's other pools;
 *  13. all of these again, after other processes have returned their idle memory;
 *  14. all of these again, for as long as the out-of-memory handler asks;
 *  15. host memory, if the overflow_size option allows any.
 *
 * An independent request passes over 4, 5 and 8, and over 3 unless a fence will do.
 *
 * A source is called with no lock held. A source that finds memory cuts the block before dropping
 * the pool's lock, so that no other thread can take the find.
 */
#include "pool/growth/refill.h"

#include "base/error.h"
#include "pool/context/gate.h"
#include "pool/growth/reclaim.h"
#include "pool/growth/shortage.h"
#include "pool/growth/shrink.h"
#include "pool/ledger/cut.h"
#include "pool/ledger/quiet.h"
#include "pool/ledger/stats.h"
#include "pool/order/defer.h"
#include "pool/order/fence.h"
#include "pool/order/loan.h"
#include "pool/order/watch.h"
#include "pool/pool.h"

/* Much is pending: more than both this and a quarter of the pool, or very many batches. */
#define MUCH_PENDING (64 * SP_MIB)
enum {
    MANY_BATCHES = 256,
    /* The most batches that are taken over to piece one block together. */
    PIECES = 8,
    /* Other threads allocate and free during the wait, so one sweep may miss what would fit. */
    SWEEPS = 3
};

static streampool_status_t unlock(const sp_refill_t *refill, streampool_status_t status)
{
    sp_pool_unlock(refill->pool);
    return status;
}

/* The largest block that the pool's memory could hold, were all of it free. */
static uint64_t largest_possible(const sp_refill_t *refill)
{
    const sp_pool_t *pool = refill->pool;
    return sp_max(pool->slabs.largest, refill->shape.plain ? 0 : sp_pages_on_device(&pool->pages));
}

/* Whether no wait could find room: neither in the pool's memory, nor for new memory. */
static bool is_hopeless(const sp_refill_t *refill)
{
    sp_pool_t *pool = refill->pool;
    sp_pool_lock(pool);
    bool may_merge = sp_stats_any_unswept(pool) || pool->totals.pending || pool->pages.bytes;
    uint64_t live = sp_stats_live_on_device(pool);
    uint64_t free_bytes = sp_less(sp_totals_on_device(pool), live);
    bool may_fit = may_merge && refill->span <= sp_min(free_bytes, largest_possible(refill));
    bool over_limit = refill->span > sp_less(pool->allowance.capacity, live);
    /* A block on pages can start and end in chunks that other blocks pin. */
    uint64_t at_its_ends =
        sp_reserve_is_paged(pool, refill->shape) ? sp_min(free_bytes, 2 * SP_CHUNK_LIMIT) : 0;
    sp_pool_unlock(pool);
    return !may_fit && (over_limit || sp_reclaim_is_hopeless(sp_less(refill->span, at_its_ends)));
}

/* ---- Memory that the pool has ---- */

static streampool_status_t from_own_batches_and_reserve(sp_refill_t *refill)
{
    sp_arena_t *arena = refill->arena;
    sp_pool_lock(refill->pool);
    sp_cut_begin(refill);
    if (!arena)
        return unlock(refill, sp_cut(refill));
    /* While the pool may have to grow, what can go to the reserve should, since it can make room.
     */
    bool may_remap = refill->pool->pages.bytes && !sp_budget_is_settled(arena);
    sp_fence_take_back_unlocking(arena, may_remap ? 0 : MUCH_PENDING + 4 * refill->span);
    return unlock(refill, sp_cut(refill));
}

/* Searching the holes would keep a busy arena just too small, and it would go on missing. */
static bool would_rather_grow(const sp_refill_t *refill)
{
    const sp_pool_t *pool = refill->pool;
    return refill->arena && refill->span <= SP_CACHE_SMALL && !refill->last_resort &&
           sp_budget_is_settled(refill->arena) && sp_reserve_is_paged(pool, refill->shape) &&
           sp_ceiling_gives_way(pool) && !sp_ceiling_excess(pool, SP_PAGE);
}

static streampool_status_t from_completed_batches(sp_refill_t *refill)
{
    sp_pool_lock(refill->pool);
    sp_watch_poll_unlocking(refill->pool);
    sp_fence_poll_unlocking(refill->pool);
    return unlock(refill, would_rather_grow(refill) ? sp_cut(refill) : sp_cut_best_fit(refill, 0));
}

/* Where the gate allows a fence, nothing waits, and the next sources may find the memory. */
static streampool_status_t from_quiet_streams(sp_refill_t *refill)
{
    sp_pool_t *pool = refill->pool;
    sp_pool_lock(pool);
    bool can_fence = sp_gate_allows_fences() && sp_wait_can_be_a_fence(pool);
    if ((refill->shape.independent && !can_fence) || !sp_quiet_is_excessive(pool))
        return unlock(refill, SP_NO_ROOM);
    sp_quiet_defer(pool, false);
    if (can_fence) {
        sp_pool_unlock(pool);
        sp_fence_deferred(pool);
        return from_completed_batches(refill);
    }
    streampool_status_t status = sp_defer_await_unlocking(pool, 0, &(bool){false});
    return unlock(refill, status ? status : sp_cut(refill));
}

/* A deferred free may be a whole slab, which the arena would split without asking the allowance. */
static bool take_over_unlocking(const sp_refill_t *refill, uint64_t span)
{
    const sp_pool_t *pool = refill->pool;
    bool deferred_too = !refill->shape.plain && (pool->reserve.why_plain || !pool->slabs.bytes);
    return sp_fence_take_over_unlocking(refill->arena, span, deferred_too);
}

/* Only a stream can wait on the device, so a block for any stream takes over no batch. */
static streampool_status_t from_another_stream(sp_refill_t *refill)
{
    if (!refill->arena)
        return SP_NO_ROOM;
    sp_pool_lock(refill->pool);
    take_over_unlocking(refill, refill->span);
    return unlock(refill, sp_cut(refill));
}

/* Streams that allocate side by side leave each other's neighbours pending. */
static streampool_status_t from_several_streams(sp_refill_t *refill)
{
    streampool_status_t status = SP_NO_ROOM;
    sp_pool_lock(refill->pool);
    int pieces = refill->arena && refill->span <= largest_possible(refill) ? PIECES : 0;
    while (status == SP_NO_ROOM && pieces-- > 0 &&
           take_over_unlocking(refill, sp_max(refill->span / PIECES, SP_GRAIN)))
        status = sp_cut(refill);
    return unlock(refill, status);
}

static streampool_status_t from_other_streams_if_much_is_pending(sp_refill_t *refill)
{
    sp_pool_t *pool = refill->pool;
    if (refill->shape.independent)
        return SP_NO_ROOM;
    sp_pool_lock(pool);
    bool much = pool->totals.pending > sp_max(MUCH_PENDING, sp_totals_reserved(pool) / 4);
    bool many = pool->batches.count > MANY_BATCHES;
    sp_pool_unlock(pool);
    streampool_status_t status = much || many ? from_another_stream(refill) : SP_NO_ROOM;
    return much && status == SP_NO_ROOM ? from_several_streams(refill) : status;
}

/* Other threads may go on freeing for ever, so this waits only for what they have freed so far. */
static streampool_status_t from_deferred_frees(sp_refill_t *refill)
{
    sp_pool_t *pool = refill->pool;
    streampool_status_t status = SP_NO_ROOM;
    sp_pool_lock(pool);
    bool excessive = sp_deferred_is_excessive(pool);
    sp_pool_unlock(pool);
    if (!excessive || refill->shape.independent || is_hopeless(refill))
        return SP_NO_ROOM;
    sp_pool_lock(pool);
    uint64_t last_serial = pool->batches.serial;
    for (bool all = false; status == SP_NO_ROOM && !all && sp_deferred_is_excessive(pool);)
        if (!(status = sp_defer_await_unlocking(pool, last_serial, &all)))
            status = sp_cut(refill);
    return unlock(refill, status);
}

/* ---- New memory ---- */

static streampool_status_t make_room_unlocking(sp_pool_t *pool)
{
    sp_pool_unlock(pool);
    sp_scrap_free_all(pool);
    sp_pool_lock(pool);
    return sp_shrink_unlocking(pool, SP_SHRINK_FOR_ROOM);
}

/* The slab's size was within the allowance, but other threads may have used that up meanwhile. */
static streampool_status_t cut_from_new_slab(sp_refill_t *refill, sp_slab_t *slab)
{
    streampool_status_t status = sp_cut(refill);
    return status == SP_NO_ROOM && slab->state == SP_SLAB_IDLE ? sp_cut_from_idle(refill, slab)
                                                               : status;
}

static streampool_status_t grow_and_cut_unlocking(sp_refill_t *refill)
{
    sp_pool_t *pool = refill->pool;
    sp_slab_t *slab = NULL;
    streampool_status_t status = sp_grow_measure_unlocking(pool);
    if (status || (status = sp_grow_initially_unlocking(pool, refill->shape, &slab)) != SP_NO_ROOM)
        return status ? status : cut_from_new_slab(refill, slab);
    if (sp_reserve_is_paged(pool, refill->shape) &&
        (status = sp_commit_unlocking(refill)) != SP_NO_ROOM)
        return status;
    if (sp_reserve_is_paged(pool, refill->shape) &&
        (!refill->last_resort || refill->shape.independent))
        return SP_NO_ROOM;
    status = sp_grow_unlocking(pool, refill->shape, &slab);
    return status ? status : cut_from_new_slab(refill, slab);
}

/* Idle slabs are returned within the turn, so that no other thread takes the room they leave. */
static streampool_status_t grow(sp_refill_t *refill, bool return_idle_slabs)
{
    sp_pool_t *pool = refill->pool;
    sp_lock(&pool->turns.grow, SP_RANK_GROW_TURN);
    sp_overflow_prepare(pool);
    sp_pool_lock(pool);
    if (!refill->shape.plain)
        sp_commit_choose_backing_unlocking(pool);
    streampool_status_t status = sp_cut(refill); /* the thread before may have made room */
    if (status == SP_NO_ROOM) {
        status = return_idle_slabs ? make_room_unlocking(pool) : STREAMPOOL_SUCCESS;
        if (!status)
            status = grow_and_cut_unlocking(refill);
    }
    bool has_pages = pool->pages.bytes;
    sp_pool_unlock(pool);
    sp_unlock(&pool->turns.grow, SP_RANK_GROW_TURN);
    if (has_pages)
        sp_idle_start(NULL);
    if (!status)
        sp_neighbours_listen();
    return status;
}

/* Only the reserve can make room for new pages, so a stream that is idle moves its memory there. */
static streampool_status_t from_own_arena_by_way_of_reserve(sp_refill_t *refill)
{
    sp_pool_t *pool = refill->pool;
    sp_arena_t *arena = refill->arena;
    sp_pool_lock(pool);
    if (!sp_reserve_is_paged(pool, refill->shape) || !arena || !sp_arena_may_hold_a_chunk(arena))
        return unlock(refill, SP_NO_ROOM);
    sp_ceiling_note_demand(pool, refill->span);
    if (!sp_ceiling_excess(pool, sp_plain_pages(refill->span)))
        return unlock(refill, SP_NO_ROOM);
    sp_pool_unlock(pool);
    sp_fence_hand_back(arena, SP_HAND_BACK_ALL);
    sp_pool_lock(pool);
    sp_fence_glance_unlocking(arena);
    sp_fence_take_back_unlocking(arena, 0);
    return unlock(refill, sp_cut(refill));
}

/* Without the preload no free returns the surplus, and slabs of ever new sizes would pile up. */
static streampool_status_t from_new_memory(sp_refill_t *refill)
{
    if (refill->shape.plain && !SP_LOAD(sp_gate.preloaded))
        sp_surplus_return(refill->pool);
    return grow(refill, false);
}

/* ---- The last resorts ---- */

/*
 * Exchanging a large idle slab for a small one waits for the device, which cudaMalloc does not. A
 * kernel may be waiting for this very thread, so after a while the allowance has to give way.
 */
static streampool_status_t from_larger_slab(sp_refill_t *refill)
{
    sp_pool_t *pool = refill->pool;
    if (refill->shape.independent)
        return SP_NO_ROOM;
    sp_pool_lock(pool);
    sp_slab_t *slab = sp_slab_find_idle(pool, refill->span);
    if (slab && !sp_allowance_covers(pool, slab->memory.size)) {
        sp_pool_unlock(pool);
        if (!sp_wait_would_be_endless(pool))
            return SP_NO_ROOM;
        sp_pool_lock(pool);
        slab = sp_slab_find_idle(pool, refill->span);
    }
    return unlock(refill, slab ? sp_cut_from_idle(refill, slab) : SP_NO_ROOM);
}

static streampool_status_t sweep_unlocking(sp_refill_t *refill)
{
    sp_pool_t *pool = refill->pool;
    bool worthwhile = sp_stats_any_unswept(pool) || pool->captures.bytes;
    streampool_status_t status = worthwhile ? sp_reclaim_sweep_unlocking(pool) : STREAMPOOL_SUCCESS;
    if (status || (status = sp_cut(refill)) != SP_NO_ROOM)
        return status;
    sp_pool_unlock(pool);
    status = grow(refill, true);
    sp_pool_lock(pool);
    return status;
}

static streampool_status_t from_sweeps(sp_refill_t *refill)
{
    sp_pool_t *pool = refill->pool;
    sp_lock(&pool->turns.reclaim, SP_RANK_RECLAIM_TURN);
    sp_pool_lock(pool);
    refill->loans_settled = pool->loans.settled;
    streampool_status_t status = sp_cut(refill);
    for (int sweep = 0; status == SP_NO_ROOM && sweep < SWEEPS; sweep++)
        if (sweep == 0 || sp_stats_any_unswept(pool) || sp_slab_idle_bytes(pool))
            status = sweep_unlocking(refill);
    sp_pool_unlock(pool);
    sp_unlock(&pool->turns.reclaim, SP_RANK_RECLAIM_TURN);
    return status;
}

static streampool_status_t from_transfers(sp_refill_t *refill)
{
    sp_pool_t *pool = refill->pool;
    streampool_status_t status = SP_NO_ROOM;
    for (bool one_ended = true; status == SP_NO_ROOM && one_ended;) {
        sp_pool_lock(pool);
        one_ended = sp_loan_await_any_unlocking(pool);
        bool any_since_sweep = pool->loans.settled != refill->loans_settled;
        sp_pool_unlock(pool);
        if (any_since_sweep)
            status = from_sweeps(refill);
    }
    return status;
}

static streampool_status_t from_others(sp_refill_t *refill)
{
    return sp_reclaim_for_others(refill->pool) ? grow(refill, true) : SP_NO_ROOM;
}

/* ---- In order ---- */

typedef streampool_status_t source_t(sp_refill_t *);

static streampool_status_t from_first_of(sp_refill_t *refill, source_t *const *sources)
{
    streampool_status_t status = SP_NO_ROOM;
    for (; *sources && status == SP_NO_ROOM; sources++)
        status = (*sources)(refill);
    return status;
}

static streampool_status_t from_anywhere(sp_refill_t *refill)
{
    static source_t *const usual[] = {from_completed_batches,
                                      from_quiet_streams,
                                      from_other_streams_if_much_is_pending,
                                      from_deferred_frees,
                                      from_own_arena_by_way_of_reserve,
                                      from_new_memory,
                                      from_another_stream,
                                      NULL};
    static source_t *const last_resorts[] = {
        from_larger_slab, from_completed_batches, from_sweeps, from_transfers, from_others, NULL};
    streampool_status_t status = from_own_batches_and_reserve(refill);
    if (status != SP_NO_ROOM || refill->span > refill->pool->device_bytes)
        return status;
    sp_entrance_t entrance;
    if (!(status = sp_pool_enter(refill->pool, &entrance)))
        status = from_first_of(refill, usual);
    /* Another thread may have freed a fitting block just now, which is worth one more look. */
    refill->last_resort = status == SP_NO_ROOM;
    if (refill->last_resort)
        status = is_hopeless(refill) ? from_completed_batches(refill)
                                     : from_first_of(refill, last_resorts);
    refill->last_resort = false;
    sp_pool_leave(entrance);
    return status;
}

static streampool_status_t from_here_or_neighbours(sp_refill_t *refill)
{
    streampool_status_t status = from_anywhere(refill);
    for (int attempt = 0; status == SP_NO_ROOM && sp_neighbours_make_room(refill, attempt);
         attempt++)
        status = from_anywhere(refill);
    return status;
}

static streampool_status_t finish(sp_refill_t *refill, streampool_status_t status,
                                  uint64_t *address)
{
    if (status)
        return status == SP_NO_ROOM ? sp_shortage_explain(refill->pool, refill->shape.size)
                                    : status;
    if (refill->wants_fence)
        sp_fence_hand_back(refill->arena, SP_HAND_BACK_EXCESS);
    *address = refill->address;
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_refill(sp_origin_t *origin, sp_shape_t shape, uint64_t *address)
{
    sp_refill_t refill = {origin->pool, origin, origin->arena, shape,
                          .span = sp_shape_slab_size(shape)};
    streampool_status_t status = from_here_or_neighbours(&refill);
    if (status != SP_NO_ROOM)
        return finish(&refill, status, address);

    /* The handler's own calls can make this thread drop its reference to the arena. */
    sp_arena_retain(refill.arena);
    while (status == SP_NO_ROOM && sp_shortage_wants_retry(shape.size))
        status = from_here_or_neighbours(&refill);
    if (status == SP_NO_ROOM)
        status = sp_overflow(&refill);
    status = finish(&refill, status, address);
    sp_arena_release(refill.arena);
    return status;
}
