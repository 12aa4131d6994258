/* cuGetProcAddress: the newest variant of a function that a given CUDA version knows. */
#include "sim/internal.h"

#include "driver/dlsym.h"

#include <stdio.h>
#include <string.h>

typedef struct variant {
    const char *name;
    int since;
    const char *suffix;
} variant_t;

/* Newest first. Any other function resolves to its _v2 if it has one. */
static const variant_t variants[] = {
    {"cuMemAlloc", 3020, "_v2"},        {"cuMemAlloc", 2000, ""},
    {"cuGetProcAddress", 12000, "_v2"}, {"cuGetProcAddress", 11030, ""},
    {"cuMemFreeAsync", 11020, ""},      {"cuCtxCreate", 12050, "_v4"},
};

/* With the C library's own dlsym, since a preload's would give its hooks. */
static void *export_named(const char *name, const char *suffix, const char *flavour)
{
    char symbol[128];
    snprintf(symbol, sizeof symbol, "%s%s%s", name, suffix, flavour);
    void *self = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    void *function = SP_FIND_REAL_DLSYM()(self, symbol);
    dlclose(self);
    return function;
}

static void *flavoured(const char *name, const char *suffix, cuuint64_t flags)
{
    bool per_thread = flags & CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM;
    void *function = per_thread ? export_named(name, suffix, "_ptsz") : NULL;
    return function ? function : export_named(name, suffix, "");
}

static CUdriverProcAddressQueryResult resolve(const char *name, int version, cuuint64_t flags,
                                              void **function)
{
    bool listed = false;
    *function = NULL;
    for (const variant_t *variant = variants; variant < variants + SP_COUNT(variants); variant++) {
        if (strcmp(variant->name, name) != 0)
            continue;
        listed = true;
        if (!*function && version >= variant->since)
            *function = flavoured(name, variant->suffix, flags);
    }
    if (!listed && strncmp(name, "cu", 2) == 0 && !(*function = flavoured(name, "_v2", flags)))
        *function = flavoured(name, "", flags);
    if (*function)
        return CU_GET_PROC_ADDRESS_SUCCESS;
    return listed ? CU_GET_PROC_ADDRESS_VERSION_NOT_SUFFICIENT
                  : CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND;
}

CUresult cuGetProcAddress_v2(const char *name, void **function, int version, cuuint64_t flags,
                             CUdriverProcAddressQueryResult *status)
{
    if (!name || !function)
        return CUDA_ERROR_INVALID_VALUE;
    CUdriverProcAddressQueryResult found = resolve(name, version, flags, function);
    if (status)
        *status = found;
    return CUDA_SUCCESS;
}

CUresult cuGetProcAddress(const char *name, void **function, int version, cuuint64_t flags)
{
    SIM_TRY(cuGetProcAddress_v2(name, function, version, flags, NULL));
    return *function ? CUDA_SUCCESS : CUDA_ERROR_NOT_FOUND;
}
