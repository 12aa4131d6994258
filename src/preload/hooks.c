/* What the hooks share, and the hooks that hand the others out. */
#include "preload/hooks.h"

#include "base/fork.h"
#include "base/log.h"
#include "base/option.h"
#include "driver/dlsym.h"
#include "pool/private.h"
#include "preload/ucx.h"

#include <string.h>

sp_real_t sp_real;
static atomic_bool ready; /* publishes `sp_real` */
static pthread_mutex_t publish_lock = PTHREAD_MUTEX_INITIALIZER;

/* As in src/driver, no lock of ours is held while the dynamic loader runs. */
static SP_NOINLINE bool get_ready(void)
{
    static atomic_bool reported;
    sp_real_t real = {.driver = sp_driver_open()};
    if (!real.driver) {
        if (!atomic_exchange(&reported, true))
            sp_log(SP_LOG_WARN, "%s", streampool_last_error());
        return false;
    }
    sp_dlsym_t lookup = SP_FIND_REAL_DLSYM();
#define LOOK_UP(symbol, ...)                                                                       \
    real.real_##symbol = (__typeof__(real.real_##symbol))lookup(real.driver->library, #symbol);
    SP_HOOKS(LOOK_UP)
    dlerror(); /* the functions that an older driver lacks are no error of the program's */
    real.passthrough = sp_option_is_on(SP_OPTION_PASSTHROUGH);
    real.profile = sp_option_is_on(SP_OPTION_PROFILE);

    pthread_mutex_lock(&publish_lock);
    if (!SP_LOAD(ready)) {
        sp_real = real;
        if (!real.passthrough)
            sp_gate_trust_preload();
        SP_RELEASE(ready, true);
    }
    pthread_mutex_unlock(&publish_lock);
    return true;
}

bool sp_hooks_are_ready(void)
{
    return SP_LIKELY(SP_ACQUIRE(ready)) || get_ready();
}

CUresult sp_hook_result(streampool_status_t status)
{
    switch (status) {
    case STREAMPOOL_SUCCESS:
        return CUDA_SUCCESS;
    case STREAMPOOL_ERROR_OUT_OF_MEMORY:
    case STREAMPOOL_ERROR_SIZE_OVERFLOW:
    case STREAMPOOL_ERROR_HOST_MEMORY:
        return CUDA_ERROR_OUT_OF_MEMORY;
    case STREAMPOOL_ERROR_CUDA:
        return (CUresult)streampool_last_cuda_error();
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

/* ---- Handing out hooks ---- */

/*
 * A name does not tell its version, signature or default stream. The driver's answer does. Under a
 * profiler, the library that we opened can be a stand-in whose resolver answers with the functions
 * of the driver behind it; those are known by the name that they are exported under.
 */
void *sp_hook_swap(const char *name, void *function)
{
#define ENTRY(symbol, ...) {#symbol, (void *)sp_real.real_##symbol, (void *)hook_##symbol},
    const struct {
        const char *symbol;
        void *real, *hook;
    } entries[] = {SP_HOOKS(ENTRY)};
    if (!sp_real.profile && strncmp(name, "cuMemcpy", strlen("cuMemcpy")) == 0)
        return function;
    for (size_t i = 0; function && !sp_real.passthrough && i < SP_COUNT(entries); i++) {
        Dl_info info;
        if (!entries[i].real || strncmp(entries[i].symbol, name, strlen(name)) != 0)
            continue;
        if (function == entries[i].real || (dladdr(function, &info) && info.dli_saddr == function &&
                                            strcmp(info.dli_sname, entries[i].symbol) == 0 &&
                                            strstr(info.dli_fname, "libcuda.so")))
            return entries[i].hook;
    }
    return function;
}

HOOK(cuGetProcAddress)(const char *name, void **function, int version, cuuint64_t flags)
{
    SP_HOOK_BEGIN(REAL(cuGetProcAddress), name, function, version, flags);
    CUresult result = REAL(cuGetProcAddress)(name, function, version, flags);
    if (!result && function && !SP_CALLED_BY_UCX())
        *function = sp_hook_swap(name, *function);
    return result;
}

HOOK(cuGetProcAddress_v2)
(const char *name, void **function, int version, cuuint64_t flags,
 CUdriverProcAddressQueryResult *status)
{
    SP_HOOK_BEGIN(REAL(cuGetProcAddress_v2), name, function, version, flags, status);
    CUresult result = REAL(cuGetProcAddress_v2)(name, function, version, flags, status);
    if (!result && function && !SP_CALLED_BY_UCX())
        *function = sp_hook_swap(name, *function);
    return result;
}

static void forget(void)
{
    publish_lock = SP_FRESH_MUTEX;
}
SP_IN_FORKED_CHILD(forget)
