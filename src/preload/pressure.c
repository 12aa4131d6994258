/* The hooks on calls that need device memory which we do not serve. */
#include "pool/private.h"
#include "preload/hooks.h"

// NOLINTBEGIN(bugprone-macro-parentheses): the lists bring their own
#define RETRY(symbol, parameters, arguments)                                                       \
    CUresult hook_##symbol parameters                                                              \
    {                                                                                              \
        SP_HOOK_BEGIN(sp_real.real_##symbol, SP_UNWRAP arguments);                                 \
        CUresult result = sp_real.real_##symbol arguments;                                         \
        return sp_hook_made_room(result, 0) ? sp_real.real_##symbol arguments : result;            \
    }

#define LAUNCH(symbol, parameters, arguments)                                                      \
    CUresult hook_##symbol parameters                                                              \
    {                                                                                              \
        SP_HOOK_BEGIN(sp_real.real_##symbol, SP_UNWRAP arguments);                                 \
        sp_launch_begin();                                                                         \
        CUresult result = sp_real.real_##symbol arguments;                                         \
        if (sp_hook_made_room(result, 0))                                                          \
            result = sp_real.real_##symbol arguments;                                              \
        sp_launch_end();                                                                           \
        return result;                                                                             \
    }
// NOLINTEND(bugprone-macro-parentheses)

SP_RETRYING_HOOKS(RETRY)
SP_LAUNCH_HOOKS(LAUNCH)

/* ---- Calls that say how much they need ---- */

/* `size` is evaluated only after a failure. It is 0 unless the call is for the current device. */
#define RETRY_FOR(size, real, ...)                                                                 \
    SP_HOOK_BEGIN(real, __VA_ARGS__);                                                              \
    CUresult result = (real)(__VA_ARGS__);                                                         \
    return result && sp_hook_made_room(result, size) ? (real)(__VA_ARGS__) : result

HOOK(cuMemAllocPitch_v2)
(CUdeviceptr *address, size_t *pitch, size_t width, size_t height, unsigned element)
{
    RETRY_FOR(width * height, REAL(cuMemAllocPitch_v2), address, pitch, width, height, element);
}

static bool is_current_device(int device)
{
    CUdevice current = 0;
    return !sp_real.driver->context_device(&current) && current == device;
}

HOOK(cuMemCreate)
(void *handle, size_t size, const CUmemAllocationProp *kind, unsigned long long flags)
{
    RETRY_FOR(kind && is_current_device(kind->location.id) ? size : 0, REAL(cuMemCreate), handle,
              size, kind, flags);
}
