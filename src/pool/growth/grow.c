#include "pool/growth/grow.h"

#include "base/error.h"
#include "base/log.h"
#include "base/option.h"
#include "pool/growth/shrink.h"
#include "pool/ledger/registry.h"
#include "pool/pool.h"
#include "range/map.h"
#include "store/regions.h"
#include "store/scrutiny.h"
#include "trace/trace.h"

enum {
    /* Stream-ordered memory grows by this share of its slabs, so that a large pool has few. */
    GROWTH_SHARE = 8,
    /* A request is large for a limit if fewer than this many would fit. */
    FEW_REQUESTS = 32
};

static uint64_t staying_on_device(const sp_pool_t *pool)
{
    return sp_less(sp_totals_staying(pool), pool->pages.overflow_bytes);
}

/* Memory that comes or goes meanwhile may be missed, but is never counted twice. */
streampool_status_t sp_grow_measure_unlocking(sp_pool_t *pool)
{
    uint64_t free_bytes = 0;
    uint64_t before = staying_on_device(pool);
    sp_pool_unlock(pool);
    streampool_status_t status = sp_plain_measure(&free_bytes);
    sp_pool_lock(pool);
    uint64_t after = staying_on_device(pool);
    if (!status)
        pool->allowance.on_device = free_bytes + sp_min(before, after);
    sp_allowance_read_options(pool);
    return status;
}

/* ---- One slab ---- */

/* The driver has given us these addresses, so any other pool that had them has lost its context. */
static void retire_previous_owners(const sp_pool_t *pool, const sp_plain_t *memory)
{
    for (sp_pool_t *other = sp_pool_newest(); other; other = other->next) {
        if (other == pool)
            continue;
        sp_pool_lock(other);
        bool overlaps = sp_slab_find(other, memory->start, memory->size) != NULL;
        sp_pool_unlock(other);
        if (overlaps)
            sp_pool_retire(other);
    }
}

static streampool_status_t take_memory(const sp_pool_t *pool, uint64_t size, sp_plain_t *memory)
{
    streampool_status_t status = sp_plain_take(size, memory);
    if (status)
        return status;
    memory->size = sp_align_up(size, SP_GRAIN); /* the driver's next allocation lies no closer */
    if (memory->start % SP_GRAIN || !sp_map_cover(memory->start, memory->start + memory->size) ||
        (sp_scrutiny() == SP_SCRUTINY_REGIONS && !sp_regions_add_slab(memory, pool->context.id))) {
        sp_plain_return(memory);
        return SP_FAIL(STREAMPOOL_ERROR_HOST_MEMORY, "cannot index a slab at %p",
                       sp_as_pointer(memory->start));
    }
    retire_previous_owners(pool, memory);
    sp_trace_row(SP_ACTION_TAKE_SLAB, memory->start, memory->size, NULL);
    return STREAMPOOL_SUCCESS;
}

static streampool_status_t add_unlocking(sp_pool_t *pool, uint64_t size, bool initial,
                                         sp_slab_t **slab)
{
    sp_plain_t memory;
    sp_pool_unlock(pool);
    streampool_status_t status = take_memory(pool, size, &memory);
    sp_pool_lock(pool);
    if (status)
        return status;
    if ((*slab = sp_slab_add(pool, memory, initial))) {
        sp_budget_count_growth(pool, false);
        return STREAMPOOL_SUCCESS;
    }
    sp_pool_unlock(pool);
    sp_trace_row(SP_ACTION_RETURN_SLAB, memory.start, memory.size, NULL);
    sp_plain_return(&memory);
    sp_pool_lock(pool);
    return SP_FAIL_HOST_MEMORY();
}

/* ---- Its size ---- */

/* `bytes` in whole pages, or all the room that is left if that is less. */
static uint64_t fit(uint64_t bytes, uint64_t room)
{
    return sp_min(sp_plain_pages(bytes), room);
}

static uint64_t room_within_limit(const sp_pool_t *pool)
{
    return sp_less(pool->allowance.capacity, sp_totals_on_device(pool));
}

