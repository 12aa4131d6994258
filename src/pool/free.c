/* The calls that free a block in stream order. */
#include "pool/free.h"

#include "base/error.h"
#include "pool/capture.h"
#include "pool/defer.h"
#include "pool/entry.h"
#include "pool/follow.h"
#include "pool/place.h"
#include "pool/pool.h"
#include "pool/thread.h"
#include "pool/use.h"

/* ---- Streams of other contexts ---- */

/* `foreign` is the arena of a stream in another context, or NULL. */
static SP_NOINLINE streampool_status_t into_default_arena(sp_claim_t claim, sp_arena_t *foreign)
{
    sp_pool_t *pool = claim.origin->pool;
    sp_arena_t *arena = NULL;
    streampool_status_t status = STREAMPOOL_SUCCESS;
    if (foreign)
        status = sp_follow(pool, CU_STREAM_PER_THREAD, foreign->pool, foreign->stream.handle);
    if (status || (status = sp_thread_default_arena(pool, &arena)))
        return status;
    return sp_place(claim, arena);
}

SP_INLINE streampool_status_t after_arena(sp_claim_t claim, sp_arena_t *arena)
{
    if (SP_UNLIKELY(arena->pool != claim.origin->pool))
        return sp_thread_end_call(into_default_arena(claim, arena));
    return sp_place(claim, arena);
}

/* ---- The entry points ---- */

/* A thread with no context is not given one just to free: that would start device 0. */
static bool frees_in_context_of(const sp_arena_t *origin)
{
    unsigned long long id = 0;
    CUresult result = sp_cuda.context_id(NULL, &id);
    return result ? sp_context_is_missing(result) : id == origin->context_id;
}

static streampool_status_t after_stream(sp_claim_t claim, void *stream)
{
    CUresult capture = sp_capture_ask(stream);
    if (capture)
        return sp_capture_free(capture, claim);
    if (!sp_stream_is_explicit(stream) && frees_in_context_of(claim.origin))
        return stream == CU_STREAM_LEGACY ? sp_place(claim, claim.origin->pool->legacy_arena)
                                          : into_default_arena(claim, NULL);
    sp_arena_t *arena = NULL;
    streampool_status_t status = sp_thread_stream_arena(stream, &arena);
    return status ? status : after_arena(claim, arena);
}

static SP_NOINLINE streampool_status_t on_stream(void *ptr, CUstream stream)
{
    return sp_thread_end_call(sp_place_by(ptr, after_stream, stream, stream));
}

/*
 * The fast path: no driver call. A thread's own block takes no atomic instruction either, so a
 * second free of it from another thread at the very same moment could go unnoticed.
 */
SP_INLINE bool into_home(sp_range_t *block, sp_arena_t *home)
{
    sp_claim_t claim = {block, SP_LOAD(block->holder)};
    bool own = claim.origin == home;
    if (SP_UNLIKELY(!own && (!claim.origin || claim.origin->pool != home->pool)) ||
        SP_UNLIKELY(block->note || !sp_biased_enter(&home->lock)))
        return false;
    bool claimed = true;
    if (SP_LIKELY(own))
        SP_STORE(block->holder, NULL);
    else
        claimed = atomic_exchange(&block->holder, NULL) != NULL;
    bool wants_fence = claimed && sp_place_locked(claim, home);
    sp_biased_exit(&home->lock);
    if (SP_UNLIKELY(wants_fence))
        sp_fence_hand_back(home, SP_HAND_BACK_EXCESS);
    return claimed;
}

SP_INLINE streampool_status_t on_default_stream(void *ptr, bool ask_context)
{
    sp_arena_t *home = sp_this_thread.home;
    if (home && ask_context && !sp_context_is_current(home->context_id))
        home = NULL;
    sp_range_t *block = sp_map_find((uintptr_t)ptr);
    if (SP_LIKELY(block && home && !sp_gate_is_closed() && !sp_trace_may_be_on() &&
                  into_home(block, home)))
        return STREAMPOOL_SUCCESS;
    return on_stream(ptr, CU_STREAM_PER_THREAD);
}

streampool_status_t streampool_free(void *ptr)
{
    return on_default_stream(ptr, SP_UNLIKELY(sp_this_thread.roams));
}

