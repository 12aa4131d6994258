/*
 * A fence or a wait on a whole context ruins any graph capture running in it. The gate keeps
 * captures from beginning while one is made, and keeps it from being made while one runs. It is
 * one for the process, and knows the captures that are announced or that the preload sees.
 */
#ifndef SP_POOL_GATE_H
#define SP_POOL_GATE_H

#include "driver/context.h"

extern atomic_size_t sp_gate_captures __attribute__((visibility("hidden")));

/* Call these before a capture begins and after it has ended. */
SP_PRIVATE_API void sp_gate_close(void);
SP_PRIVATE_API void sp_gate_open(void);

SP_INLINE bool sp_gate_is_closed(void)
{
    return SP_UNLIKELY(SP_LOAD(sp_gate_captures));
}

/* The same, for the preload. */
SP_PRIVATE_API bool sp_gate_sees_a_capture(void);

/* What the calls below give while the gate is closed. */
#define SP_GATE_CLOSED CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED

/* Records all the context's work in the event. CUDA_ERROR_NOT_SUPPORTED before CUDA 12.5. */
CUresult sp_gate_record(const sp_context_t *context, CUevent event);

/* Waits for the context, which is current: outside the gate, if the driver allows. */
CUresult sp_gate_wait(const sp_context_t *context, CUevent event);

#endif
