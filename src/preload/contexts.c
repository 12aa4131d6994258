/* The hooks on contexts: which is current, who may reach a pool's memory, and when that goes. */
#include "pool/private.h"
#include "preload/captures.h"
#include "preload/copies.h"

// NOLINTBEGIN(bugprone-macro-parentheses): the list brings its own
#define SWITCH(symbol, parameters, arguments)                                                      \
    CUresult hook_##symbol parameters                                                              \
    {                                                                                              \
        SP_HOOK_BEGIN(sp_real.real_##symbol, SP_UNWRAP arguments);                                 \
        sp_thread_note_switch();                                                                   \
        return sp_real.real_##symbol arguments;                                                    \
    }
// NOLINTEND(bugprone-macro-parentheses)

SP_SWITCHING_HOOKS(SWITCH)

HOOK(cuCtxEnablePeerAccess)(CUcontext peer, unsigned flags)
{
    SP_HOOK_BEGIN(REAL(cuCtxEnablePeerAccess), peer, flags);
    CUresult result = REAL(cuCtxEnablePeerAccess)(peer, flags);
    if (sp_hook_made_room(result, 0))
        result = REAL(cuCtxEnablePeerAccess)(peer, flags);
    /* Opening an IPC handle enables it unseen. */
    bool enabled = !result || result == CUDA_ERROR_PEER_ACCESS_ALREADY_ENABLED;
    streampool_status_t status = enabled ? sp_pool_add_accessor(peer) : STREAMPOOL_SUCCESS;
    return status ? sp_hook_result(status) : result;
}

#define MAKES_CONTEXT(real, context, ...)                                                          \
    SP_HOOK_BEGIN(real, context, __VA_ARGS__);                                                     \
    sp_thread_note_switch();                                                                       \
    CUresult result = (real)(context, __VA_ARGS__);                                                \
    if (sp_hook_made_room_on(device, result))                                                      \
        result = (real)(context, __VA_ARGS__);                                                     \
    if (!result)                                                                                   \
        sp_pool_watch_context(*(context));                                                         \
    return result

HOOK(cuDevicePrimaryCtxRetain)(CUcontext *context, CUdevice device)
{
    MAKES_CONTEXT(REAL(cuDevicePrimaryCtxRetain), context, device);
}

HOOK(cuCtxCreate_v2)(CUcontext *context, unsigned flags, CUdevice device)
{
    MAKES_CONTEXT(REAL(cuCtxCreate_v2), context, flags, device);
}

HOOK(cuCtxCreate_v3)
(CUcontext *context, void *affinities, int count, unsigned flags, CUdevice device)
{
    MAKES_CONTEXT(REAL(cuCtxCreate_v3), context, affinities, count, flags, device);
}

HOOK(cuCtxCreate_v4)(CUcontext *context, void *parameters, unsigned flags, CUdevice device)
{
    MAKES_CONTEXT(REAL(cuCtxCreate_v4), context, parameters, flags, device);
}

/*
 * By id, taken beforehand, because another thread may already have a new context with its handle.
 */
static unsigned long long id_of(CUcontext context)
{
    unsigned long long id = 0;
    return context && !sp_real.driver->context_id(context, &id) ? id : 0;
}

static void after_ending(sp_pool_t *pool, unsigned long long id, bool destroyed)
{
    sp_pool_end_destroy(pool, destroyed);
    if (destroyed && pool)
        sp_tagged_tidy(pool);
    if (destroyed) {
        sp_captures_forget(id);
        sp_copies_forget(id);
    }
}

/* A context that is detached from stays current until the last of its users lets go. */
static CUresult end_context(CUresult (*real)(CUcontext), CUcontext context, bool counts_users)
{
    unsigned long long id = id_of(context);
    if (!counts_users)
        sp_pool_wind_up(id);
    sp_pool_t *pool = sp_pool_begin_destroy(id);
    CUresult result = real(context);
    unsigned long long current = 0;
    bool stays =
        result || (counts_users && !sp_real.driver->context_id(NULL, &current) && current == id);
    after_ending(pool, id, !stays);
    return result;
}

#define ENDS_CONTEXT(hook, real, counts_users)                                                     \
    hook(CUcontext context)                                                                        \
    {                                                                                              \
        SP_HOOK_BEGIN(real, context);                                                              \
        return end_context(real, context, counts_users);                                           \
    }

ENDS_CONTEXT(HOOK(cuCtxDestroy), REAL(cuCtxDestroy), false)
ENDS_CONTEXT(HOOK(cuCtxDestroy_v2), REAL(cuCtxDestroy_v2), false)
ENDS_CONTEXT(HOOK(cuCtxDetach), REAL(cuCtxDetach), true)

/* Only the last release stops the context. Its handle stays safe to ask about. */
static CUresult stop_primary(CUresult (*real)(CUdevice), CUdevice device, bool counts_users)
{
    CUcontext context = sp_context_running_primary(device);
    unsigned long long id = id_of(context);
    if (!counts_users)
        sp_pool_wind_up(id);
    sp_pool_t *pool = sp_pool_begin_destroy(id);
    CUresult result = real(device);
    after_ending(pool, id, !result && id_of(context) != id);
    return result;
}

#define STOPS_PRIMARY(hook, real, counts_users)                                                    \
    hook(CUdevice device)                                                                          \
    {                                                                                              \
        SP_HOOK_BEGIN(real, device);                                                               \
        return stop_primary(real, device, counts_users);                                           \
    }

STOPS_PRIMARY(HOOK(cuDevicePrimaryCtxReset), REAL(cuDevicePrimaryCtxReset), false)
STOPS_PRIMARY(HOOK(cuDevicePrimaryCtxReset_v2), REAL(cuDevicePrimaryCtxReset_v2), false)
STOPS_PRIMARY(HOOK(cuDevicePrimaryCtxRelease), REAL(cuDevicePrimaryCtxRelease), true)
STOPS_PRIMARY(HOOK(cuDevicePrimaryCtxRelease_v2), REAL(cuDevicePrimaryCtxRelease_v2), true)
