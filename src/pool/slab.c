#include "pool/slab.h"

#include "base/error.h"
#include "base/log.h"
#include "base/meta.h"
#include "base/option.h"
#include "pool/block.h"
#include "pool/budget.h"
#include "pool/pool.h"
#include "pool/use.h"
#include "range/map.h"
#include "trace/step.h"

/* The driver maps memory in pages of this size, so a slab may as well fill its last one. */
#define DRIVER_PAGE (2 * SP_MIB)

enum {
    GROWTH_DIVISOR = 8,
    /* Blocks of one size count as reuse only this many times. */
    MOST_REPEATS = 256,
    /* A request is large for a limit if fewer than this many would fit. */
    FEW_REQUESTS = 32,
    /* With room for fewer large requests than this, one slab wastes more than several. */
    FEWEST_IN_THE_REST = 3
};

uint64_t sp_slab_capacity(const sp_pool_t *pool)
{
    uint64_t limit = sp_option_bytes(SP_OPTION_MAX_SIZE, pool->device_bytes);
    return sp_min(limit, sp_min(pool->device_bytes, SP_RANGE_LIMIT - 1)) / SP_GRAIN * SP_GRAIN;
}

bool sp_slab_is_limited(const sp_pool_t *pool)
{
    return sp_slab_capacity(pool) + SP_GRAIN <= pool->device_bytes;
}

static sp_slab_t *find_overlap(sp_pool_t *pool, uint64_t start, uint64_t size)
{
    SP_LIST_EACH (link, &pool->slabs) {
        sp_slab_t *slab = sp_slab_at(link);
        if (start - slab->start < slab->size || slab->start - start < size)
            return slab;
    }
    return NULL;
}

sp_slab_t *sp_slab_around(sp_pool_t *pool, uint64_t address)
{
    return find_overlap(pool, address, 1);
}

uint64_t sp_slab_largest(sp_pool_t *pool)
{
    uint64_t largest = 0;
    SP_LIST_EACH (link, &pool->slabs)
        largest = sp_max(largest, sp_slab_at(link)->size);
    return largest;
}

void sp_slab_mark(sp_pool_t *pool, sp_slab_t *slab, sp_export_t export, bool marked)
{
    pool->stats.exported_bytes -= slab->exports ? slab->size : 0;
    slab->exports = marked ? slab->exports | export : slab->exports & ~export;
    pool->stats.exported_bytes += slab->exports ? slab->size : 0;
}

sp_slab_t *sp_slab_anywhere(uint64_t address, sp_pool_t **pool, uint64_t *start)
{
    for (*pool = sp_map_cell(address) ? sp_pool_newest() : NULL; *pool; *pool = (*pool)->next) {
        sp_pool_lock(*pool);
        sp_slab_t *slab = sp_slab_around(*pool, address);
        *start = slab ? slab->start : 0;
        sp_pool_unlock(*pool);
        /* If its context is gone, the driver may have given the address to someone else since. */
        if (slab && sp_pool_may_be_alive(*pool))
            return slab;
    }
    return NULL;
}

/* ---- Growing ---- */

/* The driver has given us these addresses, so any other pool that had them has lost its context. */
static void retire_previous_owners(sp_pool_t *pool, const sp_slab_t *slab)
{
    for (sp_pool_t *other = sp_pool_newest(); other; other = other->next) {
        if (other == pool)
            continue;
        sp_pool_lock(other);
        bool overlaps = find_overlap(other, slab->start, slab->size) != NULL;
        sp_pool_unlock(other);
        if (overlaps)
            sp_pool_retire(other);
    }
}

static streampool_status_t take_from_driver(sp_pool_t *pool, sp_slab_t *slab)
{
    CUdeviceptr start = 0;
    sp_step_t step = sp_step_begin(SP_OP_TAKE_SLAB);
    CUresult result = sp_cuda.alloc(&start, slab->size);
    sp_step_end(step, result ? 0 : slab->size);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return STREAMPOOL_ERROR_OUT_OF_MEMORY;
    if (result)
        return sp_driver_status(result, "cuMemAlloc");
    if (start % SP_GRAIN || !sp_map_cover(start, start + slab->size)) {
        sp_cuda.free(start);
        return SP_FAIL(STREAMPOOL_ERROR_HOST_MEMORY, "cannot index a slab at %#llx", start);
    }
    if ((result = sp_buffer_id(start, &slab->buffer_id))) {
        sp_cuda.free(start);
        return sp_driver_status(result, "cuPointerGetAttribute");
    }
    slab->start = start;
    retire_previous_owners(pool, slab);
    sp_trace_row(SP_ACTION_TAKE_SLAB, start, slab->size, NULL);
    sp_log(SP_LOG_DEBUG, "took a slab of %s at %#llx", SP_SIZE(slab->size), start);
    return STREAMPOOL_SUCCESS;
}

