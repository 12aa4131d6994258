#include "pool/wait.h"

#include "base/error.h"
#include "base/meta.h"
#include "pool/batch.h"
#include "pool/gate.h"
#include "pool/pool.h"

#include <unistd.h>

typedef struct sp_peer {
    struct sp_peer *next;
    sp_pool_t *pool; /* of the context that has access */
} sp_peer_t;

/* Calls `action` in the pool's context, with a spare event. */
static CUresult with_event(sp_pool_t *pool, CUresult (*action)(const sp_context_t *, CUevent))
{
    sp_pool_lock(pool);
    sp_batch_t *batch = sp_batch_take_spare(pool);
    sp_pool_unlock(pool);
    if (!batch)
        return CUDA_ERROR_OUT_OF_MEMORY;

    sp_scope_t scope;
    CUresult result = sp_pool_enter(pool, &scope);
    if (!result && !(result = sp_batch_need_event(pool, batch)))
        result = action(&pool->context, batch->event);
    sp_context_leave(scope);

    sp_pool_lock(pool);
    sp_batch_put_spare(pool, batch);
    pool->stats.context_syncs += action == sp_gate_wait && result != SP_GATE_CLOSED;
    sp_pool_unlock(pool);
    return result;
}

CUresult sp_wait_for_context(sp_pool_t *pool)
{
    return with_event(pool, sp_gate_wait);
}

CUresult sp_wait_for_users(sp_pool_t *pool)
{
    CUresult result = sp_wait_for_context(pool);
    for (sp_peer_t *peer = SP_ACQUIRE(pool->peers); peer && !result; peer = peer->next) {
        result = sp_wait_for_context(peer->pool);
        if (result == SP_GONE)
            result = CUDA_SUCCESS;
    }
    return result;
}

static bool is_known_to_exist(sp_pool_t *pool)
{
    return (SP_LOAD(pool->watched) || sp_context_is_current(pool->context.id) ||
            sp_pool_has_slabs(pool)) &&
           sp_pool_may_be_alive(pool);
}

/* The pool of the thread's context, unless that is the owner's or it has none. */
static CUresult find_current(const sp_pool_t *owner, sp_pool_t **pool)
{
    unsigned long long id = 0;
    CUresult result = sp_cuda.context_id(NULL, &id);
    if (result)
        return sp_context_is_missing(result) ? CUDA_SUCCESS : result;
    if (id == owner->context.id || !sp_pool_current(pool))
        return CUDA_SUCCESS;
    result = (CUresult)streampool_last_cuda_error();
    return result ? result : CUDA_ERROR_OUT_OF_MEMORY;
}

CUresult sp_wait_for_all(sp_pool_t *owner)
{
    sp_pool_t *current = NULL;
    CUresult result = find_current(owner, &current);
    if (!result)
        result = sp_wait_for_context(owner);
    for (sp_pool_t *pool = sp_pool_newest(); pool && !result; pool = pool->next)
        if (pool != owner && (pool == current || is_known_to_exist(pool)))
            result = sp_wait_for_context(pool);
    return result;
}

CUresult sp_wait_like_driver(sp_pool_t *pool)
{
    sp_scope_t scope;
    CUdeviceptr tiny = 0;
    CUresult result = CUDA_SUCCESS;
    if (!sp_pool_enter(pool, &scope) && !sp_cuda.alloc(&tiny, 1)) {
        CUstreamCaptureMode mode = scope.capture_mode; /* the program's own, for this one call */
        sp_cuda.capture_mode(&mode);
        result = sp_cuda.free(tiny);
        sp_cuda.capture_mode(&mode);
        if (result)
            sp_cuda.free(tiny);
    }
    sp_context_leave(scope);
    return result;
}

/* Even an idle device takes a moment to complete an event. */
static CUresult glance(const sp_context_t *context, CUevent event)
{
    CUresult result = sp_gate_record(context, event);
    for (int look = 0; look < 100 && !result && sp_cuda.event_query(event); look++)
        usleep(10);
    return result ? result : sp_cuda.event_query(event);
}

bool sp_wait_would_be_short(const sp_pool_t *owner)
{
    bool all = !owner || SP_LOAD(owner->peers);
    for (sp_pool_t *pool = sp_pool_newest(); pool; pool = pool->next)
        if ((all || pool == owner) && is_known_to_exist(pool) &&
            with_event(pool, glance) != CUDA_SUCCESS)
            return false;
    return true;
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

streampool_status_t sp_wait_add_peer(CUcontext owner)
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
