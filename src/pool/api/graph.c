#include "pool/api/graph.h"

#include "base/error.h"
#include "pool/api/expose.h"
#include "pool/ledger/keeper.h"
#include "pool/ledger/place.h"
#include "pool/order/defer.h"
#include "pool/order/watch.h"
#include "pool/pool.h"
#include "range/map.h"

/* One call on a capturing stream. The call is a keeper of the capture until end_call(). */
typedef struct call {
    sp_pool_t *pool;
    sp_graph_place_t place;
    sp_capture_t *capture; /* NULL if the stream's work can never be launched */
    sp_lane_t *lane;       /* NULL unless this thread has allocated on the stream */
} call_t;

/* Brings the lane to the stream's place, so that the lane's cache is safe for the next node. */
static streampool_status_t advance(const call_t *call)
{
    bool follows = false;
    streampool_status_t status =
        sp_ancestry_move(&call->lane->ancestry, &call->place, sp_graph_list_parents, &follows);
    if (!follows) {
        sp_pool_lock(call->pool);
        sp_capture_loosen(call->capture, call->lane);
        sp_pool_unlock(call->pool);
    }
    return status;
}

/* Call end_call() even if this fails. */
static streampool_status_t begin_call(call_t *call, sp_pool_t *pool, CUstream stream,
                                      bool allocates)
{
    sp_capture_t *capture = NULL;
    *call = (call_t){.pool = pool};
    streampool_status_t status =
        sp_driver_status(sp_graph_find_place(stream, &call->place), "cuStreamGetCaptureInfo");
    if (status || !call->place.graph || (status = sp_watch_capture(pool, &call->place, &capture)))
        return status;
    sp_pool_lock(pool);
    call->capture = capture;
    if (!(call->lane = sp_capture_find_lane(capture, stream))) {
        sp_suspicion_renew(pool, stream);
        call->lane = allocates ? sp_capture_add_lane(capture, stream) : NULL;
    }
    sp_pool_unlock(pool);
    if (!call->lane)
        return allocates ? SP_FAIL_HOST_MEMORY() : STREAMPOOL_SUCCESS;
    return advance(call);
}

static streampool_status_t end_call(const call_t *call, streampool_status_t status)
{
    if (call->capture) {
        sp_pool_lock(call->pool);
        sp_keeper_drop(call->capture);
        sp_pool_unlock(call->pool);
    }
    return status;
}

/* ---- Allocating ---- */

/* Whether the lane's stream follows every node that the graph has so far. */
static bool follows_whole_graph(const call_t *call)
{
    size_t nodes = 0;
    return sp_cuda.graph_nodes(call->place.graph, NULL, &nodes) == CUDA_SUCCESS &&
           nodes == call->lane->ancestry.count;
}

/* Returns the address of a block that the graph has freed and can reuse here, or 0. */
static uint64_t from_graph(const call_t *call, sp_shape_t shape)
{
    sp_capture_t *capture = call->capture;
    sp_pool_lock(call->pool);
    uint64_t address = sp_capture_issue(capture, call->lane, shape);
    bool more_elsewhere = !address && sp_capture_bytes_elsewhere(capture, call->lane);
    uint64_t frees = capture->frees;
    sp_pool_unlock(call->pool);
    if (!more_elsewhere || !follows_whole_graph(call))
        return address;

    /* A block that another thread has freed meanwhile may follow a node that we did not count. */
    sp_pool_lock(call->pool);
    if (capture->frees == frees) {
        sp_capture_gather(capture, call->lane);
        address = sp_capture_issue(capture, call->lane, shape);
    }
    sp_pool_unlock(call->pool);
    return address;
}

