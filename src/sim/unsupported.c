/* Functions that UCX links, for kinds of memory that the simulated driver does not have. */
#include "sim/internal.h"

#define UNSUPPORTED(name)                                                                          \
    __attribute__((visibility("default"))) CUresult refuse_##name(void) __asm__(#name);            \
    PATCHABLE CUresult refuse_##name(void)                                                         \
    {                                                                                              \
        SIM_TRY(call_without_lock(__func__));                                                      \
        return CUDA_ERROR_NOT_SUPPORTED;                                                           \
    }

UNSUPPORTED(cuMemPoolExportPointer)
UNSUPPORTED(cuMemPoolExportToShareableHandle)
UNSUPPORTED(cuMemPoolImportFromShareableHandle)
UNSUPPORTED(cuMemPoolImportPointer)
UNSUPPORTED(cuMemPoolSetAccess)
UNSUPPORTED(cuMemRangeGetAttribute)
