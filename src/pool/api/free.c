/*
 * The one way to free. The calls differ only in the work that the block's next owner must follow,
 * which an sp_after_t describes. docs/architecture.md has the table of them.
 */
#include "base/error.h"
#include "pool/api/bind.h"
#include "pool/api/expose.h"
#include "pool/api/graph.h"
#include "pool/api/ptsz.h"
#include "pool/context/block.h"
#include "pool/context/gate.h"
#include "pool/growth/surplus.h"
#include "pool/ledger/place.h"
#include "pool/order/defer.h"
#include "pool/order/thread.h"
#include "pool/pool.h"
#include "trace/trace.h"

/* Where the freeing thread stands, in relation to the block. */
typedef enum caller {
    IN_BLOCKS_CONTEXT,
    IN_NO_CONTEXT, /* and gets none just to free, since that would start device 0 */
    IN_OTHER_CONTEXT,
    IN_HOST_CALLBACK
} caller_t;

static streampool_status_t locate_caller(const sp_origin_t *origin, caller_t *caller)
{
    unsigned long long id = 0;
    CUresult result = sp_cuda.context_id(NULL, &id);
    if (SP_LIKELY(!result))
        *caller = id == origin->context_id ? IN_BLOCKS_CONTEXT : IN_OTHER_CONTEXT;
    else if (result == CUDA_ERROR_NOT_PERMITTED)
        *caller = IN_HOST_CALLBACK;
    else if (sp_context_is_missing(result))
        *caller = IN_NO_CONTEXT;
    else
        return sp_driver_status(result, "cuCtxGetId");
    return STREAMPOOL_SUCCESS;
}

/* ---- After a stream ---- */

/* Records no fence, so the caller need not be able to name the arena's stream. */
static streampool_status_t into_arena_unfenced(sp_claim_t claim, sp_arena_t *arena)
{
    sp_pool_lock(arena->pool);
    streampool_status_t status = sp_place_in_arena(claim, arena);
    sp_pool_unlock(arena->pool);
    return status;
}

/* For a caller who names the stream. The arena is of the block's pool. */
SP_INLINE streampool_status_t into_arena(sp_claim_t claim, sp_arena_t *arena)
{
    streampool_status_t status = STREAMPOOL_SUCCESS;
    bool wants_fence = true;
    if (SP_UNLIKELY(claim.block->uses || !claim.origin->arena)) {
        status = into_arena_unfenced(claim, arena);
    } else {
        sp_arena_lock(arena);
        wants_fence = sp_arena_put(arena, claim);
        sp_arena_unlock(arena);
    }
    if (SP_UNLIKELY(wants_fence))
        sp_surplus_hand_back(arena);
    return status;
}

/*
 * Frees on this thread's default stream in the block's context, which is not the current one. That
 * stream first waits for `leader`, the origin of a stream in another context, if there is one.
 */
static SP_NOINLINE streampool_status_t from_outside(sp_claim_t claim, const sp_origin_t *leader)
{
    sp_pool_t *pool = claim.origin->pool;
    sp_entrance_t entrance;
    sp_arena_t *arena = NULL;
    bool capturing = false;
    streampool_status_t status = sp_pool_enter(pool, &entrance);
    if (!status)
        status = sp_gate_ask_capture(CU_STREAM_PER_THREAD, &capturing);
    if (!status && leader)
        status = sp_follow(pool, capturing ? NULL : CU_STREAM_PER_THREAD, leader->pool,
                           leader->arena ? leader->arena->stream.handle : NULL);
    if (!status && capturing)
        status = leader ? sp_defer_block(claim) : sp_graph_free(CU_STREAM_PER_THREAD, claim, true);
    else if (!status && !(status = sp_thread_default_arena(pool, &arena)))
        status = into_arena(claim, arena);
    sp_pool_leave(entrance);
    return status;
}

/* For a caller who is in the block's context, or in none. */
static streampool_status_t after_default_stream(sp_claim_t claim, CUstream stream, caller_t caller)
{
    sp_pool_t *pool = claim.origin->pool;
    if (stream == CU_STREAM_LEGACY)
        return into_arena(claim, pool->arenas.legacy);
    if (caller == IN_NO_CONTEXT)
        return from_outside(claim, NULL);
    sp_arena_t *arena = NULL;
    streampool_status_t status = sp_thread_default_arena(pool, &arena);
    return status ? status : into_arena(claim, arena);
}

