/* The calls about a live block: its extent, and another stream that uses it. */
#include "base/error.h"
#include "pool/api/graph.h"
#include "pool/api/ptsz.h"
#include "pool/context/block.h"
#include "pool/order/fence.h"
#include "pool/order/thread.h"
#include "pool/pool.h"

streampool_status_t streampool_query(const void *ptr, void **base, size_t *size)
{
    sp_range_t *block = NULL;
    streampool_status_t status = sp_block_around(ptr, &block);
    if (!status && base)
        *base = sp_as_pointer(sp_range_start(block));
    if (!status && size)
        *size = sp_block_requested_size(block);
    return status;
}

static streampool_status_t add_use(sp_range_t *block, sp_pool_t *pool, CUstream stream)
{
    sp_origin_t *user = NULL;
    streampool_status_t status = sp_thread_find_origin(stream, &user);
    if (status)
        return status;
    if (user->pool != pool)
        return SP_FAIL(STREAMPOOL_ERROR_INVALID_ARGUMENT,
                       "the stream is not of the block's context");
    sp_pool_lock(pool);
    status = sp_use_add(block, user->arena);
    sp_pool_unlock(pool);
    /* This call names the stream, so it can record the fence that earlier frees are owed. */
    if (!status && user->arena)
        sp_fence_hand_back(user->arena, SP_HAND_BACK_EXCESS);
    return status;
}

streampool_status_t streampool_record_use(void *ptr, CUstream stream)
{
    sp_range_t *block = NULL;
    const sp_origin_t *origin = sp_block_find_origin(ptr, &block);
    if (!origin)
        return ptr ? sp_block_explain(ptr) : STREAMPOOL_SUCCESS;
    stream = sp_or_legacy(stream);
    bool capturing = false;
    streampool_status_t status = sp_thread_ask_capture(stream, &capturing);
    if (status || capturing)
        return status ? status : sp_graph_record_use(stream, origin->pool, block);
    return sp_thread_end_call(add_use(block, origin->pool, stream));
}

streampool_status_t streampool_record_use_ptsz(void *ptr, CUstream stream)
{
    return streampool_record_use(ptr, sp_or_per_thread(stream));
}
