#include "pool/follow.h"

#include "base/error.h"
#include "pool/pool.h"

static CUresult wait_on(sp_pool_t *pool, CUstream stream, CUevent event)
{
    sp_scope_t scope;
    CUresult result = sp_pool_enter(pool, &scope);
    if (!result)
        result = sp_cuda.stream_wait(stream, event, 0);
    sp_context_leave(scope);
    return result;
}

streampool_status_t sp_follow(sp_pool_t *pool, CUstream stream, sp_pool_t *foreign, CUstream leader)
{
    sp_scope_t scope;
    CUevent event = NULL;
    CUresult result = sp_pool_enter(foreign, &scope);
    if (!result && !(result = sp_cuda.event_create(&event, CU_EVENT_DISABLE_TIMING))) {
        if (!(result = sp_cuda.event_record(event, leader)))
            result = wait_on(pool, stream, event);
        sp_cuda.event_destroy(event);
    }
    sp_context_leave(scope);
    return sp_driver_status(result, "ordering a free after another context's stream");
}
