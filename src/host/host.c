/* Allocating and freeing pinned blocks. */
#include "host/host.h"

#include "base/error.h"
#include "base/log.h"
#include "base/meta.h"
#include "base/option.h"
#include "driver/sanitizer.h"
#include "host/excess.h"
#include "host/pending.h"
#include "host/state.h"
#include "store/scrutiny.h"

#include <inttypes.h>
#include <search.h>
#include <stdlib.h>
#include <string.h>

#define ALL_FLAGS                                                                                  \
    (CU_MEMHOSTALLOC_PORTABLE | CU_MEMHOSTALLOC_DEVICEMAP | CU_MEMHOSTALLOC_WRITECOMBINED)

/* The lock is held afterwards, even after a failure. */
static streampool_status_t lock(void)
{
    sp_host_lock();
    return sp_host_forget_dead();
}

static streampool_status_t unlock(streampool_status_t status)
{
    sp_host_unlock();
    return status;
}

/* ---- The exit, when compute-sanitizer would take an empty region for a leak ---- */

static atomic_bool exit_has_begun;

static void trim_at_exit(void)
{
    exit_has_begun = true;
    streampool_host_trim();
}

static void listen_for_exit(void)
{
    static atomic_bool listening;
    if (sp_scrutiny() && !atomic_exchange(&listening, true) && sp_sanitizer_is_attached())
        atexit(trim_at_exit);
}

/* ---- Allocating ---- */

