/* The calls that free a block, and the one that makes its free wait for another stream. */
#include "base/error.h"
#include "pool/arena.h"
#include "pool/block.h"
#include "pool/budget.h"
#include "pool/entry.h"
#include "pool/fence.h"
#include "pool/pool.h"
#include "pool/reclaim.h"
#include "pool/thread.h"
#include "pool/use.h"

/* ---- Placing a claimed block ---- */

/* With the arena's lock held, for a block with no recorded use. Returns whether to hand back. */
SP_INLINE bool cache_block(sp_claim_t claim, sp_arena_t *arena)
{
    sp_arena_count_free(arena, claim.origin, claim.block);
    sp_cache_put(&arena->cache, claim.block);
    return sp_budget_wants_fence(arena);
}

/* With the pool's lock held: frees after the arena's stream and after every recorded one. */
static streampool_status_t place_block(sp_claim_t claim, sp_arena_t *arena)
{
    bool shared = claim.block->note != NULL;
    streampool_status_t status = shared ? sp_use_add(claim.block, arena) : STREAMPOOL_SUCCESS;
    if (status)
        return status;
    sp_arena_begin_visit(arena);
    if (shared)
        sp_arena_count_free(arena, claim.origin, claim.block);
    else
        cache_block(claim, arena);
    sp_arena_end_visit(arena);

    if (shared)
        sp_use_dispatch(arena->pool, claim.block);
    else if (arena->closed)
        sp_fence_drain_closed(arena);
    return STREAMPOOL_SUCCESS;
}

static SP_NOINLINE streampool_status_t into_arena_locking_pool(sp_claim_t claim, sp_arena_t *arena)
{
    sp_pool_lock(arena->pool);
    streampool_status_t status = place_block(claim, arena);
    sp_pool_unlock(arena->pool);
    return status;
}

/* The arena is of the block's pool, and the caller names its stream. */
SP_INLINE streampool_status_t into_arena(sp_claim_t claim, sp_arena_t *arena)
{
    streampool_status_t status = STREAMPOOL_SUCCESS;
    bool wants_fence = true;
    if (SP_UNLIKELY(claim.block->note)) {
        status = into_arena_locking_pool(claim, arena);
    } else {
        sp_biased_lock(&arena->lock);
        wants_fence = cache_block(claim, arena);
        sp_biased_unlock(&arena->lock);
    }
    if (SP_UNLIKELY(wants_fence))
        sp_fence_hand_back(arena, SP_HAND_BACK_EXCESS);
    return status;
}

/* ---- Streams of other contexts ---- */

static CUresult wait_on_default_stream(sp_pool_t *pool, CUevent event)
{
    sp_scope_t scope;
    CUresult result = sp_pool_enter(pool, &scope);
    if (!result)
        result = sp_cuda.stream_wait(CU_STREAM_PER_THREAD, event, 0);
    sp_context_leave(scope);
    return result;
}

/* Makes this thread's default stream in the pool's context wait for the arena's stream. */
static streampool_status_t follow(sp_pool_t *pool, sp_arena_t *foreign)
{
    sp_scope_t scope;
    CUevent event = NULL;
    CUresult result = sp_pool_enter(foreign->pool, &scope);
    if (!result && !(result = sp_cuda.event_create(&event, CU_EVENT_DISABLE_TIMING))) {
        if (!(result = sp_cuda.event_record(event, foreign->stream.handle)))
            result = wait_on_default_stream(pool, event);
        sp_cuda.event_destroy(event);
    }
    sp_context_leave(scope);
    return sp_driver_status(result, "ordering a free after another context's stream");
}

/* `foreign` is the arena of a stream in another context, or NULL. */
static SP_NOINLINE streampool_status_t into_default_arena(sp_claim_t claim, sp_arena_t *foreign)
{
    sp_pool_t *pool = claim.origin->pool;
    sp_arena_t *arena = NULL;
    streampool_status_t status = foreign ? follow(pool, foreign) : STREAMPOOL_SUCCESS;
    if (status || (status = sp_thread_default_arena(pool, &arena)))
        return status;
    return into_arena(claim, arena);
}

SP_INLINE streampool_status_t after_arena(sp_claim_t claim, sp_arena_t *arena)
{
    if (SP_UNLIKELY(arena->pool != claim.origin->pool))
        return sp_thread_end_call(into_default_arena(claim, arena));
    return into_arena(claim, arena);
}

/* ---- The entry points ---- */

/* Decides what a failure means for the block. */
static SP_NOINLINE streampool_status_t recover(sp_claim_t claim, streampool_status_t status)
{
    sp_pool_t *pool = claim.origin->pool;
    if (SP_LOAD(pool->dead))
        return SP_FAIL(STREAMPOOL_ERROR_FOREIGN_POINTER, "the block's context is gone");
    if (streampool_last_cuda_error() == CUDA_ERROR_DEINITIALIZED)
        return STREAMPOOL_SUCCESS; /* the process is exiting, and the memory went with the driver */
    sp_block_restore(claim);
    return status;
}

SP_INLINE streampool_status_t conclude(sp_claim_t claim, streampool_status_t status)
{
    return SP_LIKELY(!status) ? status : recover(claim, status);
}