/* Here, as in CUDA, a default stream is that of the current context. */
streampool_status_t streampool_free_async(void *ptr, CUstream stream)
{
    if (stream == CU_STREAM_PER_THREAD)
        return on_default_stream(ptr, true);
    return on_stream(ptr, sp_or_legacy(stream));
}

streampool_status_t streampool_free_async_ptsz(void *ptr, CUstream stream)
{
    return streampool_free_async(ptr, sp_or_per_thread(stream));
}

SP_INLINE streampool_status_t after_binding(sp_claim_t claim, void *binding)
{
    sp_arena_t *arena = sp_bound_arena(binding);
    CUresult capture = sp_capture_ask(arena->stream.handle);
    return capture ? sp_capture_free(capture, claim) : after_arena(claim, arena);
}

streampool_status_t streampool_free_bound(void *ptr, streampool_binding_t *binding)
{
    return binding
               ? sp_place_by(ptr, after_binding, binding, sp_bound_arena(binding)->stream.handle)
               : SP_FAIL_NULL("binding");
}

static streampool_status_t after_origin(sp_claim_t claim, void *unused)
{
    (void)unused;
    const sp_pool_t *pool = claim.origin->pool;
    if (claim.origin == pool->sync_arena)
        return sp_defer_or_wait(claim, false);
    if (claim.origin == sp_this_thread.home)
        return after_stream(claim, CU_STREAM_PER_THREAD);
    /* That is the one stream which every thread can name. */
    return claim.origin == pool->legacy_arena ? sp_place(claim, claim.origin)
                                              : sp_place_unfenced(claim, claim.origin);
}

streampool_status_t streampool_free_detached(void *ptr)
{
    return sp_thread_end_call(sp_place_by(ptr, after_origin, NULL, NULL));
}

static bool default_stream_is_idle(const sp_pool_t *pool)
{
    if (sp_this_thread.exiting || !sp_context_is_current(pool->context.id))
        return false;
    sp_scope_t scope = sp_context_relax();
    bool idle = !sp_stream_ask_capture(CU_STREAM_PER_THREAD) &&
                sp_cuda.stream_query(CU_STREAM_PER_THREAD) == CUDA_SUCCESS;
    sp_context_leave(scope);
    return idle;
}

/*
 * A fence on this thread's default stream follows the legacy stream too, even when it is idle
 * itself. So it is spared only for a block of another default stream that has fences to come.
 */
static streampool_status_t after_both(sp_claim_t claim, void *stream)
{
    sp_arena_t *origin = claim.origin;
    sp_pool_t *pool = origin->pool;
    if (sp_gate_is_closed())
        return sp_defer_block(claim);
    if (origin == pool->sync_arena)
        return sp_defer_if_covered(claim, NULL);
    if (origin == pool->legacy_arena && sp_context_is_current(pool->context.id))
        return sp_place(claim, origin); /* that follows every default stream of its context */

    bool idle = default_stream_is_idle(pool);
    sp_pool_lock(pool);
    bool spared = idle && origin->stream.kind == STREAMPOOL_ARENA_THREAD && !origin->leaving;
    streampool_status_t status =
        spared ? sp_place_in_pool(claim, origin) : sp_use_add(claim.block, origin);
    sp_pool_unlock(pool);
    return status || spared ? status : after_stream(claim, stream);
}

streampool_status_t streampool_drop(void *ptr)
{
    const sp_range_t *block = sp_map_find((uintptr_t)ptr);
    if (block && SP_LOAD(block->holder) == sp_this_thread.home && !sp_gate_is_closed())
        return on_default_stream(ptr, true);
    return sp_thread_end_call(sp_place_by(ptr, after_both, CU_STREAM_PER_THREAD, NULL));
}

static streampool_status_t after_context_or_stream(sp_claim_t claim, void *stream)
{
    streampool_status_t status =
        sp_capture_refuse(stream, "a graph can free only what a graph allocated");
    if (status)
        return status;
    return sp_defer_covers(claim.origin->pool) ? sp_defer_block(claim)
                                               : after_stream(claim, stream);
}

streampool_status_t sp_free_without_waiting(void *ptr, CUstream stream)
{
    stream = sp_or_legacy(stream);
    return sp_thread_end_call(sp_place_by(ptr, after_context_or_stream, stream, stream));
}