/* The stream is not capturing. */
SP_INLINE streampool_status_t after_stream(sp_claim_t claim, sp_after_t after, caller_t caller)
{
    sp_origin_t *here = after.binding ? &sp_bound_arena(after.binding)->origin : NULL;
    if (!here && !sp_stream_is_explicit(after.stream) && caller != IN_OTHER_CONTEXT)
        return after_default_stream(claim, after.stream, caller);
    streampool_status_t status =
        here ? STREAMPOOL_SUCCESS : sp_thread_find_origin(after.stream, &here);
    if (status)
        return sp_in_host_callback() ? sp_defer_block(claim) : status;
    if (SP_UNLIKELY(here->pool != claim.origin->pool))
        return from_outside(claim, here);
    return SP_LIKELY(here->arena) ? into_arena(claim, here->arena) : sp_defer_block(claim);
}

/* ---- After the whole context ---- */

static streampool_status_t after_context(sp_claim_t claim, sp_after_t after, caller_t caller)
{
    /* Where deferred frees can never be fenced, each batch of them would cost a wait anyway. */
    bool defers = after.context == SP_CONTEXT_DEFER && sp_wait_can_be_a_fence(claim.origin->pool);
    if (defers || caller == IN_HOST_CALLBACK)
        return sp_defer_block(claim);
    if (after.context == SP_CONTEXT_DEFER && after.stream && !after.origin)
        return after_stream(claim, after, caller);
    return sp_defer_wait_and_free(claim, after.context == SP_CONTEXT_WAIT_LIKE_DRIVER
                                             ? SP_WAIT_LIKE_DRIVER
                                             : SP_WAIT_HARMLESSLY);
}

/* ---- After the allocating stream ---- */

/* Lets running announcements hold the block. Sets whether a capture allocated the block. */
static streampool_status_t consult_captures(sp_claim_t claim, bool *captured)
{
    sp_pool_t *pool = claim.origin->pool;
    if (!claim.block->uses && !sp_gate_has_captures())
        return STREAMPOOL_SUCCESS;
    sp_pool_lock(pool);
    *captured = sp_use_of_owner(claim.block) != NULL;
    streampool_status_t status = sp_suspicion_hold(claim);
    sp_pool_unlock(pool);
    return status;
}

/* The stream is not capturing. */
static bool default_stream_is_idle(void)
{
    if (sp_this_thread.life != SP_LIFE_RUNNING)
        return false;
    sp_scope_t scope = sp_context_relax();
    bool idle = sp_cuda.stream_query(CU_STREAM_PER_THREAD) == CUDA_SUCCESS;
    sp_context_leave(scope);
    return idle;
}

/*
 * After the origin's stream and this thread's default stream, which is another stream. Usually the
 * origin's stream becomes a use of the block, and the block is freed on this thread's stream.
 *
 * If this thread's stream is idle, the block can go straight to its origin's arena, with one catch.
 * The block may have been used on the legacy stream. CUDA orders a per-thread stream's later work
 * after that use, but not a non-blocking stream's. So the origin must be a per-thread stream too.
 */
static streampool_status_t after_both(sp_claim_t claim, sp_after_t after, caller_t caller)
{
    sp_arena_t *arena = claim.origin->arena;
    sp_pool_t *pool = arena->pool;
    if (arena == pool->arenas.legacy && caller == IN_BLOCKS_CONTEXT)
        return into_arena(claim, arena); /* that stream follows every default stream */

    bool idle = caller == IN_BLOCKS_CONTEXT && default_stream_is_idle();
    sp_pool_lock(pool);
    bool straight =
        idle && arena->stream.kind == STREAMPOOL_ARENA_THREAD && arena->life == SP_LIFE_RUNNING;
    streampool_status_t status =
        straight ? sp_place_in_arena(claim, arena) : sp_use_add(claim.block, arena);
    sp_pool_unlock(pool);
    return status || straight ? status : after_stream(claim, after, caller);
}

