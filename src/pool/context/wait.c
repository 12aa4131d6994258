#include "pool/context/wait.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/meta.h"
#include "pool/context/event.h"
#include "pool/context/gate.h"
#include "pool/context/open.h"
#include "pool/context/witness.h"
#include "pool/ledger/registry.h"
#include "pool/pool.h"

#include <unistd.h>

typedef struct sp_accessor {
    struct sp_accessor *next;
    sp_pool_t *pool; /* of the context that has access */
} accessor_t;

bool sp_wait_can_be_a_fence(const sp_pool_t *pool)
{
    return sp_cuda.context_record && !SP_LOAD(pool->waits.accessors);
}

static CUresult await_event(CUevent event, int64_t patience)
{
    if (patience == SP_NEVER)
        return sp_cuda.event_sync(event);
    for (int64_t end = sp_now() + patience; sp_cuda.event_query(event) && sp_now() < end;)
        usleep(patience < SP_SECOND ? 10 : 100);
    return sp_cuda.event_query(event);
}

/*
 * Fences the whole context, which is entered, and waits up to `patience` for the fence. Sets
 * whether the gate allowed that.
 */
static CUresult with_fence(sp_pool_t *pool, int64_t patience, bool *fenced)
{
    *fenced = false;
    if (!sp_gate_allows_fences())
        return CUDA_SUCCESS;
    sp_pool_lock(pool);
    sp_batch_t *batch = sp_batch_take_spare(pool);
    sp_pool_unlock(pool);
    if (!batch)
        return CUDA_ERROR_OUT_OF_MEMORY;

    CUresult result = sp_event_provide(pool, &batch->event);
    if (!result && !(result = sp_gate_record(&pool->context, batch->event, fenced)) && *fenced)
        result = await_event(batch->event, patience);

    sp_pool_lock(pool);
    sp_batch_put_spare(pool, batch);
    sp_pool_unlock(pool);
    return result;
}

static streampool_status_t wait_for_context(sp_pool_t *pool, sp_wait_manner_t manner)
{
    sp_entrance_t entrance;
    streampool_status_t status = sp_pool_enter(pool, &entrance);
    if (!status) {
        bool fenced = false;
        CUstreamCaptureMode mode = manner == SP_WAIT_LIKE_DRIVER ? entrance.scope.capture_mode
                                                                 : CU_STREAM_CAPTURE_MODE_RELAXED;
        CUresult result = with_fence(pool, SP_NEVER, &fenced);
        status = sp_driver_status(result || fenced ? result : sp_scrap_wait(pool, mode),
                                  "waiting for the context");
    }
    sp_pool_leave(entrance);
    SP_ADD(pool->waits.count, 1);
    return status;
}

/* A context that is gone has no work left. */
static streampool_status_t wait_for_another(sp_pool_t *pool)
{
    streampool_status_t status = sp_pool_may_be_alive(pool)
                                     ? wait_for_context(pool, SP_WAIT_HARMLESSLY)
                                     : STREAMPOOL_SUCCESS;
    return sp_pool_is_retired(pool) ? STREAMPOOL_SUCCESS : status;
}

streampool_status_t sp_wait_for_users(sp_pool_t *pool, sp_wait_manner_t manner)
{
    streampool_status_t status = wait_for_context(pool, manner);
    for (const accessor_t *accessor = SP_ACQUIRE(pool->waits.accessors); accessor && !status;
         accessor = accessor->next)
        status = wait_for_another(accessor->pool);
    return status;
}

/* ---- Every context ---- */

static bool is_known_to_exist(sp_pool_t *pool)
{
    return (SP_LOAD(pool->door.watched) || sp_context_is_current(pool->context.id) ||
            sp_witness_exists(pool)) &&
           sp_pool_may_be_alive(pool);
}

/* The pool of the thread's context, unless that is the owner's or the thread has none. */
static streampool_status_t find_current(const sp_pool_t *owner, sp_pool_t **pool)
{
    unsigned long long id = 0;
    CUresult result = sp_cuda.context_id(NULL, &id);
    if (result)
        return sp_context_is_missing(result) ? STREAMPOOL_SUCCESS
                                             : sp_driver_status(result, "cuCtxGetId");
    return id == owner->context.id ? STREAMPOOL_SUCCESS : sp_pool_current(pool);
}

streampool_status_t sp_wait_for_all(sp_pool_t *owner, sp_wait_manner_t manner)
{
    sp_pool_t *current = NULL;
    streampool_status_t status = find_current(owner, &current);
    if (!status)
        status = wait_for_context(owner, manner);
    for (sp_pool_t *pool = sp_pool_newest(); pool && !status; pool = pool->next)
        if (pool != owner && (pool == current || is_known_to_exist(pool)))
            status = wait_for_another(pool);
    return status;
}

/* ---- Looking without waiting ---- */

bool sp_wait_would_be_endless(sp_pool_t *pool)
{
    bool fenced = false;
    return with_fence(pool, SP_SECOND, &fenced) == CUDA_ERROR_NOT_READY;
}

static bool falls_idle(sp_pool_t *pool, int64_t patience)
{
    sp_entrance_t entrance;
    bool fenced = false;
    bool idle = !sp_pool_enter(pool, &entrance) && !with_fence(pool, patience, &fenced) && fenced;
    sp_pool_leave(entrance);
    return idle || sp_pool_is_retired(pool);
}

bool sp_wait_would_be_short(const sp_pool_t *owner, int64_t patience)
{
    bool all = !owner || SP_LOAD(owner->waits.accessors);
    for (sp_pool_t *pool = sp_pool_newest(); pool; pool = pool->next)
        if ((all || pool == owner) && is_known_to_exist(pool) && !falls_idle(pool, patience))
            return false;
    return true;
}

/* ---- Accessors ---- */

static streampool_status_t link_accessor(sp_pool_t *pool, sp_pool_t *other)
{
    SP_ASSERT_LOCKED(pool);
    accessor_t *first = SP_LOAD(pool->waits.accessors);
    for (const accessor_t *known = first; known; known = known->next)
        if (known->pool == other)
            return STREAMPOOL_SUCCESS;
    accessor_t *accessor = sp_meta_alloc(sizeof *accessor);
    if (!accessor)
        return SP_FAIL_HOST_MEMORY();
    *accessor = (accessor_t){first, other};
    SP_RELEASE(pool->waits.accessors, accessor);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_pool_add_accessor(CUcontext owner)
{
    sp_pool_t *current = NULL;
    sp_pool_t *pool = NULL;
    sp_context_t context;
    streampool_status_t status = sp_pool_current(&current);
    if (status || (status = sp_context_identify(owner, &context)) ||
        (status = sp_pool_of(&context, &pool)))
        return status;
    sp_pool_lock(pool);
    status = link_accessor(pool, current);
    sp_pool_unlock(pool);
    return status;
}