static streampool_status_t add(sp_pool_t *pool, uint64_t size, bool initial)
{
    sp_slab_t *slab = sp_meta_alloc(sizeof *slab);
    sp_range_t *first = slab ? sp_stock_take(&pool->reserve.stock) : NULL;
    if (!first) {
        sp_meta_free(slab);
        return SP_FAIL_HOST_MEMORY();
    }
    *slab = (sp_slab_t){.size = size, .first = first, .initial = initial};
    sp_pool_unlock(pool);
    streampool_status_t status = take_from_driver(pool, slab);
    sp_pool_lock(pool);
    if (status) {
        sp_stock_put(&pool->reserve.stock, first);
        sp_meta_free(slab);
        return status;
    }
    sp_heap_add_chain(&pool->reserve, first, slab->start, size);
    sp_list_prepend(&pool->slabs, &slab->link);

    streampool_stats_t *stats = &pool->stats;
    stats->slabs_taken++;
    stats->reserved_bytes += size;
    stats->peak_reserved_bytes = sp_max(stats->peak_reserved_bytes, stats->reserved_bytes);
    pool->saw_crumbled = false;
    sp_budget_reset_all(pool);
    return STREAMPOOL_SUCCESS;
}

/* `bytes` in whole pages, or all the room that is left if that is less. */
static uint64_t fit(uint64_t bytes, uint64_t room)
{
    return sp_min(sp_align_up(bytes, DRIVER_PAGE), room);
}

static streampool_status_t add_initial(sp_pool_t *pool, uint64_t span, uint64_t room)
{
    uint64_t wanted = sp_option_bytes(SP_OPTION_INITIAL_SIZE, pool->device_bytes);
    streampool_status_t status = STREAMPOOL_ERROR_OUT_OF_MEMORY;
    if (wanted > 0 && wanted <= pool->device_bytes)
        status = add(pool, fit(sp_max(wanted, span), room), true);
    pool->tried_initial_size = !status || status == STREAMPOOL_ERROR_OUT_OF_MEMORY;
    if (wanted > 0 && status == STREAMPOOL_ERROR_OUT_OF_MEMORY)
        sp_log(SP_LOG_WARN, "initial_size: device %d has no room for %s; growing on demand instead",
               pool->device, SP_SIZE(sp_max(wanted, span)));
    return status;
}

/* Libraries free small scratch blocks for ever, even under a cache that frees nothing else. */
void sp_slab_count_reuse(sp_pool_t *pool, uint64_t size)
{
    if (pool->recycled_bytes / MOST_REPEATS < size)
        pool->recycled_bytes += size;
}

static uint64_t reused_bytes(const sp_pool_t *pool)
{
    return sp_min(pool->stats.reserved_bytes, pool->recycled_bytes);
}

/*
 * No block can cross the end of a slab, so a pool whose memory is being reused grows in proportion
 * to its size. One that only fills up, as under a framework's own cache, would waste such a step.
 * Very many holes show reuse too, although their arena keeps them and so recycles nothing.
 * Programs repeat their sizes, so a step is a whole number of such requests.
 */
static uint64_t step_size(const sp_pool_t *pool, uint64_t span)
{
    uint64_t usual = sp_option_bytes(SP_OPTION_SLAB_SIZE, pool->device_bytes) / span;
    uint64_t base = pool->saw_crumbled ? pool->stats.reserved_bytes : reused_bytes(pool);
    uint64_t earned = (base / GROWTH_DIVISOR + span - 1) / span;
    return sp_max(usual, earned) * span;
}

/*
 * One live block pins a slab, so a limit that is spent step by step ends up in pieces too small for
 * large requests. The user has set that memory aside, and in one piece it goes much further.
 */
static bool wants_the_rest(const sp_pool_t *pool, uint64_t span, uint64_t room)
{
    uint64_t limit = sp_slab_capacity(pool);
    bool is_large = span > limit / FEW_REQUESTS && span <= room / FEWEST_IN_THE_REST;
    return sp_slab_is_limited(pool) && is_large && reused_bytes(pool) &&
           reused_bytes(pool) + span > limit / GROWTH_DIVISOR;
}

streampool_status_t sp_slab_grow(sp_pool_t *pool, uint64_t span)
{
    uint64_t capacity = sp_slab_capacity(pool);
    uint64_t room = capacity - sp_min(capacity, pool->stats.reserved_bytes);
    streampool_status_t status = STREAMPOOL_ERROR_OUT_OF_MEMORY;
    if (!span || span > room)
        return status;

    uint64_t exact = fit(span, room);
    uint64_t step = fit(step_size(pool, span), room);
    if (!pool->tried_initial_size)
        status = add_initial(pool, span, room);
    if (status == STREAMPOOL_ERROR_OUT_OF_MEMORY && room > step && wants_the_rest(pool, span, room))
        status = add(pool, room, false);
    if (status == STREAMPOOL_ERROR_OUT_OF_MEMORY && step > exact)
        status = add(pool, step, false);
    if (status == STREAMPOOL_ERROR_OUT_OF_MEMORY)
        status = add(pool, exact, false);
    return status;
}

