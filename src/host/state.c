#include "host/state.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/meta.h"
#include "base/option.h"

#include <search.h>
#include <unistd.h>

#define FRESH_STATE                                                                                \
    {                                                                                              \
        .lock = PTHREAD_MUTEX_INITIALIZER, .changed = PTHREAD_COND_INITIALIZER,                    \
        .blocks = {&sp_host.blocks, &sp_host.blocks},                                              \
        .pending = {&sp_host.pending, &sp_host.pending},                                           \
        .unfenced = {&sp_host.unfenced, &sp_host.unfenced},                                        \
    }

sp_host_t sp_host = FRESH_STATE;

sp_host_arena_t *sp_host_arena(sp_pool_t *pool, unsigned flags)
{
    sp_host_arena_t *vacant = NULL;
    for (sp_host_arena_t *arena = sp_host.arenas; arena; arena = arena->next) {
        if (arena->pool == pool && arena->flags == flags)
            return arena;
        vacant = arena->pool ? vacant : arena;
    }
    if (!vacant) {
        if (!(vacant = sp_meta_alloc(sizeof *vacant)) || !sp_layout_init(vacant)) {
            sp_meta_free(vacant);
            return NULL;
        }
        sp_list_init(&vacant->regions);
        vacant->next = sp_host.arenas;
        sp_host.arenas = vacant;
    }
    vacant->pool = pool;
    vacant->flags = flags;
    return vacant;
}

void sp_host_recycle(sp_host_block_t *block)
{
    if (!sp_list_is_empty(&block->in_pending))
        sp_host.stats.pending_bytes -= block->span.size;
    sp_list_remove(&block->in_pending);
    sp_list_remove(&block->in_all);
    sp_layout_vacate(block->region, block->span.start - block->region->pinned.start);
    block->region->blocks--;
    sp_meta_free(block);
}

/* ---- Contexts that are gone ---- */

static void mark_unpinned(sp_region_t *region)
{
    tdelete(region, &sp_host.pinned_regions, sp_span_compare);
    sp_host.stats.pinned_bytes -= region->pinned.size;
    region->pinned.start = 0;
}

/* A block that a thread is in the middle of freeing stays that thread's, and keeps the arena. */
static void forget_arena(sp_host_arena_t *arena)
{
    SP_LIST_EACH (link, &sp_host.blocks) {
        sp_host_block_t *block = SP_LIST_ITEM(link, sp_host_block_t, in_all);
        if (block->region->arena != arena || (!block->live && sp_list_is_empty(&block->in_pending)))
            continue;
        if (block->live) {
            tdelete(block, &sp_host.live_blocks, sp_span_compare);
            sp_host.stats.live_bytes -= block->span.size;
        }
        sp_host_recycle(block);
    }
    bool empty = true;
    SP_LIST_EACH (link, &arena->regions) {
        sp_region_t *region = sp_region_at(link);
        if (region->blocks || region->changing)
            empty = false;
        else if (region->pinned.start)
            mark_unpinned(region);
    }
    if (empty)
        arena->pool = NULL;
}

/* A pinned region bears witness for a context that has no slab. */
static CUresult ask_if_gone(sp_host_arena_t *arena, bool *gone)
{
    *gone = sp_pool_is_retired(arena->pool);
    if (*gone || sp_context_is_current(sp_pool_context(arena->pool)->id))
        return CUDA_SUCCESS;
    SP_LIST_EACH (link, &arena->regions) {
        const sp_region_t *region = sp_region_at(link);
        if (region->pinned.start && region->buffer_id && !region->changing)
            return sp_buffer_ask(region->pinned.start, region->buffer_id, gone);
    }
    return CUDA_SUCCESS;
}

streampool_status_t sp_host_forget_dead(void)
{
    CUresult failure = CUDA_SUCCESS;
    for (sp_host_arena_t *arena = sp_host.arenas; arena; arena = arena->next) {
        bool gone = false;
        CUresult result = arena->pool ? ask_if_gone(arena, &gone) : CUDA_SUCCESS;
        failure = result ? result : failure;
        if (gone) {
            sp_pool_retire(arena->pool);
            forget_arena(arena);
        }
    }
    return sp_driver_status(failure, "cuPointerGetAttribute");
}

/* ---- Pinning ---- */

