#include "pool/context/open.h"

#include "base/error.h"
#include "pool/ledger/registry.h"
#include "pool/pool.h"
#include "store/scrutiny.h"

static streampool_status_t create(const sp_context_t *context, sp_pool_t **pool)
{
    sp_scope_t scope;
    CUdevice device = 0;
    unsigned flags = 0;
    size_t device_bytes = 0;
    CUuuid uuid;
    CUresult result = sp_context_enter(context, &scope);
    if (!result && !(result = sp_cuda.context_device(&device)))
        result = sp_cuda.context_flags(&flags);
    sp_context_leave(scope);
    if (result || (result = sp_cuda.device_memory(&device_bytes, device)) ||
        (result = sp_cuda.device_uuid(&uuid, device)))
        return sp_driver_status(result, "describing the context");
    if (!(*pool = sp_pool_create(context, device, device_bytes)))
        return SP_FAIL_HOST_MEMORY();
    (*pool)->slabs.pass_through = sp_scrutiny_choose() == SP_SCRUTINY_PASSTHROUGH;
    (*pool)->uuid = uuid;
    /* Our waits sleep or spin as the program's own do. */
    bool sleeps = (flags & CU_CTX_SCHED_MASK) == CU_CTX_SCHED_BLOCKING_SYNC;
    (*pool)->event_flags = CU_EVENT_DISABLE_TIMING | (sleeps ? CU_EVENT_BLOCKING_SYNC : 0);
    return STREAMPOOL_SUCCESS;
}

static streampool_status_t add(const sp_context_t *context, sp_pool_t **out)
{
    sp_pool_t *pool = NULL;
    streampool_status_t status = create(context, &pool);
    if (status)
        return status;
    *out = pool = sp_pool_publish(pool);

    /* A new context often takes the handle, and the addresses, of one that died unseen. */
    for (sp_pool_t *older = pool->next; older; older = older->next)
        if (older->context.handle == context->handle || !sp_pool_may_be_alive(older))
            sp_pool_retire(older);
    return STREAMPOOL_SUCCESS;
}

/* A green context has no pool under its own id, so each thread remembers its last such context. */
static SP_NOINLINE streampool_status_t find_by_owner(const sp_context_t *context, sp_pool_t **pool)
{
    static _Thread_local unsigned long long last_id;
    static _Thread_local sp_context_t last_owner;
    if (context->id != last_id || !last_owner.handle) {
        sp_context_t owner;
        streampool_status_t status = sp_context_memory_owner(context, &owner);
        if (status)
            return status;
        last_id = context->id;
        last_owner = owner;
    }
    *pool = sp_pool_find(last_owner.id);
    return *pool ? STREAMPOOL_SUCCESS : add(&last_owner, pool);
}

streampool_status_t sp_pool_of(const sp_context_t *context, sp_pool_t **pool)
{
    *pool = sp_pool_find(context->id);
    return *pool ? STREAMPOOL_SUCCESS : find_by_owner(context, pool);
}

streampool_status_t sp_pool_current(sp_pool_t **pool)
{
    sp_context_t context;
    streampool_status_t status = sp_context_current(&context);
    return status ? status : sp_pool_of(&context, pool);
}

streampool_status_t sp_pool_of_stream(CUstream stream, sp_pool_t **pool)
{
    sp_context_t context;
    streampool_status_t status = sp_context_of_stream(stream, &context);
    return status ? status : sp_pool_of(&context, pool);
}

void sp_pool_watch_context(CUcontext handle)
{
    sp_context_t context;
    sp_pool_t *pool = NULL;
    if (!sp_context_identify(handle, &context) && !sp_pool_of(&context, &pool))
        SP_STORE(pool->door.watched, true);
}
