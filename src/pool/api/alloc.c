/* The allocation calls. */
#include "base/error.h"
#include "pool/api/bind.h"
#include "pool/api/expose.h"
#include "pool/api/graph.h"
#include "pool/api/ptsz.h"
#include "pool/context/gate.h"
#include "pool/order/thread.h"
#include "pool/pool.h"
#include "trace/trace.h"

streampool_status_t sp_size_refuse(void **ptr, size_t size)
{
    if (!ptr)
        return SP_FAIL_NULL("ptr");
    if (size)
        return SP_FAIL(STREAMPOOL_ERROR_SIZE_OVERFLOW,
                       "a size of %zu bytes is past the limit of 16 TiB", size);
    *ptr = NULL;
    return STREAMPOOL_SUCCESS;
}

SP_INLINE streampool_status_t from_origin(void **ptr, sp_shape_t shape, sp_origin_t *origin)
{
    uint64_t address = 0;
    if (SP_LIKELY(origin->arena)) {
        sp_arena_lock(origin->arena);
        address = sp_arena_take(origin->arena, shape);
        sp_arena_unlock(origin->arena);
    }
    streampool_status_t status =
        address ? STREAMPOOL_SUCCESS : sp_refill_or_expose(origin, shape, &address);
    if (!status)
        *ptr = sp_as_pointer(address);
    return status;
}

SP_INLINE int64_t begin_trace(void)
{
    return sp_trace_may_be_on() ? sp_trace_start() : 0;
}

SP_INLINE streampool_status_t end_trace(int64_t start, streampool_status_t status, void **ptr,
                                        size_t size, CUstream stream)
{
    if (SP_UNLIKELY(start))
        sp_trace_allocation(start, status ? NULL : *ptr, size, stream);
    return status;
}

/* For a stream that has just been found not to be capturing. */
SP_INLINE streampool_status_t from_stream(void **ptr, sp_shape_t shape, sp_origin_t *origin)
{
    if (sp_gate_has_captures() && origin->arena) {
        sp_pool_lock(origin->pool);
        sp_suspicion_clear(origin->arena);
        sp_pool_unlock(origin->pool);
    }
    return from_origin(ptr, shape, origin);
}

static streampool_status_t by_stream(void **ptr, sp_shape_t shape, CUstream stream)
{
    bool capturing = false;
    streampool_status_t status = sp_thread_ask_capture(stream, &capturing);
    if (status || capturing)
        return status ? status : sp_graph_allocate(stream, shape, ptr);
    sp_origin_t *origin = NULL;
    status = sp_thread_find_origin(stream, &origin);
    return sp_thread_end_call(status ? status : from_stream(ptr, shape, origin));
}

static streampool_status_t for_any_stream(void **ptr, sp_shape_t shape)
{
    sp_pool_t *pool = NULL;
    streampool_status_t status = sp_pool_current(&pool);
    return status ? status : from_origin(ptr, shape, &pool->any_stream);
}

/* Here a stream of NULL means any, and an alignment of PLAIN asks for a plain block. */
#define PLAIN 0
static SP_NOINLINE streampool_status_t on_stream(void **ptr, size_t size, uint64_t alignment,
                                                 CUstream stream)
{
    if (!sp_size_is_valid(ptr, size))
        return sp_size_refuse(ptr, size);
    sp_shape_t shape =
        alignment == PLAIN ? sp_shape_plain(size) : (sp_shape_t){size, alignment, .plain = false};
    int64_t start = begin_trace();
    streampool_status_t status =
        stream ? by_stream(ptr, shape, stream) : for_any_stream(ptr, shape);
    return end_trace(start, status, ptr, size, stream);
}

/* Takes up to two questions to the driver, one about the context and one about captures. */
SP_INLINE bool is_at_home_uncaptured(sp_thread_t *self)
{
    return sp_thread_stays_at_home(self) ||
           (sp_thread_is_at_home(self, self->home->origin.context_id) &&
            (!sp_gate_may_miss_captures() || sp_blocking_streams_run()));
}

