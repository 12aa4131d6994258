/* Allocating and freeing pinned blocks. */
#include "host/host.h"

#include "base/error.h"
#include "base/log.h"
#include "base/meta.h"
#include "base/option.h"
#include "host/state.h"
#include "pool/entry.h"
#include "pool/follow.h"
#include "pool/gate.h"
#include "pool/pool.h"
#include "pool/wait.h"

#include <inttypes.h>
#include <search.h>
#include <string.h>

#define ALL_FLAGS                                                                                  \
    (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED)

/* It takes the lock even if it fails. */
static streampool_status_t lock(void)
{
    pthread_mutex_lock(&sp_host.lock);
    return sp_host_forget_dead();
}

static streampool_status_t unlock(streampool_status_t status)
{
    pthread_mutex_unlock(&sp_host.lock);
    return status;
}

/* ---- Blocks whose free is still queued ---- */

typedef enum patience {
    WAIT_FOR_NONE,
    WAIT_FOR_UNFENCED, /* those freed during a capture, when the device has just been seen idle */
    WAIT_FOR_ALL
} patience_t;

static void make_pending(sp_host_block_t *block)
{
    sp_list_append(&sp_host.pending, &block->in_pending);
    sp_host.stats.pending_bytes += block->span.size;
}

/* Whether the work before the block's free has finished. Call it with the lock dropped. */
static bool has_finished(const sp_host_block_t *block, sp_pool_t *owner, patience_t patience)
{
    if (!block->event)
        return patience != WAIT_FOR_NONE && sp_wait_for_all(owner) == CUDA_SUCCESS;
    CUresult result = sp_pool_ask(owner);
    if (result)
        return result == SP_GONE;
    sp_scope_t scope = sp_context_relax();
    bool finished = (patience == WAIT_FOR_ALL ? sp_cuda.event_sync
                                              : sp_cuda.event_query)(block->event) == CUDA_SUCCESS;
    if (finished)
        sp_cuda.event_destroy(block->event);
    sp_context_leave(scope);
    return finished;
}

/* Looks at up to `count` pending blocks, in rotation. */
static void collect(size_t count, patience_t patience)
{
    for (; count > 0 && !sp_list_is_empty(&sp_host.pending); count--) {
        sp_host_block_t *block = SP_LIST_ITEM(sp_host.pending.next, sp_host_block_t, in_pending);
        sp_pool_t *owner = block->region->arena->pool;
        sp_list_remove(&block->in_pending);
        sp_host.stats.pending_bytes -= block->span.size;
        pthread_mutex_unlock(&sp_host.lock);
        bool finished = has_finished(block, owner, patience);
        pthread_mutex_lock(&sp_host.lock);
        if (finished)
            sp_host_recycle(block);
        else
            make_pending(block);
    }
}

static void collect_all(patience_t patience)
{
    size_t count = 0;
    SP_LIST_EACH (link, &sp_host.pending)
        count++;
    collect(count, patience);
}

/* ---- Allocating ---- */

static streampool_status_t try_allocate(sp_host_arena_t *arena, sp_host_block_t *block)
{
    uint64_t offset = 0;
    sp_region_t *region = sp_layout_place(arena, block->span.size, &offset);
    if (!region)
        return SP_FAIL_HOST_MEMORY();
    region->blocks++;
    region->used = true;
    streampool_status_t status = sp_host_pin(region);
    block->region = region;
    block->span.start = region->pinned.start + offset;
    if (!status && !tsearch(block, &sp_host.live_blocks, sp_span_compare))
        status = SP_FAIL_HOST_MEMORY();
    if (status) {
        sp_layout_vacate(region, offset);
        region->blocks--;
    }
    return status;
}

/* At the cap, first waits for pending blocks and then unpins what is empty. */
static streampool_status_t allocate(sp_host_arena_t *arena, sp_host_block_t *block)
{
    collect(2, WAIT_FOR_NONE); /* more than one, to outpace the frees */
    streampool_status_t status = try_allocate(arena, block);
    if (status == STREAMPOOL_ERROR_OUT_OF_MEMORY) {
        collect_all(WAIT_FOR_ALL);
        status = try_allocate(arena, block);
    }
    if (status == STREAMPOOL_ERROR_OUT_OF_MEMORY && !(status = sp_host_unpin_empty(false)))
        status = try_allocate(arena, block);
    return status;
}