streampool_status_t sp_grow_initially_unlocking(sp_pool_t *pool, sp_shape_t shape, sp_slab_t **slab)
{
    SP_ASSERT_HELD(&pool->turns.grow, SP_RANK_GROW_TURN);
    uint64_t needed = sp_shape_slab_size(shape);
    uint64_t room = room_within_limit(pool);
    if (pool->growth.tried_initial_size || needed > room || pool->slabs.pass_through)
        return STREAMPOOL_ERROR_OUT_OF_MEMORY;
    uint64_t wanted = sp_option_bytes(SP_OPTION_INITIAL_SIZE, pool->device_bytes);
    streampool_status_t status = STREAMPOOL_ERROR_OUT_OF_MEMORY;
    if (wanted > 0 && wanted <= pool->device_bytes)
        status = add_unlocking(pool, fit(sp_max(wanted, needed), room), true, slab);
    pool->growth.tried_initial_size = !status || status == STREAMPOOL_ERROR_OUT_OF_MEMORY;
    if (wanted > 0 && status == STREAMPOOL_ERROR_OUT_OF_MEMORY)
        sp_log(SP_LOG_WARN, "initial_size: device %d has no room for %s; growing on demand instead",
               pool->device, SP_SIZE(sp_max(wanted, needed)));
    return status;
}

/*
 * On plain backing stream-ordered blocks split any slab, so a limit that is spent in steps ends up
 * in pieces too small for large requests. Past half of the limit, such a request takes all the rest
 * as one slab.
 */
static uint64_t ordered_step(const sp_pool_t *pool, uint64_t needed)
{
    const sp_allowance_t *allowance = &pool->allowance;
    if (!pool->reserve.why_plain)
        return 0; /* the slab is a last resort, for what is left below a whole page */
    if (allowance->limited && needed > allowance->capacity / FEW_REQUESTS &&
        pool->slabs.bytes + needed > allowance->capacity / 2)
        return allowance->capacity + needed;
    return sp_max(allowance->step, pool->slabs.strandable_bytes / GROWTH_SHARE);
}

/* A large block starts with a slab to itself, as it would in the driver. */
static uint64_t plain_step(const sp_pool_t *pool, uint64_t needed)
{
    uint64_t step = pool->allowance.step;
    return needed <= SP_PLAIN_SMALL && sp_allowance_covers(pool, sp_plain_pages(step)) ? step : 0;
}

/* Programs repeat their sizes, so a step is a whole number of the request. */
static uint64_t step_size(const sp_pool_t *pool, sp_shape_t shape)
{
    uint64_t needed = sp_max(sp_shape_slab_size(shape), SP_GRAIN);
    uint64_t step = shape.plain ? plain_step(pool, needed) : ordered_step(pool, needed);
    return sp_max(step / needed, 1) * needed;
}

/* The driver is asked for the block's own size, to the byte, so that a tool knows where it ends. */
static streampool_status_t pass_through_unlocking(sp_pool_t *pool, sp_shape_t shape,
                                                  sp_slab_t **slab)
{
    uint64_t size = shape.size + (shape.plain ? 0 : shape.alignment - SP_GRAIN);
    return size <= room_within_limit(pool) ? add_unlocking(pool, size, false, slab)
                                           : STREAMPOOL_ERROR_OUT_OF_MEMORY;
}

streampool_status_t sp_grow_unlocking(sp_pool_t *pool, sp_shape_t shape, sp_slab_t **slab)
{
    SP_ASSERT_HELD(&pool->turns.grow, SP_RANK_GROW_TURN);
    if (pool->slabs.pass_through)
        return pass_through_unlocking(pool, shape, slab);
    uint64_t needed = sp_shape_slab_size(shape);
    uint64_t lacking = sp_less(sp_plain_pages(needed), sp_allowance_room(pool));
    streampool_status_t status = lacking <= sp_pages_free_bytes(&pool->pages)
                                     ? sp_shrink_pages_unlocking(pool, lacking, (sp_run_t){0})
                                     : STREAMPOOL_SUCCESS;
    uint64_t room = room_within_limit(pool);
    if (status || needed > room)
        return status ? status : STREAMPOOL_ERROR_OUT_OF_MEMORY;

    uint64_t exact = fit(needed, room);
    uint64_t step = fit(step_size(pool, shape), room);
    status = STREAMPOOL_ERROR_OUT_OF_MEMORY;
    if (step > exact)
        status = add_unlocking(pool, step, false, slab);
    if (status == STREAMPOOL_ERROR_OUT_OF_MEMORY)
        status = add_unlocking(pool, exact, false, slab);
    return status;
}
