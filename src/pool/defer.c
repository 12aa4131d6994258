#include "pool/defer.h"

#include "pool/gate.h"
#include "pool/place.h"
#include "pool/pool.h"
#include "pool/use.h"
#include "pool/wait.h"

static bool can_fence(void)
{
    return sp_cuda.context_record && !sp_gate_is_closed();
}

streampool_status_t sp_defer_block(sp_claim_t claim)
{
    sp_arena_t *arena = claim.origin->pool->deferred_arena;
    return can_fence() ? sp_place(claim, arena) : sp_place_unfenced(claim, arena);
}

void sp_defer_flush(sp_pool_t *pool)
{
    if (can_fence())
        sp_fence_hand_back(pool->deferred_arena, SP_HAND_BACK_ALL);
}

streampool_status_t sp_defer_or_wait(sp_claim_t claim)
{
    sp_pool_t *pool = claim.origin->pool;
    CUresult result = sp_wait_for_users(pool);
    if (result)
        return result == SP_GATE_CLOSED ? sp_defer_block(claim)
                                        : sp_driver_status(result, "waiting for the context");
    sp_pool_lock(pool);
    sp_use_forget(claim.block);
    sp_arena_begin_visit(pool->sync_arena);
    sp_arena_count_free(pool->sync_arena, claim.origin, claim.block);
    sp_arena_end_visit(pool->sync_arena);
    if (claim.block->note)
        sp_use_dispatch(pool, claim.block);
    else
        sp_heap_insert(&pool->reserve, claim.block);
    sp_pool_unlock(pool);
    return STREAMPOOL_SUCCESS;
}

static streampool_status_t after_waiting(sp_claim_t claim, void *unused)
{
    (void)unused;
    return sp_defer_or_wait(claim);
}

streampool_status_t streampool_free_sync(void *ptr)
{
    return sp_place_by(ptr, after_waiting, NULL);
}

static streampool_status_t without_waiting(sp_claim_t claim, void *unused)
{
    (void)unused;
    bool covered = sp_cuda.context_record && !SP_LOAD(claim.origin->pool->peers);
    return covered ? sp_defer_block(claim) : sp_defer_or_wait(claim);
}

streampool_status_t sp_free_deferred(void *ptr)
{
    return sp_place_by(ptr, without_waiting, NULL);
}