CUresult sp_host_pin_in_driver(size_t size, unsigned flags, void **start,
                               unsigned long long *buffer_id)
{
    sp_scope_t scope = sp_context_relax();
    CUresult result = sp_cuda.host_alloc(start, size, flags);
    if (!result && (result = sp_buffer_id((uintptr_t)*start, buffer_id)))
        sp_cuda.host_free(*start);
    sp_context_leave(scope);
    return result;
}

streampool_status_t sp_host_unpin_in_driver(sp_pool_t *pool, void *start)
{
    sp_entrance_t entrance;
    streampool_status_t status = sp_pool_enter(pool, &entrance);
    if (!status)
        status = sp_driver_status(sp_cuda.host_free(start), "cuMemFreeHost");
    sp_pool_leave(entrance);
    return status;
}

uint64_t sp_host_capacity(void)
{
    static uint64_t host_bytes;
    if (!host_bytes)
        host_bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    return sp_option_bytes(SP_OPTION_PINNED_MAX_SIZE, host_bytes);
}

static void begin_change(sp_region_t *region)
{
    region->changing = true;
    sp_host_unlock();
}

static void end_change(sp_region_t *region)
{
    sp_host_lock();
    region->changing = false;
    pthread_cond_broadcast(&sp_host.changed);
}

streampool_status_t sp_host_pin_unlocking(sp_region_t *region)
{
    while (region->changing)
        pthread_cond_wait(&sp_host.changed, &sp_host.lock);
    if (region->pinned.start)
        return STREAMPOOL_SUCCESS;
    streampool_host_stats_t *stats = &sp_host.stats;
    uint64_t size = region->pinned.size;
    if (stats->pinned_bytes + size > sp_host_capacity())
        return STREAMPOOL_ERROR_OUT_OF_MEMORY;

    stats->pinned_bytes += size;
    unsigned flags = region->arena->flags;
    begin_change(region);
    void *start = NULL;
    unsigned long long buffer_id = 0;
    CUresult result = sp_host_pin_in_driver(size, flags, &start, &buffer_id);
    end_change(region);

    region->pinned.start = result ? 0 : (uintptr_t)start;
    if (!result && !tsearch(region, &sp_host.pinned_regions, sp_span_compare)) {
        sp_cuda.host_free(start);
        result = CUDA_ERROR_OUT_OF_MEMORY;
    }
    if (result) {
        region->pinned.start = 0;
        stats->pinned_bytes -= size;
        return result == CUDA_ERROR_OUT_OF_MEMORY ? STREAMPOOL_ERROR_OUT_OF_MEMORY
                                                  : sp_driver_status(result, "cuMemHostAlloc");
    }
    region->buffer_id = buffer_id;
    stats->pins++;
    stats->peak_pinned_bytes = sp_max(stats->peak_pinned_bytes, stats->pinned_bytes);
    return STREAMPOOL_SUCCESS;
}

/* The region leaves the tree first: once the driver has the addresses, they may be anyone's. */
static streampool_status_t unpin_unlocking(sp_region_t *region)
{
    sp_pool_t *pool = region->arena->pool;
    tdelete(region, &sp_host.pinned_regions, sp_span_compare);
    begin_change(region);
    streampool_status_t status = sp_host_unpin_in_driver(pool, sp_as_pointer(region->pinned.start));
    end_change(region);

    if (status) {
        tsearch(region, &sp_host.pinned_regions, sp_span_compare);
    } else {
        sp_host.stats.pinned_bytes -= region->pinned.size;
        region->pinned.start = 0;
    }
    return status;
}

streampool_status_t sp_host_unpin_empty_unlocking(bool idle_only)
{
    streampool_status_t status = STREAMPOOL_SUCCESS;
    for (sp_host_arena_t *arena = sp_host.arenas; arena; arena = arena->next) {
        SP_LIST_EACH (link, &arena->regions) {
            sp_region_t *region = sp_region_at(link);
            bool in_use = region->blocks || region->changing || (idle_only && region->used);
            if (idle_only)
                region->used = region->blocks > 0;
            if (!status && !in_use && region->pinned.start &&
                !(idle_only && sp_lull_holds_up_a_launch()))
                status = unpin_unlocking(region);
        }
    }
    return idle_only ? STREAMPOOL_SUCCESS : status;
}

static void forget(void)
{
    sp_host = (sp_host_t)FRESH_STATE;
}
SP_IN_FORKED_CHILD(forget)
