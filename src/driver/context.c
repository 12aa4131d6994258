#include "driver/context.h"

#include "base/error.h"
#include "base/lock.h"

static _Thread_local struct {
    void (*hook)(void *);
    void *data;
} before_slow_call;

void sp_context_before_slow_call(void (*hook)(void *), void *data)
{
    before_slow_call.hook = hook;
    before_slow_call.data = data;
}

void sp_context_announce_slow_call(void)
{
    void (*hook)(void *) = before_slow_call.hook;
    before_slow_call.hook = NULL;
    if (hook)
        hook(before_slow_call.data);
}

streampool_status_t sp_context_identify(CUcontext handle, sp_context_t *context)
{
    context->handle = handle;
    return sp_driver_status(sp_cuda.context_id(handle, &context->id), "cuCtxGetId");
}

CUcontext sp_context_running_primary(CUdevice device)
{
    CUcontext context = NULL;
    unsigned flags = 0;
    int active = 0;
    if (sp_cuda.primary_state(device, &flags, &active) || !active ||
        sp_cuda.primary_retain(&context, device))
        return NULL;
    sp_cuda.primary_release(device);
    return context;
}

/* `stale` is the thread's context if that was destroyed, or NULL if it has none. */
static streampool_status_t adopt_primary(CUcontext stale, sp_context_t *context)
{
    CUdevice device = 0;
    if (stale && sp_cuda.context_device(&device) != CUDA_SUCCESS)
        device = 0;
    CUcontext primary = NULL;
    CUresult result = sp_cuda.primary_retain(&primary, device);
    if (result)
        return sp_driver_status(result, "cuDevicePrimaryCtxRetain");
    if (stale && stale != primary) {
        sp_cuda.primary_release(device);
        return sp_driver_status(CUDA_ERROR_CONTEXT_IS_DESTROYED, "cuCtxGetId");
    }
    result = sp_cuda.context_set(primary);
    return result ? sp_driver_status(result, "cuCtxSetCurrent")
                  : sp_context_identify(primary, context);
}

streampool_status_t sp_context_current(sp_context_t *context)
{
    if (!sp_driver_open())
        return STREAMPOOL_ERROR_NO_DRIVER;
    CUcontext handle = NULL;
    CUresult result = sp_cuda.context_get(&handle);
    if (!handle)
        sp_context_announce_slow_call();
    if (result && result != CUDA_ERROR_DEINITIALIZED) {
        if (!sp_driver_start())
            return STREAMPOOL_ERROR_NO_DRIVER;
        result = sp_cuda.context_get(&handle);
    }
    if (result)
        return sp_driver_status(result, "cuCtxGetCurrent");
    if (!handle)
        return adopt_primary(NULL, context);

    context->handle = handle;
    result = sp_cuda.context_id(handle, &context->id);
    if (result == CUDA_ERROR_CONTEXT_IS_DESTROYED)
        return adopt_primary(handle, context);
    return sp_driver_status(result, "cuCtxGetId");
}

streampool_status_t sp_context_of_stream(CUstream stream, sp_context_t *context)
{
    if (!sp_stream_is_explicit(stream))
        return sp_context_current(context);
    if (!sp_driver_open())
        return STREAMPOOL_ERROR_NO_DRIVER;
    CUcontext handle = NULL;
    void *green = NULL;
    CUresult result = sp_cuda.stream_contexts ? sp_cuda.stream_contexts(stream, &handle, &green)
                                              : sp_cuda.stream_context(stream, &handle);
    /* The stream's capture has failed, so its work will never run, and any context will do. */
    if (result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED)
        return sp_context_current(context);
    return result ? sp_driver_status(result, "cuStreamGetCtx")
                  : sp_context_identify(handle, context);
}

/* Only a stream can tell, and asking about a default stream could ruin a capture. */
streampool_status_t sp_context_memory_owner(const sp_context_t *context, sp_context_t *owner)
{
    sp_scope_t scope;
    CUstream stream = NULL;
    CUresult result = sp_context_enter(context, &scope);
    if (!result)
        result = sp_cuda.stream_create(&stream, CU_STREAM_NON_BLOCKING);
    streampool_status_t status =
        result ? sp_driver_status(result, "cuStreamCreate") : sp_context_of_stream(stream, owner);
    if (!result)
        sp_cuda.stream_destroy(stream);
    sp_context_leave(scope);
    return status;
}

bool sp_in_host_callback(void)
{
    CUcontext current = NULL;
    return sp_driver_is_open() && sp_cuda.context_get(&current) == CUDA_ERROR_NOT_PERMITTED;
}

CUresult sp_buffer_id(CUdeviceptr address, unsigned long long *id)
{
    CUresult result = sp_cuda.pointer_attribute(id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address);
    if (result)
        *id = 0;
    return sp_context_is_missing(result) ? CUDA_SUCCESS : result;
}

CUresult sp_buffer_ask(CUdeviceptr address, unsigned long long id, bool *gone)
{
    unsigned long long now = 0;
    CUresult result = sp_cuda.pointer_attribute(&now, CU_POINTER_ATTRIBUTE_BUFFER_ID, address);
    *gone = result ? result == CUDA_ERROR_INVALID_VALUE : id && now != id;
    return sp_context_is_missing(result) ? CUDA_SUCCESS : result; /* that is about this thread */
}

sp_scope_t sp_context_relax(void)
{
    sp_assert_may_call_driver();
    sp_scope_t scope = {.capture_mode = CU_STREAM_CAPTURE_MODE_RELAXED};
    scope.relaxed = sp_cuda.capture_mode(&scope.capture_mode) == CUDA_SUCCESS;
    return scope;
}

CUresult sp_context_enter(const sp_context_t *context, sp_scope_t *scope)
{
    sp_context_announce_slow_call();
    *scope = sp_context_relax();
    if (sp_context_is_current(context->id))
        return CUDA_SUCCESS;
    CUresult result = sp_cuda.context_push(context->handle);
    scope->pushed = result == CUDA_SUCCESS;
    return result;
}

void sp_context_leave(sp_scope_t scope)
{
    CUcontext popped = NULL;
    if (scope.pushed)
        sp_cuda.context_pop(&popped);
    if (scope.relaxed)
        sp_cuda.capture_mode(&scope.capture_mode);
}
