/* The driver functions that the preload replaces. */
#ifndef SP_PRELOAD_HOOKS_H
#define SP_PRELOAD_HOOKS_H

#include "driver/driver.h"

#undef cuGetProcAddress

/* Each hook, with the field of sp_driver_t that holds the function which it replaces. */
#define SP_HOOKS(X)                                                                                \
    X(alloc, cuMemAlloc_v2)                                                                        \
    X(free, cuMemFree_v2)                                                                          \
    X(free_async, cuMemFreeAsync)                                                                  \
    X(free_async_ptsz, cuMemFreeAsync_ptsz)                                                        \
    X(ipc_export, cuIpcGetMemHandle)                                                               \
    X(context_destroy, cuCtxDestroy_v2)                                                            \
    X(enable_peer, cuCtxEnablePeerAccess)                                                          \
    X(resolve_v1, cuGetProcAddress)                                                                \
    X(resolve_v2, cuGetProcAddress_v2)

#define SP_HOOK_EXPORT(field, hook)                                                                \
    __attribute__((visibility("default"))) __typeof__ (*((sp_driver_t *)0)->field)(hook);
SP_HOOKS(SP_HOOK_EXPORT)
#undef SP_HOOK_EXPORT

/* Begins a hook. A program can find our exports on a machine that has no driver. */
#define SP_HOOK_NEEDS(driver)                                                                      \
    const sp_driver_t *driver = sp_driver_open();                                                  \
    if (!(driver))                                                                                 \
    return sp_hook_without_driver()

CUresult sp_hook_without_driver(void);

/* Our hook if `function` is exactly one that we replace, else `function`. */
void *sp_hook_swap(const sp_driver_t *driver, void *function);

#endif