static streampool_status_t after_origin(sp_claim_t claim, sp_after_t after, caller_t caller,
                                        bool captured)
{
    sp_arena_t *arena = claim.origin->arena;
    if (captured)
        return sp_defer_block(claim);
    if (!arena) {
        after.context = after.stream ? SP_CONTEXT_DEFER : SP_CONTEXT_WAIT;
        return after_context(claim, after, caller);
    }
    if (caller == IN_HOST_CALLBACK) /* the callback's thread has no stream of its own to follow */
        return into_arena_unfenced(claim, arena);
    if (after.stream)
        return after_both(claim, after, caller);
    /* The legacy stream is the one stream that every thread can name. */
    return arena == arena->pool->arenas.legacy ? into_arena(claim, arena)
                                               : into_arena_unfenced(claim, arena);
}

/* ---- The one way ---- */

SP_INLINE bool is_home(const sp_origin_t *origin)
{
    return sp_this_thread.home && origin == &sp_this_thread.home->origin;
}

SP_INLINE streampool_status_t release(sp_claim_t claim, sp_after_t after)
{
    /* An explicit stream has its own context, so only a refusal will reveal a host callback. */
    bool needs_no_context =
        after.binding || (sp_stream_is_explicit(after.stream) && !after.origin && !after.context);
    caller_t caller = IN_BLOCKS_CONTEXT;
    streampool_status_t status =
        needs_no_context ? STREAMPOOL_SUCCESS : locate_caller(claim.origin, &caller);
    if (status)
        return status;

    /* A thread can name its own default stream, so such an origin is a stream like any other. */
    if (after.origin && is_home(claim.origin) && caller != IN_HOST_CALLBACK)
        after = (sp_after_t){.stream = CU_STREAM_PER_THREAD};
    bool captured = false;
    if (after.origin && (status = consult_captures(claim, &captured)))
        return status;

    bool capturing = false;
    if (after.stream && caller != IN_HOST_CALLBACK &&
        (status = sp_thread_ask_capture(after.stream, &capturing)))
        return sp_in_host_callback() ? sp_defer_block(claim) : status;
    if (SP_UNLIKELY(capturing))
        return after.context ? SP_FAIL(STREAMPOOL_ERROR_CAPTURE,
                                       "a graph can free only what a graph allocated")
                             : sp_graph_free(after.stream, claim, after.origin);

    if (after.origin)
        return after_origin(claim, after, caller, captured);
    if (after.context || caller == IN_HOST_CALLBACK)
        return after_context(claim, after, caller);
    return after_stream(claim, after, caller);
}

/* Decides what a failed free means for its block. */
static SP_NOINLINE streampool_status_t recover(sp_claim_t claim, streampool_status_t status)
{
    if (sp_pool_is_retired(claim.origin->pool))
        return SP_FAIL(STREAMPOOL_ERROR_FOREIGN_POINTER, "the block's context is gone");
    if (streampool_last_cuda_error() == CUDA_ERROR_DEINITIALIZED)
        return STREAMPOOL_SUCCESS; /* the process is exiting, and the memory went with the driver */
    sp_block_restore(claim);
    return status;
}

SP_INLINE streampool_status_t release_or_recover(sp_claim_t claim, sp_after_t after)
{
    streampool_status_t status = release(claim, after);
    return SP_LIKELY(!status) ? status : recover(claim, status);
}

/* An arena passes to another stream once its own stream is gone, so this takes the lock. */
static CUstream stream_of(const sp_origin_t *origin)
{
    sp_pool_lock(origin->pool);
    CUstream stream = origin->arena ? origin->arena->stream.handle : NULL;
    sp_pool_unlock(origin->pool);
    return stream;
}

/* The row comes first, since another thread may have the address as soon as the block is free. */
static SP_NOINLINE streampool_status_t release_traced(sp_claim_t claim, sp_after_t after)
{
    uint64_t address = sp_range_start(claim.block);
    uint64_t size = sp_block_requested_size(claim.block);
    CUstream stream = after.stream && !after.origin ? after.stream : stream_of(claim.origin);
    sp_trace_row(SP_ACTION_FREE, address, size, stream);
    int64_t start = sp_trace_clock();
    streampool_status_t status = release_or_recover(claim, after);
    if (!status)
        sp_trace_finish(SP_OP_FREE, start, size);
    else if (!sp_pool_is_retired(claim.origin->pool))
        sp_trace_row(SP_ACTION_ALLOCATE, address, size, stream); /* the block is live again */
    return status;
}

