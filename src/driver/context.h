/* Naming a CUDA context, and making it current for a while. */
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

streampool_status_t sp_context_identify(CUcontext handle, sp_context_t *context);

/* The context of a stream that is not a default stream. */
streampool_status_t sp_context_of_stream(CUstream stream, sp_context_t *context);

bool sp_context_is_current(const sp_context_t *context);

/*
 * Whether an allocation of the context's has vanished, as they do when it is destroyed or reset.
 * That is the safe way to ask: the driver can crash on the handle of a destroyed context.
 */
bool sp_context_has_lost(const sp_context_t *context, CUdeviceptr address);

/* What sp_context_leave() must undo. */
typedef struct sp_scope {
    bool pushed;
} sp_scope_t;

/* Makes a context that still exists current. */
CUresult sp_context_enter(const sp_context_t *context, sp_scope_t *scope);

void sp_context_leave(sp_scope_t scope);

#endif
