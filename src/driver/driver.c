#include "driver/driver.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/option.h"
#include "driver/dlsym.h"
#include "driver/sanitizer.h"

#include <pthread.h>

sp_driver_t sp_cuda;

static pthread_mutex_t publish_lock = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool is_open; /* publishes `sp_cuda` and `is_simulated` */
static bool is_simulated;

/* Returns the name of a function that the library lacks, or NULL. */
static const char *resolve_all(void *library, sp_dlsym_t lookup, sp_driver_t *driver)
{
    const char *missing = NULL;
#define RESOLVE(field, symbol, ...)                                                                \
    driver->field = (CUresult(*)(__VA_ARGS__))lookup(library, #symbol);
    SP_DRIVER_FUNCTIONS(RESOLVE)
    SP_DRIVER_NEWER_FUNCTIONS(RESOLVE)
#undef RESOLVE
#define REQUIRE(field, symbol, ...) missing = driver->field ? missing : #symbol;
    SP_DRIVER_FUNCTIONS(REQUIRE)
#undef REQUIRE
    driver->library = library;
    return missing;
}

/* ---- Changes of a thread's context ---- */

static void ignore_switch(void) {}

void (*sp_driver_on_switch)(void) = ignore_switch;
static sp_driver_t unwrapped;

static CUresult set_context(CUcontext context)
{
    sp_driver_on_switch();
    return unwrapped.context_set(context);
}

static CUresult push_context(CUcontext context)
{
    sp_driver_on_switch();
    return unwrapped.context_push(context);
}

static CUresult pop_context(CUcontext *context)
{
    sp_driver_on_switch();
    return unwrapped.context_pop(context);
}

/* ---- Opening ---- */

/*
 * Calls the dynamic loader with no lock of ours held, because a library's constructor, which holds
 * the loader's lock, may be allocating. Threads may race here; the first to finish publishes.
 */
static streampool_status_t load(void)
{
    char file[STREAMPOOL_OPTION_VALUE_MAX];
    sp_option_text(SP_OPTION_DRIVER, file);
    void *library = dlopen(file, RTLD_NOW | RTLD_LOCAL);
    if (!library)
        return SP_FAIL(STREAMPOOL_ERROR_NO_DRIVER, "cannot load the CUDA driver: %s", dlerror());

    sp_dlsym_t lookup = SP_FIND_REAL_DLSYM();
    bool simulated = lookup(library, "sim_violations") != NULL;
    sp_driver_t driver;
    const char *missing = resolve_all(library, lookup, &driver);
    if (missing) {
        dlclose(library);
        return SP_FAIL(STREAMPOOL_ERROR_NO_DRIVER,
                       "%.200s has no %s: a driver for CUDA 12 or later is needed", file, missing);
    }
    pthread_mutex_lock(&publish_lock);
    if (!SP_LOAD(is_open)) {
        sp_cuda = unwrapped = driver;
        sp_cuda.context_set = set_context;
        sp_cuda.context_push = push_context;
        sp_cuda.context_pop = pop_context;
        if (sp_sanitizer_is_attached())
            sp_sanitizer_quieten(&sp_cuda);
        is_simulated = simulated;
        SP_RELEASE(is_open, true);
    }
    pthread_mutex_unlock(&publish_lock);
    return STREAMPOOL_SUCCESS;
}

const sp_driver_t *sp_driver_open(void)
{
    return SP_LIKELY(SP_ACQUIRE(is_open)) || !load() ? &sp_cuda : NULL;
}

const sp_driver_t *sp_driver_start(void)
{
    return sp_driver_open() && !sp_driver_status(sp_cuda.init(0), "cuInit") ? &sp_cuda : NULL;
}

bool sp_driver_is_open(void)
{
    return SP_ACQUIRE(is_open);
}

bool sp_driver_is_simulated(void)
{
    return sp_driver_is_open() && is_simulated;
}

streampool_status_t sp_driver_status(CUresult result, const char *call)
{
    if (result == CUDA_SUCCESS)
        return STREAMPOOL_SUCCESS;
    const char *name = NULL;
    if (sp_cuda.error_name(result, &name) != CUDA_SUCCESS || !name)
        name = "an error";
    sp_error_set((int)result, "%s failed with %s (%d)", call, name, (int)result);
    return STREAMPOOL_ERROR_CUDA;
}

static void forget(void)
{
    publish_lock = SP_FRESH_MUTEX;
}
SP_IN_FORKED_CHILD(forget)
