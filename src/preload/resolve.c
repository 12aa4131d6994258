/* Handing out hooks to programs that look the driver's functions up. */
#include "base/log.h"
#include "preload/hooks.h"

CUresult sp_hook_without_driver(void)
{
    static atomic_bool reported;
    if (!atomic_exchange(&reported, true))
        sp_log(SP_LOG_WARN, "%s", streampool_last_error());
    return CUDA_ERROR_NO_DEVICE;
}

/* A name does not tell its version, signature or default stream. The driver's answer does. */
void *sp_hook_swap(const sp_driver_t *driver, void *function)
{
#define SWAP(field, hook)                                                                          \
    if (function == (void *)driver->field)                                                         \
        return (void *)(hook);
    SP_HOOKS(SWAP)
#undef SWAP
    return function;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags)
{
    SP_HOOK_NEEDS(driver);
    CUresult result = driver->resolve_v1(name, function, version, flags);
    if (!result && function)
        *function = sp_hook_swap(driver, *function);
    return result;
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status)
{
    SP_HOOK_NEEDS(driver);
    CUresult result = driver->resolve_v2(name, function, version, flags, status);
    if (!result && function)
        *function = sp_hook_swap(driver, *function);
    return result;
}
