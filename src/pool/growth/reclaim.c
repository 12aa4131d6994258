#include "pool/growth/reclaim.h"

#include "pool/context/retire.h"
#include "pool/ledger/registry.h"
#include "pool/ledger/stats.h"
#include "pool/ledger/sweep.h"
#include "pool/order/fence.h"
#include "pool/order/watch.h"
#include "pool/pool.h"
#include "trace/step.h"

/* A graph that has been destroyed lets go of its memory a moment after its last launch ends. */
static streampool_status_t await_destroyed_graphs_unlocking(sp_pool_t *pool)
{
    sp_watch_poll_unlocking(pool);
    if (!sp_watch_holds_memory(pool))
        return STREAMPOOL_SUCCESS;
    sp_pool_unlock(pool);
    streampool_status_t status = sp_wait_for_users(pool, SP_WAIT_HARMLESSLY);
    sp_pool_lock(pool);
    if (!status)
        sp_watch_await_destructors_unlocking(pool);
    return status;
}

streampool_status_t sp_reclaim_sweep_unlocking(sp_pool_t *pool)
{
    SP_ASSERT_HELD(&pool->turns.reclaim, SP_RANK_RECLAIM_TURN);
    streampool_status_t status = await_destroyed_graphs_unlocking(pool);
    if (status)
        return status;
    uint64_t last_serial = sp_sweep_begin(pool);
    sp_pool_unlock(pool);
    sp_step_t step = sp_step_begin(SP_OP_SWEEP);
    status = sp_wait_for_users(pool, SP_WAIT_HARMLESSLY);
    sp_step_end(step, 0);
    sp_pool_lock(pool);
    if (!status)
        sp_sweep_end(pool, last_serial);
    return status;
}

/* ---- Trimming ---- */

streampool_status_t sp_reclaim_idle(sp_pool_t *pool, sp_shrink_t plan, bool sweep)
{
    sp_lock(&pool->turns.reclaim, SP_RANK_RECLAIM_TURN);
    sp_pool_lock(pool);
    streampool_status_t status = sweep ? sp_reclaim_sweep_unlocking(pool) : STREAMPOOL_SUCCESS;
    if (!status)
        status = sp_shrink_unlocking(pool, plan);
    sp_pool_unlock(pool);
    sp_unlock(&pool->turns.reclaim, SP_RANK_RECLAIM_TURN);
    return status;
}

/* With the turn to grow, no thread is about to map pages. */
static void end_empty_spaces(sp_pool_t *pool)
{
    sp_lock(&pool->turns.grow, SP_RANK_GROW_TURN);
    sp_retire_spaces(pool);
    sp_pool_lock(pool);
    bool has_spaces = pool->pages.spaces != NULL;
    sp_pool_unlock(pool);
    /* Overflow will need the witness just when the device has no room for one. */
    if (!has_spaces && (!sp_allowance_for_overflow(pool) || pool->slabs.pass_through))
        sp_witness_dismiss(pool);
    sp_unlock(&pool->turns.grow, SP_RANK_GROW_TURN);
}

static streampool_status_t trim_in_context(sp_pool_t *pool, sp_shrink_t plan, bool sweep)
{
    streampool_status_t status = sp_reclaim_idle(pool, plan, sweep);
    end_empty_spaces(pool);
    sp_fence_destroy_spares(pool);
    sp_scrap_free_all(pool);
    return status;
}

streampool_status_t sp_reclaim_trim(sp_pool_t *pool, sp_shrink_t plan, bool sweep)
{
    sp_entrance_t entrance;
    streampool_status_t status = sp_pool_enter(pool, &entrance);
    if (!status)
        status = trim_in_context(pool, plan, sweep);
    sp_pool_leave(entrance);
    return status;
}

/* ---- Memory that others could have ---- */

static bool holds_no_block(const sp_slab_t *slab)
{
    return sp_range_chain_is_free(slab->first, slab->memory.start + slab->memory.size);
}

/*
 * The bytes of the slabs and chunks that hold no live block. In the preload's default mode those
 * are the idle slabs, which are counted. Otherwise this takes a look at the start of each slab, and
 * at each range on pages. A pool whose context is gone gives up its pages here.
 */
static uint64_t releasable_bytes(sp_pool_t *pool)
{
    if (!sp_pool_may_be_alive(pool))
        return 0;
    sp_pool_lock(pool);
    uint64_t bytes = sp_slab_idle_bytes(pool);
    if (pool->captures.bytes || pool->loans.bytes || sp_stats_any_unswept(pool)) {
        bytes = 0;
        SP_LIST_EACH (link, &pool->slabs.all) {
            const sp_slab_t *slab = sp_slab_at(link);
            if (holds_no_block(slab))
                bytes += slab->memory.size;
        }
    }
    bytes += pool->slabs.leaving_bytes + sp_pages_unpinned_bytes(&pool->pages);
    sp_pool_unlock(pool);
    return bytes;
}