SP_INLINE streampool_status_t claim_and_release(void *ptr, sp_after_t after)
{
    sp_claim_t claim;
    streampool_status_t status = ptr ? sp_block_claim(ptr, &claim) : STREAMPOOL_SUCCESS;
    if (!ptr || status)
        return status;
    if (SP_UNLIKELY(sp_scrutiny()))
        return sp_thread_end_call(sp_expose_free(claim, after, release_traced));
    return sp_thread_end_call(sp_trace_may_be_on() ? release_traced(claim, after)
                                                   : release_or_recover(claim, after));
}

SP_NOINLINE streampool_status_t sp_free(void *ptr, sp_after_t after)
{
    return claim_and_release(ptr, after);
}

/* ---- The fast path ---- */

/*
 * No driver call. A thread's own block takes no atomic instruction either, so a second free of the
 * block from another thread at the very same moment could go unnoticed. sp_pool_retire() claims
 * blocks too, and first shuts this path. A block from a capture has a use, and takes the slow path.
 */
SP_INLINE bool into_home(sp_range_t *block, sp_arena_t *home)
{
    sp_claim_t claim = {block, SP_LOAD(block->origin)};
    bool own = claim.origin == &home->origin;
    if (SP_UNLIKELY(!own &&
                    (!claim.origin || claim.origin->pool != home->pool || !claim.origin->arena)) ||
        SP_UNLIKELY(block->uses || !sp_arena_try_as_owner(home)))
        return false;
    bool claimed = true;
    if (SP_LIKELY(own))
        SP_STORE(block->origin, NULL);
    else
        claimed = atomic_exchange(&block->origin, NULL) != NULL;
    bool wants_fence = claimed && sp_arena_put(home, claim);
    sp_arena_unlock_as_owner(home);
    if (SP_UNLIKELY(wants_fence))
        sp_surplus_hand_back(home);
    return claimed;
}

static SP_NOINLINE streampool_status_t on_stream(void *ptr, CUstream stream)
{
    return sp_free(ptr, (sp_after_t){.stream = stream});
}

SP_INLINE streampool_status_t on_default_stream(void *ptr, bool always_ask_context)
{
    sp_thread_t *self = sp_thread_self();
    sp_arena_t *home = self->home;
    if (home && (always_ask_context || SP_UNLIKELY(self->has_several_contexts)) &&
        !sp_thread_is_at_home(self, home->origin.context_id))
        home = NULL;
    sp_range_t *block = sp_map_find((uintptr_t)ptr);
    if (SP_LIKELY(block && home && !self->was_capturing && !sp_gate_has_captures() &&
                  !sp_trace_may_be_on() && into_home(block, home)))
        return STREAMPOOL_SUCCESS;
    return on_stream(ptr, CU_STREAM_PER_THREAD);
}

/* ---- The public calls ---- */

streampool_status_t streampool_free(void *ptr)
{
    return on_default_stream(ptr, false);
}

/* Here, as in CUDA, a default stream is that of the current context. */
streampool_status_t streampool_free_async(void *ptr, CUstream stream)
{
    if (stream == CU_STREAM_PER_THREAD)
        return on_default_stream(ptr, true);
    return claim_and_release(ptr, (sp_after_t){.stream = sp_or_legacy(stream)});
}

streampool_status_t streampool_free_async_ptsz(void *ptr, CUstream stream)
{
    return streampool_free_async(ptr, sp_or_per_thread(stream));
}

/* Inlined, so that the compiler drops the rows of the table that a binding never takes. */
streampool_status_t streampool_free_bound(void *ptr, streampool_binding_t *binding)
{
    sp_arena_t *arena = sp_bound_arena(binding);
    if (!arena)
        return SP_FAIL_NULL("binding");
    return claim_and_release(ptr, (sp_after_t){.stream = arena->stream.handle, .binding = binding});
}

streampool_status_t streampool_free_detached(void *ptr)
{
    return sp_free(ptr, (sp_after_t){.origin = true});
}

streampool_status_t streampool_drop(void *ptr)
{
    const sp_range_t *block = sp_map_find((uintptr_t)ptr);
    if (block && is_home(SP_LOAD(block->origin)))
        return on_default_stream(ptr, true);
    return sp_free(ptr, (sp_after_t){.stream = CU_STREAM_PER_THREAD, .origin = true});
}

streampool_status_t streampool_free_sync(void *ptr)
{
    return sp_free(ptr, (sp_after_t){.context = SP_CONTEXT_WAIT});
}