static streampool_status_t try_allocate_unlocking(sp_host_arena_t *arena, sp_host_block_t *block)
{
    uint64_t offset = 0;
    sp_region_t *region = sp_layout_place(arena, block->span.size, &offset);
    if (!region)
        return SP_FAIL_HOST_MEMORY();
    region->blocks++;
    region->used = true;
    streampool_status_t status = sp_host_pin_unlocking(region);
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
static streampool_status_t allocate_unlocking(sp_host_arena_t *arena, sp_host_block_t *block)
{
    sp_pending_collect_some_unlocking(arena->pool);
    streampool_status_t status = try_allocate_unlocking(arena, block);
    if (status == STREAMPOOL_ERROR_OUT_OF_MEMORY) {
        sp_pending_await_all_unlocking();
        status = try_allocate_unlocking(arena, block);
    }
    if (status == STREAMPOOL_ERROR_OUT_OF_MEMORY &&
        !(status = sp_host_unpin_empty_unlocking(false)))
        status = try_allocate_unlocking(arena, block);
    return status;
}

streampool_status_t streampool_host_malloc(void **ptr, size_t size, unsigned flags)
{
    if (flags & ~(unsigned)ALL_FLAGS)
        return SP_FAIL(STREAMPOOL_ERROR_INVALID_ARGUMENT, "%#x are not flags of cudaHostAlloc",
                       flags);
    if (!sp_size_is_valid(ptr, size))
        return sp_size_refuse(ptr, size);
    sp_excess_unpin_postponed();
    sp_pool_t *pool = NULL;
    streampool_status_t status = sp_pool_current(&pool);
    sp_host_block_t *block = status ? NULL : sp_meta_alloc(sizeof *block);
    if (!block)
        return status ? status : SP_FAIL_HOST_MEMORY();
    *block = (sp_host_block_t){.span.size = size, .id = sp_block_new_id(), .live = true};
    sp_list_init(&block->in_pending);
    listen_for_exit();

    status = lock();
    sp_host_arena_t *arena = sp_host_arena(pool, flags);
    if (size > sp_host_capacity())
        status = STREAMPOOL_ERROR_OUT_OF_MEMORY; /* at once, disturbing no one */
    else if (!status)
        status = arena ? allocate_unlocking(arena, block) : SP_FAIL_HOST_MEMORY();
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

bool sp_host_can_spare(size_t size)
{
    sp_host_lock();
    uint64_t room = sp_less(sp_host_capacity() - sp_host_capacity() / 8, sp_host.stats.live_bytes);
    sp_host_unlock();
    return size <= room;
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
        *extent = (sp_extent_t){block->span.start, block->span.size, block->id, .tag = 0};
    return unlock(status);
}

/* How a pinned block is freed. */
typedef struct order {
    enum {
        AFTER_STREAM,
        DETACHED,
        AFTER_WAITING,
        AT_ONCE
    } kind;
    CUstream stream;         /* for the first two */
    uint64_t thread;         /* for DETACHED */
    sp_wait_manner_t manner; /* for AFTER_WAITING */
} order_t;

/* Takes a live block out of circulation. The lock is held afterwards, even after a failure. */
static streampool_status_t claim(void *ptr, bool in_callback, sp_host_block_t **block)
{
    streampool_status_t doubt = STREAMPOOL_SUCCESS;
    if (in_callback)
        sp_host_lock();
    else
        doubt = lock();
    streampool_status_t status = find(ptr, block);
    if (status)
        return status;
    if ((*block)->span.start != (uintptr_t)ptr)
        return SP_FAIL(STREAMPOOL_ERROR_INTERIOR_POINTER, "%p is not the start of its block", ptr);
    if (!(*block)->live)
        return SP_FAIL(STREAMPOOL_ERROR_ALREADY_FREED, "%p was freed by another thread", ptr);
    (*block)->live = doubt != STREAMPOOL_SUCCESS;
    return doubt;
}

static streampool_status_t release(void *ptr, order_t order)
{
    if (!ptr)
        return STREAMPOOL_SUCCESS;
    bool in_callback = sp_in_host_callback();
    sp_host_block_t *block = NULL;
    streampool_status_t status = claim(ptr, in_callback, &block);
    if (status)
        return unlock(status);
    sp_pool_t *owner = block->region->arena->pool;
    sp_host_unlock();

    /* A callback can neither wait nor fence, and cannot ask which context a stream is in. */
    bool waits = order.kind == AFTER_WAITING && !in_callback;
    if (order.kind == AT_ONCE)
        status = STREAMPOOL_SUCCESS;
    else if (order.kind == DETACHED)
        sp_pending_detach(block, owner, order.stream, order.thread, in_callback);
    else if (in_callback)
        block->needs_a_wait = true;
    else
        status = waits ? sp_wait_for_all(owner, order.manner)
                       : sp_pending_fence(block, owner, order.stream);

    sp_host_lock();
    if ((block->live = status != STREAMPOOL_SUCCESS))
        return unlock(streampool_last_cuda_error() == CUDA_ERROR_DEINITIALIZED ? 0 : status);
    tdelete(block, &sp_host.live_blocks, sp_span_compare);
    sp_host.stats.live_bytes -= block->span.size;
    if (waits || order.kind == AT_ONCE)
        sp_host_recycle(block);
    else
        sp_pending_add(block);
    if (waits)
        sp_pending_collect_all_unlocking();
    sp_host_unlock();
    if ((sp_scrutiny() == SP_SCRUTINY_PASSTHROUGH || SP_LOAD(exit_has_begun)) && !in_callback)
        streampool_host_trim();
    return status;
}

streampool_status_t streampool_host_free_async(void *ptr, CUstream stream)
{
    return release(ptr, (order_t){.kind = AFTER_STREAM, .stream = sp_or_legacy(stream)});
}

streampool_status_t streampool_host_free_async_ptsz(void *ptr, CUstream stream)
{
    return streampool_host_free_async(ptr, sp_or_per_thread(stream));
}

streampool_status_t streampool_host_free_sync(void *ptr)
{
    return release(ptr, (order_t){.kind = AFTER_WAITING, .manner = SP_WAIT_HARMLESSLY});
}

streampool_status_t sp_host_free_detached(void *ptr, CUstream stream, uint64_t thread)
{
    return release(ptr, (order_t){.kind = DETACHED, .stream = stream, .thread = thread});
}

streampool_status_t sp_host_free_unused(void *ptr)
{
    return release(ptr, (order_t){.kind = AT_ONCE});
}

streampool_status_t sp_host_free_like_driver(void *ptr)
{
    return release(ptr, (order_t){.kind = AFTER_WAITING, .manner = SP_WAIT_LIKE_DRIVER});
}

/* ---- The pool as a whole ---- */

streampool_status_t streampool_host_trim(void)
{
    sp_excess_unpin_postponed();
    streampool_status_t status = lock();
    if (status)
        return unlock(status);
    sp_pending_await_all_unlocking();
    return unlock(sp_host_unpin_empty_unlocking(false));
}

/* Unpinning waits for the device and holds up launches, as cuMemFree does. */
void sp_host_release_idle(void)
{
    sp_host_lock();
    bool has_memory = sp_host.stats.pinned_bytes;
    sp_host_unlock();
    if (!has_memory || !sp_lull_begin(NULL))
        return;
    if (!lock()) {
        sp_pending_collect_all_unlocking();
        sp_host_unpin_empty_unlocking(true);
    }
    sp_host_unlock();
    sp_lull_end();
}

streampool_status_t streampool_host_get_stats(streampool_host_stats_t *stats, size_t size)
{
    if (!stats)
        return SP_FAIL_NULL("stats");
    memset(stats, 0, size);
    sp_host_lock();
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
