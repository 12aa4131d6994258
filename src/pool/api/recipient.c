/* New blocks for transfers to arrive in. A recipient is a stream's origin, held by a reference. */
#include "base/error.h"
#include "pool/api/expose.h"
#include "pool/order/thread.h"
#include "pool/pool.h"
#include "range/map.h"
#include "trace/trace.h"

streampool_status_t sp_recipient_open(CUstream stream, sp_origin_t **recipient)
{
    streampool_status_t status = sp_thread_find_origin(stream, recipient);
    if (!status)
        sp_arena_retain((*recipient)->arena);
    return sp_thread_end_call(status);
}

void sp_recipient_close(sp_origin_t *recipient)
{
    sp_arena_release(recipient->arena);
}

static streampool_status_t from_reserve(sp_pool_t *pool, sp_shape_t shape, uint64_t *address)
{
    sp_pool_lock(pool);
    streampool_status_t status = sp_reserve_issue(pool, shape, false, address);
    sp_pool_unlock(pool);
    return status;
}

streampool_status_t sp_recipient_allocate(sp_origin_t *recipient, size_t size, bool may_wait,
                                          void **ptr)
{
    if (!sp_size_is_valid(ptr, size))
        return sp_size_refuse(ptr, size);
    sp_pool_t *pool = recipient->pool;
    sp_arena_t *arena = recipient->arena;
    sp_shape_t shape = {size, SP_GRAIN, .plain = false};
    uint64_t address = 0;
    int64_t start = sp_trace_start();
    streampool_status_t status = STREAMPOOL_ERROR_OUT_OF_MEMORY;
    if (may_wait)
        status = sp_refill_or_expose(&pool->any_stream, shape, &address);
    else if (!sp_scrutiny())
        status = from_reserve(pool, shape, &address);
    if (status)
        return status;
    sp_range_t *block = sp_map_find(address);
    if (!block)
        return SP_FAIL(STREAMPOOL_ERROR_FOREIGN_POINTER, "the stream's context is gone");
    *ptr = sp_as_pointer(address);
    if (start)
        sp_trace_allocation(start, *ptr, size, arena ? arena->stream.handle : NULL);
    if (arena)
        sp_arena_adopt(arena, block);
    return STREAMPOOL_SUCCESS;
}
