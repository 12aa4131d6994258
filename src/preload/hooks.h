/*
 * What the hooks share. Refer to a hooked function only through HOOK() and REAL(), which cuda.h's
 * macros cannot rename.
 */
#ifndef SP_PRELOAD_HOOKS_H
#define SP_PRELOAD_HOOKS_H

#include "driver/graph.h"
#include "preload/hooked.h"

#include <streampool/streampool.h>

// NOLINTBEGIN(bugprone-macro-parentheses): `parameters` brings its own
#define SP_DECLARE_HOOK(symbol, parameters, ...)                                                   \
    __attribute__((visibility("default"))) CUresult hook_##symbol parameters __asm__(#symbol);
SP_HOOKS(SP_DECLARE_HOOK)

/* The driver's own functions. One that it lacks is NULL. */
typedef struct sp_real {
#define SP_DECLARE_REAL(symbol, parameters, ...) CUresult(*real_##symbol) parameters;
    SP_HOOKS(SP_DECLARE_REAL)
    const sp_driver_t *driver;
    bool passthrough, profile; /* the options, as they were at first */
} sp_real_t;
// NOLINTEND(bugprone-macro-parentheses)

extern sp_real_t sp_real;

#define HOOK(symbol) CUresult hook_##symbol
#define REAL(symbol) sp_real.real_##symbol

/* Fills sp_real, the first time. A program can find our exports on a machine with no driver. */
bool sp_hooks_are_ready(void);

/* Begins the hook of `real`, which is REAL(symbol). */
#define SP_HOOK_BEGIN(real, ...)                                                                   \
    do {                                                                                           \
        if (!sp_hooks_are_ready())                                                                 \
            return CUDA_ERROR_NO_DEVICE;                                                           \
        if (!(real))                                                                               \
            return CUDA_ERROR_NOT_SUPPORTED;                                                       \
        if (sp_real.passthrough)                                                                   \
            return (real)(__VA_ARGS__);                                                            \
    } while (0)

/* Our hook if `function`, found for `name`, is exactly one that we replace; else `function`. */
void *sp_hook_swap(const char *name, void *function);

/* What the driver would have said. Frameworks empty their caches only on its exact code. */
CUresult sp_hook_result(streampool_status_t status);

/*
 * After a call gave `result`: whether the call ran out of memory, and is worth trying again. `size`
 * is the device memory that the call needs, or 0 if that is not known.
 */
bool sp_hook_made_room(CUresult result, size_t size);

/* The same for a call that needs an unknown amount on a device which it names. */
bool sp_hook_made_room_on(CUdevice device, CUresult result);

#endif
