#include "pool/reclaim.h"

#include "base/error.h"
#include "base/meta.h"
#include "pool/fence.h"
#include "pool/pool.h"
#include "pool/slab.h"

typedef struct sp_peer {
    struct sp_peer *next;
    sp_pool_t *pool; /* of the context that has access */
} sp_peer_t;

streampool_status_t sp_reclaim_all(sp_pool_t *pool)
{
    uint64_t mark = sp_fence_begin_sweep(pool);
    pool->stats.context_syncs++;
    sp_pool_unlock(pool);
    CUresult result = sp_cuda.context_sync();
    sp_pool_lock(pool);
    if (!result)
        sp_fence_end_sweep(pool, mark);
    return sp_driver_status(result, "cuCtxSynchronize");
}

streampool_status_t streampool_trim(size_t keep)
{
    sp_pool_t *pool = NULL;
    streampool_status_t status = sp_pool_current(&pool);
    if (status)
        return status;
    pthread_mutex_lock(&pool->reclaim_turn);
    sp_pool_lock(pool);
    status = sp_reclaim_all(pool);
    if (!status)
        status = sp_slab_return_idle(pool, keep, false);
    sp_pool_unlock(pool);
    pthread_mutex_unlock(&pool->reclaim_turn);
    sp_fence_destroy_spares(pool);
    return status;
}

static CUresult wait_for(sp_pool_t *pool)
{
    sp_scope_t scope;
    CUresult result = sp_pool_enter(pool, &scope);
    if (!result)
        result = sp_cuda.context_sync();
    sp_context_leave(scope);
    return result;
}

CUresult sp_reclaim_wait_for_users(sp_pool_t *pool)
{
    CUresult result = wait_for(pool);
    for (sp_peer_t *peer = SP_ACQUIRE(pool->peers); peer && !result; peer = peer->next) {
        result = wait_for(peer->pool);
        if (result == CUDA_ERROR_CONTEXT_IS_DESTROYED)
            result = CUDA_SUCCESS;
    }
    return result;
}

static streampool_status_t link_peer(sp_pool_t *pool, sp_pool_t *accessor)
{
    for (sp_peer_t *peer = SP_LOAD(pool->peers); peer; peer = peer->next)
        if (peer->pool == accessor)
            return STREAMPOOL_SUCCESS;
    sp_peer_t *peer = sp_meta_alloc(sizeof *peer);
    if (!peer)
        return SP_FAIL_HOST_MEMORY();
    *peer = (sp_peer_t){.next = SP_LOAD(pool->peers), .pool = accessor};
    SP_RELEASE(pool->peers, peer);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_reclaim_add_peer(CUcontext owner)
{
    sp_pool_t *accessor = NULL;
    sp_pool_t *pool = NULL;
    sp_context_t context;
    streampool_status_t status = sp_pool_current(&accessor);
    if (status || (status = sp_context_identify(owner, &context)) ||
        (status = sp_pool_of(&context, &pool)))
        return status;
    sp_pool_lock(pool);
    status = link_peer(pool, accessor);
    sp_pool_unlock(pool);
    return status;
}
