#include "pool/growth/shrink.h"

#include "pool/context/retire.h"
#include "pool/pool.h"
#include "trace/trace.h"

/* ---- Pages ---- */

/* Moves each chunk to the other stack once it is unmapped, and stops at a failure. */
static streampool_status_t unmap_each(sp_range_t **chunks, sp_range_t **unmapped, bool overflow)
{
    streampool_status_t status = STREAMPOOL_SUCCESS;
    for (const sp_range_t *chunk;
         (chunk = *chunks) &&
         !(status = sp_paged_unmap(sp_range_start(chunk), sp_range_size(chunk)));) {
        sp_trace_pages(SP_ACTION_UNMAP, sp_range_start(chunk), sp_range_size(chunk), overflow);
        sp_range_push(unmapped, sp_range_pop(chunks));
    }
    return status;
}

static streampool_status_t unmap_unlocking(sp_pool_t *pool, sp_range_t *chunks, bool overflow)
{
    if (!chunks)
        return STREAMPOOL_SUCCESS;
    sp_range_t *unmapped = NULL;
    sp_retire_hold_off(pool);
    sp_pool_unlock(pool);
    streampool_status_t status = unmap_each(&chunks, &unmapped, overflow);
    sp_pool_lock(pool);
    pool->totals.returns += unmapped != NULL;
    for (sp_range_t *chunk; (chunk = sp_range_pop(&unmapped));)
        sp_pages_finish_leaving(pool, chunk, true);
    for (sp_range_t *chunk; (chunk = sp_range_pop(&chunks));)
        sp_pages_finish_leaving(pool, chunk, false);
    sp_retire_allow_unlocking(pool);
    return status;
}

streampool_status_t sp_shrink_pages_unlocking(sp_pool_t *pool, uint64_t wanted, sp_run_t spared)
{
    sp_harvest_t harvest = {wanted, UINT64_MAX, spared, .overflow = false};
    return unmap_unlocking(pool, sp_pages_set_aside(pool, harvest), false);
}

streampool_status_t sp_shrink_overflow_unlocking(sp_pool_t *pool, uint64_t wanted, sp_run_t spared)
{
    sp_harvest_t harvest = {wanted, UINT64_MAX, spared, .overflow = true};
    return unmap_unlocking(pool, sp_pages_set_aside(pool, harvest), true);
}

static streampool_status_t return_chunks_unlocking(sp_pool_t *pool, sp_shrink_t plan, bool overflow)
{
    uint64_t most = sp_min(sp_less(sp_totals_staying(pool), plan.keep),
                           sp_less(pool->pages.bytes - pool->pages.leaving_bytes, plan.keep_pages));
    sp_range_t *chunks = sp_pages_set_aside(pool, (sp_harvest_t){most, most, .overflow = overflow});
    if (chunks && !plan.last_resort && !overflow)
        sp_ceiling_restart(pool);
    return unmap_unlocking(pool, chunks, overflow);
}

static streampool_status_t return_pages_unlocking(sp_pool_t *pool, sp_shrink_t plan)
{
    streampool_status_t status =
        plan.overflow_stays ? STREAMPOOL_SUCCESS : return_chunks_unlocking(pool, plan, true);
    return status ? status : return_chunks_unlocking(pool, plan, false);
}

/* ---- Slabs ---- */

/* The trace's row comes first, since the driver may give the addresses to another pool at once. */
static streampool_status_t return_memory(const sp_plain_t *memory)
{
    sp_trace_row(SP_ACTION_RETURN_SLAB, memory->start, memory->size, NULL);
    streampool_status_t status = sp_plain_return(memory);
    if (status)
        sp_trace_row(SP_ACTION_TAKE_SLAB, memory->start, memory->size, NULL);
    return status;
}

static bool may_go(const sp_pool_t *pool, const sp_slab_t *slab, sp_shrink_t plan)
{
    uint64_t staying = sp_totals_staying(pool) - slab->memory.size;
    return staying >= plan.keep && !(slab->marks & SP_MARK_PINNED) &&
           (plan.last_resort || !(slab->marks & SP_MARK_PROGRAM));
}

/* A slab that could not stay even alone goes before it drives the others out. */
static sp_slab_t *choose(sp_pool_t *pool, sp_shrink_t plan)
{
    sp_slabs_t *slabs = &pool->slabs;
    sp_slab_t *slab = plan.keep_idle ? sp_slab_find_idle(pool, plan.keep_idle + 1) : NULL;
    if (slab && may_go(pool, slab, plan))
        return slab;
    SP_LIST_EACH (link, &slabs->idle) {
        slab = sp_idle_slab_at(link);
        if (!slab->spent && slabs->idle_bytes <= plan.keep_idle)
            break;
        if (may_go(pool, slab, plan))
            return slab;
    }
    slab = plan.last_resort ? slabs->initial : NULL;
    return slab && sp_slab_is_idle(pool, slab) && may_go(pool, slab, plan) ? slab : NULL;
}

bool sp_shrink_has_a_slab(sp_pool_t *pool, sp_shrink_t plan)
{
    return choose(pool, plan) != NULL;
}

/* Other threads may go on making slabs idle, so this returns only as much as was idle at first. */
static streampool_status_t return_slabs_unlocking(sp_pool_t *pool, sp_shrink_t plan)
{
    streampool_status_t status = STREAMPOOL_SUCCESS;
    uint64_t left = sp_slab_idle_bytes(pool);
    for (sp_slab_t *slab; left && !status && (slab = choose(pool, plan));) {
        if (plan.in_lull && sp_lull_holds_up_a_launch())
            break;
        left = sp_less(left, slab->memory.size);
        sp_slab_set_aside(pool, slab);
        sp_pool_unlock(pool);
        status = return_memory(&slab->memory);
        sp_pool_lock(pool);
        sp_slab_finish_return(pool, slab, !status);
    }
    return status;
}

/* ---- Both ---- */

streampool_status_t sp_shrink_unlocking(sp_pool_t *pool, sp_shrink_t plan)
{
    streampool_status_t status =
        plan.pages_stay ? STREAMPOOL_SUCCESS : return_pages_unlocking(pool, plan);
    return status || plan.slabs_stay ? status : return_slabs_unlocking(pool, plan);
}