/* The fast path: no atomic instruction, and no write to anything but the arena and the block. */
SP_INLINE streampool_status_t on_default_stream(void **ptr, size_t size, bool plain)
{
    sp_thread_t *self = sp_thread_self();
    sp_arena_t *home = self->home;
    if (SP_LIKELY(home && sp_size_is_valid(ptr, size) && !sp_gate_has_captures() &&
                  !sp_trace_may_be_on() && is_at_home_uncaptured(self) &&
                  sp_arena_try_as_owner(home))) {
        uint64_t address = sp_arena_take(
            home, plain ? sp_shape_plain(size) : (sp_shape_t){size, SP_GRAIN, .plain = false});
        sp_arena_unlock_as_owner(home);
        if (SP_LIKELY(address)) {
            *ptr = sp_as_pointer(address);
            return STREAMPOOL_SUCCESS;
        }
    }
    return on_stream(ptr, size, plain ? PLAIN : SP_GRAIN, CU_STREAM_PER_THREAD);
}

streampool_status_t streampool_malloc(void **ptr, size_t size)
{
    return on_default_stream(ptr, size, false);
}

streampool_status_t streampool_malloc_async(void **ptr, size_t size, CUstream stream)
{
    if (stream == CU_STREAM_PER_THREAD)
        return on_default_stream(ptr, size, false);
    return on_stream(ptr, size, SP_GRAIN, sp_or_legacy(stream));
}

streampool_status_t streampool_malloc_async_ptsz(void **ptr, size_t size, CUstream stream)
{
    return streampool_malloc_async(ptr, size, sp_or_per_thread(stream));
}

streampool_status_t streampool_malloc_aligned(void **ptr, size_t size, size_t alignment,
                                              CUstream stream)
{
    if (!alignment || (alignment & (alignment - 1)) || alignment >= SP_RANGE_LIMIT)
        return SP_FAIL(STREAMPOOL_ERROR_INVALID_ARGUMENT,
                       "an alignment of %zu is not a power of two below 16 TiB", alignment);
    if (alignment <= SP_GRAIN)
        return streampool_malloc_async(ptr, size, stream);
    return on_stream(ptr, size, alignment, sp_or_legacy(stream));
}

streampool_status_t streampool_malloc_aligned_ptsz(void **ptr, size_t size, size_t alignment,
                                                   CUstream stream)
{
    return streampool_malloc_aligned(ptr, size, alignment, sp_or_per_thread(stream));
}

streampool_status_t streampool_malloc_bound(void **ptr, size_t size, streampool_binding_t *binding)
{
    if (!binding)
        return SP_FAIL_NULL("binding");
    sp_arena_t *arena = sp_bound_arena(binding);
    if (!sp_size_is_valid(ptr, size))
        return sp_size_refuse(ptr, size);
    sp_shape_t shape = {size, SP_GRAIN, .plain = false};
    CUstream stream = arena->stream.handle;
    int64_t start = begin_trace();
    bool capturing = false;
    streampool_status_t status = sp_gate_ask_capture(stream, &capturing);
    if (!status)
        status = capturing ? sp_graph_allocate(stream, shape, ptr)
                           : from_stream(ptr, shape, &arena->origin);
    return end_trace(start, status, ptr, size, stream);
}

streampool_status_t sp_tagged_allocate(void **ptr, size_t size, sp_origin_t *origin,
                                       CUstream stream, unsigned tag)
{
    if (!sp_size_is_valid(ptr, size))
        return sp_size_refuse(ptr, size);
    sp_arena_t *home = sp_this_thread.home;
    sp_shape_t shape = {size, SP_GRAIN, .independent = true};
    int64_t start = begin_trace();
    uint64_t address = 0;
    if (home && origin == &home->origin && sp_arena_try_as_owner(home)) {
        address = sp_arena_take(home, shape);
        sp_arena_unlock_as_owner(home);
        *ptr = sp_as_pointer(address);
    }
    streampool_status_t status = address ? STREAMPOOL_SUCCESS : from_origin(ptr, shape, origin);
    sp_range_t *block = status ? NULL : sp_map_find((uintptr_t)*ptr);
    if (block)
        SP_STORE(block->label, sp_label_with_tag(SP_LOAD(block->label), tag));
    return end_trace(start, sp_thread_end_call(status), ptr, size, stream);
}

streampool_status_t streampool_malloc_sync(void **ptr, size_t size)
{
    return on_stream(ptr, size, PLAIN, NULL);
}

/* An arena cannot tell pages from plain memory, so once there are pages this goes past it. */
streampool_status_t sp_allocate_plain_in_order(void **ptr, size_t size)
{
    return SP_LIKELY(!SP_LOAD(sp_pages_were_ever_mapped)) ? on_default_stream(ptr, size, true)
                                                          : streampool_malloc_sync(ptr, size);
}