static streampool_status_t after_stream(sp_claim_t claim, CUstream stream)
{
    /* A thread with no context is not given one just to free: that would start device 0. */
    unsigned long long context_id = 0;
    bool is_default = stream == CU_STREAM_PER_THREAD || stream == CU_STREAM_LEGACY;
    if (is_default &&
        (sp_cuda.context_id(NULL, &context_id) || context_id == claim.origin->context_id))
        return stream == CU_STREAM_LEGACY ? into_arena(claim, claim.origin->pool->legacy_arena)
                                          : into_default_arena(claim, NULL);
    sp_arena_t *arena = NULL;
    streampool_status_t status = sp_thread_stream_arena(stream, &arena);
    return status ? status : after_arena(claim, arena);
}

static SP_NOINLINE streampool_status_t on_stream(void *ptr, CUstream stream)
{
    sp_claim_t claim;
    streampool_status_t status = ptr ? sp_block_claim(ptr, &claim) : STREAMPOOL_SUCCESS;
    if (!ptr || status)
        return status;
    return sp_thread_end_call(conclude(claim, after_stream(claim, stream)));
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
    bool wants_fence = claimed && cache_block(claim, home);
    sp_biased_exit(&home->lock);
    if (SP_UNLIKELY(wants_fence))
        sp_fence_hand_back(home, SP_HAND_BACK_EXCESS);
    return claimed;
}

SP_INLINE streampool_status_t on_default_stream(void *ptr, bool ask_context)
{
    sp_arena_t *home = sp_this_thread.home;
    if (home && ask_context && !sp_thread_is_in_context_of(home))
        home = NULL;
    sp_range_t *block = sp_map_find((uintptr_t)ptr);
    if (SP_LIKELY(block && home && into_home(block, home)))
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

streampool_status_t streampool_free_bound(void *ptr, streampool_binding_t *binding)
{
    if (!binding)
        return SP_FAIL_NULL("binding");
    sp_claim_t claim;
    streampool_status_t status = ptr ? sp_block_claim(ptr, &claim) : STREAMPOOL_SUCCESS;
    if (!ptr || status)
        return status;
    return conclude(claim, after_arena(claim, sp_bound_arena(binding)));
}

static streampool_status_t after_context(sp_claim_t claim)
{
    sp_pool_t *pool = claim.origin->pool;
    CUresult result = sp_reclaim_wait_for_users(pool);
    if (result)
        return sp_driver_status(result, "cuCtxSynchronize");
    sp_pool_lock(pool);
    pool->stats.context_syncs++;
    sp_use_forget(claim.block);
    sp_arena_begin_visit(pool->sync_arena);
    sp_arena_count_free(pool->sync_arena, claim.origin, claim.block);
    sp_heap_insert(&pool->reserve, claim.block);
    sp_arena_end_visit(pool->sync_arena);
    sp_pool_unlock(pool);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t streampool_free_sync(void *ptr)
{
    sp_claim_t claim;
    streampool_status_t status = ptr ? sp_block_claim(ptr, &claim) : STREAMPOOL_SUCCESS;
    return !ptr || status ? status : conclude(claim, after_context(claim));
}

streampool_status_t streampool_free_detached(void *ptr)
{
    sp_claim_t claim;
    streampool_status_t status = ptr ? sp_block_claim(ptr, &claim) : STREAMPOOL_SUCCESS;
    if (!ptr || status)
        return status;
    if (claim.origin == claim.origin->pool->sync_arena)
        status = after_context(claim);
    else if (claim.origin == sp_this_thread.home)
        status = into_arena(claim, claim.origin);
    else
        status = into_arena_locking_pool(claim, claim.origin);
    return sp_thread_end_call(conclude(claim, status));
}

static streampool_status_t add_use(void *ptr, sp_arena_t *arena)
{
    sp_range_t *block = sp_map_find((uintptr_t)ptr);
    const sp_arena_t *origin = block ? SP_ACQUIRE(block->holder) : NULL;
    if (!origin)
        return sp_block_explain(ptr);
    if (origin->pool != arena->pool)
        return SP_FAIL(STREAMPOOL_ERROR_INVALID_ARGUMENT,
                       "the stream is not of the context that %p was allocated in", ptr);
    sp_pool_lock(arena->pool);
    streampool_status_t status = sp_use_add(block, arena);
    sp_pool_unlock(arena->pool);
    /* This call names the stream, so it can fence the blocks that were freed since the last one. */
    if (!status)
        sp_fence_hand_back(arena, SP_HAND_BACK_EXCESS);
    return status;
}

streampool_status_t streampool_record_use(void *ptr, CUstream stream)
{
    if (!ptr)
        return STREAMPOOL_SUCCESS;
    sp_arena_t *arena = NULL;
    streampool_status_t status = sp_thread_stream_arena(sp_or_legacy(stream), &arena);
    return sp_thread_end_call(status ? status : add_use(ptr, arena));
}

streampool_status_t streampool_record_use_ptsz(void *ptr, CUstream stream)
{
    return streampool_record_use(ptr, sp_or_per_thread(stream));
}
