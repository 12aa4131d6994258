#include "driver/sanitizer.h"

#include <stdlib.h>
#include <string.h>

/* Profilers listen to NVTX too, and must see the pool as it usually is. */
bool sp_sanitizer_is_attached(void)
{
    static const char *const variables[] = {"NVTX_INJECTION64_PATH", "CUDA_INJECTION64_PATH"};
    for (size_t i = 0; i < SP_COUNT(variables); i++) {
        const char *library = getenv(variables[i]);
        if (library && strstr(library, "libsanitizer-collection"))
            return true;
    }
    return getenv("NV_SANITIZER_INJECTION_PORT_BASE");
}

/* ---- Questions that do not fail ---- */

static sp_driver_t real;

static CUresult require_context(void)
{
    CUcontext current = NULL;
    CUresult result = real.context_get(&current);
    return result || current ? result : CUDA_ERROR_INVALID_CONTEXT;
}

static CUresult context_id(CUcontext context, unsigned long long *id)
{
    CUresult result = context ? CUDA_SUCCESS : require_context();
    return result ? result : real.context_id(context, id);
}

static CUresult context_device(CUdevice *device)
{
    CUresult result = require_context();
    return result ? result : real.context_device(device);
}

static CUresult stream_capturing(CUstream stream, CUstreamCaptureStatus *status)
{
    bool is_default = stream == CU_STREAM_LEGACY || stream == CU_STREAM_PER_THREAD;
    CUresult result = is_default ? require_context() : CUDA_SUCCESS;
    return result ? result : real.stream_capturing(stream, status);
}

/*
 * The real question fails whenever a blocking stream captures. This one speaks only for the calling
 * thread's default stream, which is all that a call on that stream needs to know. The price is that
 * order/watch.c cannot guard against another thread's exit in the middle of a capture.
 */
static CUresult legacy_capturing(CUstream legacy, CUstreamCaptureStatus *status)
{
    (void)legacy;
    CUresult result = stream_capturing(CU_STREAM_PER_THREAD, status);
    return result || *status == CU_STREAM_CAPTURE_STATUS_NONE ? result
                                                              : CUDA_ERROR_STREAM_CAPTURE_IMPLICIT;
}

void sp_sanitizer_quieten(sp_driver_t *table)
{
    real = *table;
    table->context_id = context_id;
    table->context_device = context_device;
    table->stream_capturing = stream_capturing;
    table->legacy_capturing = legacy_capturing;
}
