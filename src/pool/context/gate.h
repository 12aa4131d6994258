/*
 * A fence on a whole context ruins any graph capture that is running in the context. The gate says
 * whether such a fence is safe, and keeps captures from beginning while one is recorded.
 *
 * The gate is open only while the pool knows that no capture is running. That takes the preload,
 * which sees every capture, or the option captures=announced. While the gate is closed, calls must
 * ask the driver whether their stream is capturing. There is one gate for the process.
 */
#ifndef SP_POOL_CONTEXT_GATE_H
#define SP_POOL_CONTEXT_GATE_H

#include "base/option.h"
#include "driver/graph.h"
#include "pool/private.h"

typedef struct sp_gate {
    atomic_size_t captures;  /* running, and announced or seen by the preload */
    atomic_bool preloaded;   /* the preload reports every capture */
    atomic_bool distrustful; /* a framework may capture unannounced, whatever the option says */
} sp_gate_t;

extern sp_gate_t sp_gate __attribute__((visibility("hidden")));

/* Whether a capture is known to be running. */
SP_INLINE bool sp_gate_has_captures(void)
{
    return SP_UNLIKELY(SP_LOAD(sp_gate.captures));
}

/* Whether a capture could run without the pool's knowing. */
SP_INLINE bool sp_gate_may_miss_captures(void)
{
    bool unannounced = SP_LOAD(sp_option_numbers[SP_OPTION_CAPTURES]) == SP_CAPTURES_DETECT ||
                       SP_LOAD(sp_gate.distrustful);
    return unannounced && !SP_LOAD(sp_gate.preloaded);
}

/* Whether a capture may be running. */
SP_INLINE bool sp_gate_is_closed(void)
{
    return sp_gate_may_miss_captures() || sp_gate_has_captures();
}

/*
 * Sets whether the stream is capturing, with no driver call while the gate is open. Ask this first:
 * during a capture, even a question about a stream's id ruins the capture.
 */
SP_INLINE streampool_status_t sp_gate_ask_capture(CUstream stream, bool *capturing)
{
    *capturing = false;
    CUresult result = sp_gate_is_closed() ? sp_stream_ask_capture(stream, capturing) : CUDA_SUCCESS;
    return SP_LIKELY(!result) ? STREAMPOOL_SUCCESS
                              : sp_driver_status(result, "cuStreamIsCapturing");
}

/* Records all the context's work in the event if that is allowed, and sets whether it did. */
CUresult sp_gate_record(const sp_context_t *context, CUevent event, bool *recorded);

#endif
