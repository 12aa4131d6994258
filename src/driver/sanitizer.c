#include "driver/sanitizer.h"

#include "driver/context.h"

#include <stdlib.h>
#include <string.h>

/* Profilers listen to NVTX too, and must see the pool as it usually is. */
bool sp_sanitizer_hears_nvtx(void)
{
    const char *library = getenv("NVTX_INJECTION64_PATH");
    return library && strstr(library, "libsanitizer-collection");
}

bool sp_sanitizer_is_attached(void)
{
    return sp_sanitizer_hears_nvtx() || getenv("NV_SANITIZER_INJECTION_PORT_BASE");
}

/* ---- Questions that give the same answers, with no call that fails ---- */

static sp_driver_t real;

/* A primary context keeps its handle through a reset, and stays current. */
static bool has_been_reset(CUcontext current)
{
    static _Atomic CUcontext primaries[64];
    CUdevice device = 0;
    int active = 0;
    if (real.context_device(&device) || (size_t)device >= SP_COUNT(primaries) ||
        real.primary_state(device, &(unsigned){0}, &active))
        return false;
    if (active && !primaries[device])
        primaries[device] = sp_context_running_primary(device);
    return !active && primaries[device] == current;
}

static CUresult require_context(void)
{
    CUcontext current = NULL;
    CUresult result = real.context_get(&current);
    if (result || !current)
        return result ? result : CUDA_ERROR_INVALID_CONTEXT;
    return has_been_reset(current) ? CUDA_ERROR_CONTEXT_IS_DESTROYED : CUDA_SUCCESS;
}

static CUresult context_id(CUcontext context, unsigned long long *id)
{
    CUcontext current = NULL;
    bool is_current = !context || (!real.context_get(&current) && current == context);
    CUresult result = is_current ? require_context() : CUDA_SUCCESS;
    return result ? result : real.context_id(context, id);
}

static CUresult context_device(CUdevice *device)
{
    CUcontext current = NULL;
    return real.context_get(&current) || current ? real.context_device(device)
                                                 : CUDA_ERROR_INVALID_CONTEXT;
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

/* The call for several attributes gives zeros for an address that is not allocated. */
static CUresult pointer_attribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    unsigned long long id = 0;
    CUpointer_attribute of_buffer = CU_POINTER_ATTRIBUTE_BUFFER_ID;
    return real.pointer_attributes(1, &of_buffer, &(void *){&id}, address) || id
               ? real.pointer_attribute(value, attribute, address)
               : CUDA_ERROR_INVALID_VALUE;
}

/* After a refusal the pool makes room, and so the program may never run out of memory. */
static CUresult alloc(CUdeviceptr *address, size_t size)
{
    size_t free_bytes = 0;
    size_t total = 0;
    size_t needed = size > SP_MIB ? sp_align_up(size, 2 * SP_MIB) : 0; /* in pages of its own */
    return real.memory_info(&free_bytes, &total) || needed <= free_bytes ? real.alloc(address, size)
                                                                         : CUDA_ERROR_OUT_OF_MEMORY;
}

void sp_sanitizer_quieten(sp_driver_t *table)
{
    real = *table;
    table->context_id = context_id;
    table->context_device = context_device;
    table->stream_capturing = stream_capturing;
    table->legacy_capturing = legacy_capturing;
    table->pointer_attribute = pointer_attribute;
    table->alloc = alloc;
}
