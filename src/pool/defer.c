#include "pool/defer.h"

#include "pool/gate.h"
#include "pool/place.h"
#include "pool/pool.h"
#include "pool/slab.h"
#include "pool/use.h"
#include "pool/wait.h"
#include "trace/step.h"

bool sp_defer_covers(const sp_pool_t *pool)
{
    return sp_cuda.context_record && !SP_LOAD(pool->peers);
}

/* If not, what is deferred waits for a later fence, or for a sweep. */
static bool can_fence(const sp_pool_t *pool)
{
    return sp_defer_covers(pool) && !sp_gate_is_closed();
}

streampool_status_t sp_defer_block(sp_claim_t claim)
{
    sp_pool_t *pool = claim.origin->pool;
    return can_fence(pool) ? sp_place(claim, pool->deferred_arena)
                           : sp_place_unfenced(claim, pool->deferred_arena);
}

void sp_defer_flush(sp_pool_t *pool)
{
    if (can_fence(pool))
        sp_fence_hand_back(pool->deferred_arena, SP_HAND_BACK_ALL);
}

CUresult sp_defer_await_excess(sp_pool_t *pool)
{
    sp_arena_t *arena = pool->deferred_arena;
    uint64_t fenced = sp_fence_pending_bytes(arena);
    sp_arena_begin_visit(arena);
    uint64_t deferred = fenced + arena->cache.bytes;
    bool owes = arena->owed != NULL; /* the blocks of a released graph */
    sp_arena_end_visit(arena);
    bool excess = deferred && deferred + pool->reserve.bytes > pool->deferred_limit;
    if (!excess && !owes)
        return CUDA_ERROR_NOT_FOUND;

    CUresult result = excess ? sp_fence_await_oldest(arena) : CUDA_ERROR_NOT_FOUND;
    if (result != CUDA_ERROR_NOT_FOUND)
        return result;
    sp_pool_unlock(pool);
    sp_defer_flush(pool);
    sp_pool_lock(pool);
    return excess ? sp_fence_await_oldest(arena) : CUDA_ERROR_NOT_FOUND;
}

void sp_defer_recycle(sp_claim_t claim)
{
    sp_pool_t *pool = claim.origin->pool;
    sp_pool_lock(pool);
    sp_slab_count_reuse(pool, sp_range_size(claim.block));
    sp_use_forget(claim.block);
    sp_arena_begin_visit(pool->sync_arena);
    sp_arena_count_free(pool->sync_arena, claim.origin, claim.block);
    sp_arena_end_visit(pool->sync_arena);
    if (claim.block->note)
        sp_use_dispatch(pool, claim.block);
    else
        sp_heap_insert(&pool->reserve, claim.block);
    sp_pool_unlock(pool);
}

streampool_status_t sp_defer_or_wait(sp_claim_t claim, bool like_driver)
{
    sp_pool_t *pool = claim.origin->pool;
    sp_step_t step = sp_step_begin(SP_OP_WAIT_IN_FREE);
    CUresult result = sp_wait_for_users(pool);
    sp_step_end(step, 0);
    if (result == SP_GATE_CLOSED &&
        !(result = like_driver ? sp_wait_like_driver(pool) : CUDA_SUCCESS))
        return sp_defer_block(claim);
    if (result)
        return sp_driver_status(result, "waiting for the context");
    sp_defer_recycle(claim);
    return STREAMPOOL_SUCCESS;
}

static streampool_status_t after_waiting(sp_claim_t claim, void *like_driver)
{
    return sp_defer_or_wait(claim, *(bool *)like_driver);
}

streampool_status_t streampool_free_sync(void *ptr)
{
    return sp_place_by(ptr, after_waiting, &(bool){false}, NULL);
}

streampool_status_t sp_free_like_driver(void *ptr)
{
    return sp_place_by(ptr, after_waiting, &(bool){true}, NULL);
}

streampool_status_t sp_defer_if_covered(sp_claim_t claim, void *unused)
{
    (void)unused;
    return sp_defer_covers(claim.origin->pool) ? sp_defer_block(claim)
                                               : sp_defer_or_wait(claim, false);
}

streampool_status_t sp_free_deferred(void *ptr)
{
    return sp_place_by(ptr, sp_defer_if_covered, NULL, NULL);
}