streampool_status_t streampool_host_malloc(void **ptr, size_t size, unsigned flags)
{
    if (flags & ~(unsigned)ALL_FLAGS)
        return SP_FAIL(STREAMPOOL_ERROR_INVALID_ARGUMENT, "%#x are not flags of cudaHostAlloc",
                       flags);
    if (!sp_request_is_valid(ptr, size))
        return sp_request_refuse(ptr, size);
    sp_pool_t *pool = NULL;
    streampool_status_t status = sp_pool_current(&pool);
    sp_host_block_t *block = status ? NULL : sp_meta_alloc(sizeof *block);
    if (!block)
        return status ? status : SP_FAIL_HOST_MEMORY();
    *block = (sp_host_block_t){.span.size = size, .id = sp_block_new_id(), .live = true};
    sp_list_init(&block->in_pending);

    status = lock();
    sp_host_arena_t *arena = sp_host_arena(pool, flags);
    if (size > sp_host_capacity())
        status = STREAMPOOL_ERROR_OUT_OF_MEMORY; /* at once, disturbing no one */
    else if (!status)
        status = arena ? allocate(arena, block) : SP_FAIL_HOST_MEMORY();
    if (status == STREAMPOOL_ERROR_OUT_OF_MEMORY)
        sp_error_set(0, "no room to pin %s: %s are live, and pinned_max_size is %s", SP_SIZE(size),
                     SP_SIZE(sp_host.stats.live_bytes), SP_SIZE(sp_host_capacity()));
    if (status) {
        sp_meta_free(block);
        return unlock(status);
    }
    sp_list_append(&sp_host.blocks, &block->in_all);
    sp_host.stats.live_bytes += size;
    sp_host.stats.allocations++;
    *ptr = sp_as_pointer(block->span.start);
    return unlock(status);
}

/* ---- Freeing ---- */

static streampool_status_t find(const void *ptr, sp_host_block_t **block)
{
    if ((*block = sp_span_find(&sp_host.live_blocks, (uintptr_t)ptr)))
        return STREAMPOOL_SUCCESS;
    if (sp_span_find(&sp_host.pinned_regions, (uintptr_t)ptr))
        return SP_FAIL(STREAMPOOL_ERROR_ALREADY_FREED, "%p is in memory that is already free", ptr);
    return SP_FAIL(STREAMPOOL_ERROR_FOREIGN_POINTER, "%p is not in the pinned pool's memory", ptr);
}

streampool_status_t sp_host_describe(const void *ptr, sp_extent_t *extent)
{
    sp_host_block_t *block = NULL;
    lock();
    streampool_status_t status = find(ptr, &block);
    if (!status)
        *extent = (sp_extent_t){block->span.start, block->span.size, block->id};
    return unlock(status);
}

/* In place of a stream: all the work in the block's context. */
static char whole_context;
#define WHOLE_CONTEXT ((CUstream)&whole_context)

static streampool_status_t record(sp_host_block_t *block, sp_pool_t *pool, CUstream stream)
{
    sp_scope_t scope;
    CUevent event = NULL;
    CUresult result = sp_pool_enter(pool, &scope);
    if (!result && !(result = sp_cuda.event_create(&event, pool->event_flags)) &&
        (result = stream == WHOLE_CONTEXT ? sp_gate_record(&pool->context, event)
                                          : sp_cuda.event_record(event, stream)))
        sp_cuda.event_destroy(event);
    sp_context_leave(scope);
    block->event = result ? NULL : event;
    return sp_driver_status(result, "cuEventRecord");
}

/* An event in the foreign context could die unseen, so a stream in the owner's stands between. */
static streampool_status_t relay(sp_host_block_t *block, sp_pool_t *owner, sp_pool_t *foreign,
                                 CUstream stream)
{
    sp_scope_t scope;
    CUstream between = NULL;
    CUresult result = sp_pool_enter(owner, &scope);
    if (!result)
        result = sp_cuda.stream_create(&between, CU_STREAM_NON_BLOCKING);
    streampool_status_t status = sp_driver_status(result, "cuStreamCreate");
    if (!status && !(status = sp_follow(owner, between, foreign, stream)))
        status = record(block, owner, between);
    if (!result)
        sp_cuda.stream_destroy(between);
    sp_context_leave(scope);
    return status;
}

static streampool_status_t fence(sp_host_block_t *block, sp_pool_t *owner, CUstream stream)
{
    if (stream == WHOLE_CONTEXT) {
        record(block, owner, stream); /* with no event, it waits until the device is waited for */
        return STREAMPOOL_SUCCESS;
    }
    sp_pool_t *pool = NULL;
    streampool_status_t status =
        sp_stream_refuse_capture(stream, "pinned memory cannot be freed in a graph");
    if (status || (status = sp_pool_of_stream(stream, &pool)))
        return status;
    return pool == owner ? record(block, owner, stream) : relay(block, owner, pool, stream);
}