/* ---- Shrinking ---- */

/* It is logged first, since the driver may give its addresses to another pool at once. */
static CUresult give_to_driver(const sp_slab_t *slab)
{
    sp_trace_row(SP_ACTION_RETURN_SLAB, slab->start, slab->size, NULL);
    sp_step_t step = sp_step_begin(SP_OP_RETURN_SLAB);
    CUresult result = sp_cuda.free(slab->start);
    sp_step_end(step, result ? 0 : slab->size);
    if (result)
        sp_trace_row(SP_ACTION_TAKE_SLAB, slab->start, slab->size, NULL);
    else
        sp_log(SP_LOG_DEBUG, "returned a slab of %s", SP_SIZE(slab->size));
    return result;
}

static void destroy(sp_pool_t *pool, sp_slab_t *slab)
{
    sp_slab_mark(pool, slab, SP_EXPORTED_TO_PEERS | SP_EXPORTED_BY_PROGRAM, false);
    pool->stats.reserved_bytes -= slab->size;
    pool->recycled_bytes = sp_min(pool->recycled_bytes, pool->stats.reserved_bytes);
    sp_stock_put(&pool->reserve.stock, slab->first);
    sp_meta_free(slab);
}

static bool must_stay(const sp_slab_t *slab, bool last_resort)
{
    return slab->exports & SP_EXPORTED_TO_PEERS || (!last_resort && sp_slab_is_kept(slab));
}

/* Moves the slabs to be returned to a list of the caller's. Their bytes count as pending. */
static void set_aside_idle(sp_pool_t *pool, uint64_t keep, bool last_resort, sp_list_t *idle)
{
    uint64_t staying = pool->stats.reserved_bytes;
    SP_LIST_EACH (link, &pool->slabs) {
        sp_slab_t *slab = sp_slab_at(link);
        if (!sp_slab_is_idle(pool, slab) || staying - slab->size < keep ||
            must_stay(slab, last_resort))
            continue;
        staying -= slab->size;
        sp_heap_remove(&pool->reserve, slab->first);
        pool->stats.pending_bytes += slab->size;
        sp_list_remove(link);
        sp_list_append(idle, link);
    }
}

streampool_status_t sp_slab_return_idle(sp_pool_t *pool, uint64_t keep, bool last_resort)
{
    sp_list_t idle;
    sp_list_init(&idle);
    set_aside_idle(pool, keep, last_resort, &idle);

    CUresult failure = CUDA_SUCCESS;
    SP_LIST_EACH (link, &idle) {
        sp_slab_t *slab = sp_slab_at(link);
        sp_pool_unlock(pool);
        CUresult result = give_to_driver(slab);
        sp_pool_lock(pool);
        sp_list_remove(link);
        pool->stats.pending_bytes -= slab->size;
        if (result) {
            failure = result;
            sp_list_append(&pool->slabs, link);
            sp_heap_insert(&pool->reserve, slab->first);
        } else {
            pool->stats.slabs_returned++;
            destroy(pool, slab);
        }
    }
    return sp_driver_status(failure, "cuMemFree");
}

static void forget_live_blocks(sp_pool_t *pool, const sp_slab_t *slab)
{
    uint64_t end = slab->start + slab->size;
    for (sp_range_t *block;
         end > slab->start && (block = sp_map_find_below(end - 1, slab->start));) {
        end = sp_range_start(block);
        if (atomic_exchange(&block->holder, NULL)) {
            sp_trace_row(SP_ACTION_FREE, end, sp_block_requested_size(block), NULL);
            sp_use_abandon(block);
            sp_heap_insert(&pool->reserve, block);
        }
    }
}

void sp_slab_forget_all(sp_pool_t *pool)
{
    SP_LIST_EACH (link, &pool->slabs) {
        sp_slab_t *slab = sp_slab_at(link);
        sp_list_remove(link);
        forget_live_blocks(pool, slab);
        sp_trace_row(SP_ACTION_RETURN_SLAB, slab->start, slab->size, NULL);
        if (sp_slab_is_idle(pool, slab)) {
            sp_heap_remove(&pool->reserve, slab->first);
            destroy(pool, slab);
        } else {
            sp_meta_free(slab); /* another thread is freeing one of its blocks, and keeps it */
        }
    }
}
