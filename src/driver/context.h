/* Asking the driver about contexts, and making one current for a while. */
#ifndef SP_DRIVER_CONTEXT_H
#define SP_DRIVER_CONTEXT_H

#include "driver/driver.h"

/* A handle can outlive its context and name a new one; an id never does. */
typedef struct sp_context {
    CUcontext handle;
    unsigned long long id;
} sp_context_t;

/*
 * The calling thread's context. As in the runtime, a thread with none gets the primary context of
 * device 0, and a primary context that was reset is started again.
 */
SP_PRIVATE_API streampool_status_t sp_context_current(sp_context_t *context);

SP_PRIVATE_API streampool_status_t sp_context_identify(CUcontext handle, sp_context_t *context);

/* The device's primary context if that is running, else NULL. Waits for a reset that has begun. */
SP_PRIVATE_API CUcontext sp_context_running_primary(CUdevice device);

SP_INLINE bool sp_stream_is_explicit(CUstream stream)
{
    return stream && stream != CU_STREAM_LEGACY && stream != CU_STREAM_PER_THREAD;
}

/* The context of a stream that is not 0. For a green context's own stream, the primary one. */
SP_PRIVATE_API streampool_status_t sp_context_of_stream(CUstream stream, sp_context_t *context);

/*
 * The context that owns the memory which `context` allocates. A green context has no memory of its
 * own: that of its primary context serves it, and outlives it.
 */
streampool_status_t sp_context_memory_owner(const sp_context_t *context, sp_context_t *owner);

/* Whether this thread is running a stream's host callback, where the driver refuses most calls. */
SP_PRIVATE_API bool sp_in_host_callback(void);

/* Whether a question failed in one of the ways that mean the thread has no context that works. */
SP_INLINE bool sp_context_is_missing(CUresult result)
{
    return result == CUDA_ERROR_INVALID_CONTEXT || result == CUDA_ERROR_CONTEXT_IS_DESTROYED ||
           result == CUDA_ERROR_INVALID_VALUE || result == CUDA_ERROR_NOT_INITIALIZED ||
           result == CUDA_ERROR_DEINITIALIZED;
}

/* This also reveals a device reset. */
SP_INLINE bool sp_context_is_current(unsigned long long id)
{
    unsigned long long current;
    return sp_cuda.context_id(NULL, &current) == CUDA_SUCCESS && current == id;
}

/* The driver's number for the allocation at this address, never used again; or 0 if it has none. */
CUresult sp_buffer_id(CUdeviceptr address, unsigned long long *id);

/*
 * Sets whether that allocation has vanished, as allocations do when their context is destroyed or
 * reset. That is the safe way to ask: the driver can crash on the handle of a destroyed context. An
 * error leaves the question open.
 */
SP_PRIVATE_API CUresult sp_buffer_ask(CUdeviceptr address, unsigned long long id, bool *gone);

/*
 * Has `hook` called once, just before this thread next starts CUDA or enters a context, which it
 * does ahead of any driver call that can take long. An interpreter lets go of its lock there, and
 * keeps it through the calls that never get that far. NULL takes the hook back.
 */
SP_PRIVATE_API void sp_context_before_slow_call(void (*hook)(void *), void *data);

/* Calls that hook now, for a step that can take long in no context. */
void sp_context_announce_slow_call(void);

/* What sp_context_leave() must undo. */
typedef struct sp_scope {
    bool pushed;
    bool relaxed;
    CUstreamCaptureMode capture_mode;
} sp_scope_t;

/* Lets this thread allocate and query events without ruining a graph capture. */
SP_PRIVATE_API sp_scope_t sp_context_relax(void);

/* The same, and makes a context that still exists current. Leave it even if this fails. */
SP_PRIVATE_API CUresult sp_context_enter(const sp_context_t *context, sp_scope_t *scope);

SP_PRIVATE_API void sp_context_leave(sp_scope_t scope);

#endif