/* Without host memory the block goes back to the graph, whose earlier nodes may have used it. */
static streampool_status_t give_to_graph(const call_t *call, uint64_t address)
{
    sp_range_t *block = sp_map_find(address);
    if (!block)
        return SP_FAIL(STREAMPOOL_ERROR_FOREIGN_POINTER, "the stream's context is gone");
    sp_pool_lock(call->pool);
    sp_use_drop_ended(block); /* the mark of overflow, which would keep the graph from reusing it */
    sp_use_t *use = sp_use_in_graph(block, call->capture);
    if (use) {
        use->owned = true;
        use->lane = call->lane;
    } else {
        sp_claim_t claim = {block, atomic_exchange(&block->origin, NULL)};
        sp_place_in_capture(claim, call->capture, call->lane);
    }
    sp_pool_unlock(call->pool);
    return use ? STREAMPOOL_SUCCESS : SP_FAIL_HOST_MEMORY();
}

/* The graph may be launched on any stream, so new memory for the graph must be safe for all. */
static streampool_status_t allocate(const call_t *call, sp_shape_t shape, void **ptr)
{
    uint64_t address = call->capture ? from_graph(call, sp_expose_widen(call->pool, shape)) : 0;
    if (address && sp_scrutiny())
        sp_expose_reused(address, shape.size);
    streampool_status_t status =
        address ? STREAMPOOL_SUCCESS
                : sp_refill_or_expose(&call->pool->any_stream, shape, &address);
    if (!status && call->capture)
        status = give_to_graph(call, address);
    if (!status)
        *ptr = sp_as_pointer(address);
    return status;
}

streampool_status_t sp_graph_allocate(CUstream stream, sp_shape_t shape, void **ptr)
{
    call_t call;
    sp_pool_t *pool = NULL;
    streampool_status_t status = sp_pool_of_stream(stream, &pool);
    if (status)
        return status;
    status = begin_call(&call, pool, stream, true);
    return end_call(&call, status ? status : allocate(&call, shape, ptr));
}

/* ---- Using and freeing ---- */

streampool_status_t sp_graph_record_use(CUstream stream, sp_pool_t *pool, sp_range_t *block)
{
    call_t call;
    streampool_status_t status = begin_call(&call, pool, stream, false);
    if (status)
        return end_call(&call, status);
    sp_pool_lock(pool);
    /* The stream may have work from before the capture, and can take no fence now. */
    const sp_use_t *owner = sp_use_of_owner(block);
    if (!owner || owner->capture != call.capture)
        status = sp_use_add(block, NULL);
    if (!status && call.capture) {
        sp_use_t *use = sp_use_in_graph(block, call.capture);
        if (use)
            use->lane = NULL;
        else
            status = SP_FAIL_HOST_MEMORY();
    }
    sp_pool_unlock(pool);
    return end_call(&call, status);
}

/*
 * Notes that the graph uses the block. If nothing else does, and the free shows where the block's
 * last use is, the block goes to the lane at once, and *done is set.
 */
static streampool_status_t hold(const call_t *call, sp_claim_t claim, bool after_origin, bool *done)
{
    sp_pool_lock(call->pool);
    const sp_use_t *use = sp_use_in_graph(claim.block, call->capture);
    *done = use && use == claim.block->uses && !use->next && use->lane && call->lane &&
            (!after_origin || use->lane == call->lane);
    if (*done)
        sp_place_in_capture(claim, call->capture, call->lane);
    sp_pool_unlock(call->pool);
    return use ? STREAMPOOL_SUCCESS : SP_FAIL_HOST_MEMORY();
}

/*
 * The stream may have work from before its capture, and can take no fence now. The block will
 * follow its own context, which covers that work unless the stream is another context's.
 */
static streampool_status_t follow_if_foreign(sp_pool_t *pool, CUstream stream)
{
    sp_pool_t *of_stream = NULL;
    streampool_status_t status = sp_pool_of_stream(stream, &of_stream);
    return status || of_stream == pool ? status : sp_follow(pool, NULL, of_stream, NULL);
}

streampool_status_t sp_graph_free(CUstream stream, sp_claim_t claim, bool after_origin)
{
    call_t call;
    bool done = false;
    sp_pool_t *pool = claim.origin->pool;
    streampool_status_t status = follow_if_foreign(pool, stream);
    if (status)
        return status;
    status = begin_call(&call, pool, stream, false);
    if (!status && call.capture)
        status = hold(&call, claim, after_origin, &done);
    return end_call(&call, status || done ? status : sp_defer_block(claim));
}