/* What graphs and transfers hold is freed, but not to be had now. */
static uint64_t available_bytes(sp_pool_t *pool)
{
    uint64_t bytes = releasable_bytes(pool);
    sp_pool_lock(pool);
    bytes = sp_max(sp_less(bytes, sp_pending_held(pool)), sp_slab_idle_bytes(pool));
    const sp_slab_t *initial = pool->slabs.initial;
    if (initial && initial->marks & SP_MARK_PINNED && sp_slab_is_idle(pool, initial))
        bytes -= initial->memory.size; /* peers keep that from going back */
    sp_pool_unlock(pool);
    return bytes;
}

/* The slabs that a trim keeps although they hold no block. */
static uint64_t bytes_that_stay(sp_pool_t *pool)
{
    uint64_t bytes = 0;
    SP_LIST_EACH (link, &pool->slabs.all) {
        const sp_slab_t *slab = sp_slab_at(link);
        if ((slab->marks || slab == pool->slabs.initial) && holds_no_block(slab))
            bytes += slab->memory.size;
    }
    return bytes;
}

/* A walk can miss memory that an arena is cutting, so in a busy pool all that is free counts. */
uint64_t sp_reclaim_idle_bytes(sp_pool_t *pool)
{
    sp_pool_lock(pool);
    streampool_stats_t before = sp_stats_collect(pool);
    sp_pool_unlock(pool);
    uint64_t walked = releasable_bytes(pool);

    sp_pool_lock(pool);
    streampool_stats_t after = sp_stats_collect(pool);
    uint64_t not_held =
        sp_less(sp_totals_on_device(pool),
                sp_stats_live_on_device(pool) + pool->captures.bytes + pool->loans.bytes);
    bool busy = after.allocations != before.allocations || after.frees != before.frees;
    uint64_t bytes = sp_less(busy ? not_held : sp_min(walked, not_held), bytes_that_stay(pool));
    sp_pool_unlock(pool);
    return sp_pool_is_retired(pool) ? 0 : bytes;
}

bool sp_reclaim_for_others(const sp_pool_t *spared)
{
    bool any = false;
    for (sp_pool_t *pool = sp_pool_newest(); pool; pool = pool->next) {
        if (pool == spared || (spared && pool->device != spared->device) ||
            sp_pool_is_retired(pool))
            continue;
        any = true;
        /* Another thread may be returning this pool's slabs just now. */
        sp_lock(&pool->turns.reclaim, SP_RANK_RECLAIM_TURN);
        sp_unlock(&pool->turns.reclaim, SP_RANK_RECLAIM_TURN);
        if (releasable_bytes(pool))
            sp_reclaim_trim(pool, SP_SHRINK_FOR_ROOM, true);
    }
    return any;
}

uint64_t sp_reclaim_releasable(CUdevice device)
{
    uint64_t bytes = 0;
    for (sp_pool_t *pool = sp_pool_newest(); pool; pool = pool->next)
        if (pool->device == device && !sp_pool_is_retired(pool))
            bytes += releasable_bytes(pool) + (sp_scrap_exists(pool) ? SP_PAGE : 0);
    return bytes;
}

uint64_t sp_reclaim_available(CUdevice device)
{
    uint64_t bytes = 0;
    for (sp_pool_t *pool = sp_pool_newest(); pool; pool = pool->next)
        if (pool->device == device)
            bytes += available_bytes(pool);
    return bytes;
}

/* The pools are asked before the driver, so a slab that goes back meanwhile is not missed. */
bool sp_reclaim_is_hopeless(uint64_t size)
{
    CUdevice device = 0;
    uint64_t driver_free = 0;
    if (sp_cuda.context_device(&device))
        return false;
    uint64_t releasable = sp_reclaim_releasable(device);
    return !sp_plain_measure(&driver_free) && size > driver_free + releasable;
}

/* A large plain block starts on a page, which a free range need not. */
static uint64_t largest_block_in(const sp_heap_t *heap)
{
    const sp_range_t *range = heap->bytes ? sp_heap_find(heap, sp_heap_largest(heap)) : NULL;
    if (!range)
        return 0;
    uint64_t size = sp_range_size(range);
    return sp_max(sp_min(size, SP_PLAIN_SMALL), sp_less(size, sp_range_gap(range, SP_PAGE)));
}

uint64_t sp_reclaim_obtainable(uint64_t driver_free)
{
    sp_pool_t *own = NULL;
    if (sp_pool_current(&own))
        return driver_free;
    uint64_t available = available_bytes(own);
    uint64_t fresh = driver_free + available;
    for (sp_pool_t *pool = sp_pool_newest(); pool; pool = pool->next)
        if (pool != own && pool->device == own->device)
            fresh += available_bytes(pool);

    sp_pool_lock(own);
    sp_allowance_read_options(own);
    uint64_t room = sp_less(own->allowance.capacity, sp_less(sp_totals_on_device(own), available));
    uint64_t hole = largest_block_in(&own->reserve.heap);
    sp_pool_unlock(own);
    return sp_max(hole, sp_min(fresh, room));
}