/* Frees after the stream, or after waiting for the device if that is NULL. */
static streampool_status_t release(void *ptr, CUstream stream, bool like_driver)
{
    sp_host_block_t *block = NULL;
    streampool_status_t doubt = lock();
    streampool_status_t status = find(ptr, &block);
    if (!status && block->span.start != (uintptr_t)ptr)
        status =
            SP_FAIL(STREAMPOOL_ERROR_INTERIOR_POINTER, "%p is not the start of its block", ptr);
    if (!status && !block->live)
        status = SP_FAIL(STREAMPOOL_ERROR_ALREADY_FREED, "%p was freed by another thread", ptr);
    if (status || doubt)
        return unlock(status ? status : doubt);
    block->live = false;
    sp_pool_t *owner = block->region->arena->pool;
    pthread_mutex_unlock(&sp_host.lock);

    CUresult waited = stream ? SP_GATE_CLOSED : sp_wait_for_all(owner);
    if (stream)
        status = fence(block, owner, stream);
    else if (waited != SP_GATE_CLOSED)
        status = sp_driver_status(waited, "waiting for the device");
    else if (like_driver)
        status = sp_driver_status(sp_wait_like_driver(owner), "waiting for the device");

    pthread_mutex_lock(&sp_host.lock);
    if ((block->live = status != STREAMPOOL_SUCCESS))
        return unlock(streampool_last_cuda_error() == CUDA_ERROR_DEINITIALIZED ? 0 : status);
    tdelete(block, &sp_host.live_blocks, sp_span_compare);
    sp_host.stats.live_bytes -= block->span.size;
    if (waited) {
        make_pending(block);
    } else {
        sp_host_recycle(block);
        collect_all(WAIT_FOR_UNFENCED);
    }
    return unlock(status);
}

streampool_status_t streampool_host_free_async(void *ptr, CUstream stream)
{
    return ptr ? release(ptr, sp_or_legacy(stream), false) : STREAMPOOL_SUCCESS;
}

streampool_status_t streampool_host_free_async_ptsz(void *ptr, CUstream stream)
{
    return streampool_host_free_async(ptr, sp_or_per_thread(stream));
}

streampool_status_t streampool_host_free_sync(void *ptr)
{
    return ptr ? release(ptr, NULL, false) : STREAMPOOL_SUCCESS;
}

streampool_status_t sp_host_free_deferred(void *ptr)
{
    return ptr ? release(ptr, WHOLE_CONTEXT, false) : STREAMPOOL_SUCCESS;
}

streampool_status_t sp_host_free_like_driver(void *ptr)
{
    return ptr ? release(ptr, NULL, true) : STREAMPOOL_SUCCESS;
}

/* ---- The pool as a whole ---- */

streampool_status_t streampool_host_trim(void)
{
    streampool_status_t status = lock();
    if (status)
        return unlock(status);
    collect_all(WAIT_FOR_ALL);
    return unlock(sp_host_unpin_empty(false));
}

void sp_host_release_idle(void)
{
    if (sp_gate_is_closed())
        return;
    lock();
    bool pending = !sp_list_is_empty(&sp_host.pending);
    pthread_mutex_unlock(&sp_host.lock);
    bool idle = pending && sp_wait_would_be_short(NULL);
    if (!lock()) {
        collect_all(idle ? WAIT_FOR_UNFENCED : WAIT_FOR_NONE);
        sp_host_unpin_empty(true);
    }
    pthread_mutex_unlock(&sp_host.lock);
}

streampool_status_t streampool_host_get_stats(streampool_host_stats_t *stats, size_t size)
{
    if (!stats)
        return SP_FAIL_NULL("stats");
    memset(stats, 0, size);
    pthread_mutex_lock(&sp_host.lock);
    memcpy(stats, &sp_host.stats, sp_min(size, sizeof *stats));
    return unlock(STREAMPOOL_SUCCESS);
}

__attribute__((destructor)) static void print_summary(void)
{
    streampool_host_stats_t stats = {0};
    streampool_host_get_stats(&stats, sizeof stats);
    if (stats.allocations && sp_option_is_on(SP_OPTION_STATS))
        sp_print("pinned host memory\n  allocations   %" PRIu64 ", which pinned %" PRIu64
                 " times\n  peak          %s pinned",
                 stats.allocations, stats.pins, SP_SIZE(stats.peak_pinned_bytes));
}
