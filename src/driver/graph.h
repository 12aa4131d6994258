/* Asking the driver about graph captures, in ways that never ruin one. */
#ifndef SP_DRIVER_GRAPH_H
#define SP_DRIVER_GRAPH_H

#include "driver/context.h"

/*
 * Whether it is certain that no blocking stream of the current context is capturing. Per-thread
 * default streams are blocking. A question about one of those contends with other threads, and this
 * question, which is about the legacy stream, does not.
 */
SP_INLINE bool sp_blocking_streams_run(void)
{
    CUstreamCaptureStatus status;
    return sp_cuda.legacy_capturing(CU_STREAM_LEGACY, &status) == CUDA_SUCCESS;
}

/*
 * Sets whether work queued on the stream would go into a graph, or ruin one. An error leaves that
 * open, so nothing that a capture forbids may follow an error.
 */
SP_PRIVATE_API CUresult sp_stream_ask_capture(CUstream stream, bool *capturing);

/* The same as a status. During a capture, `refusal` is its message. */
SP_PRIVATE_API streampool_status_t sp_stream_refuse_capture(CUstream stream, const char *refusal);

/* The place in a graph at which a capturing stream will add its next node. */
typedef struct sp_graph_place {
    CUgraph graph;              /* NULL if the capture has failed, or is another stream's */
    cuuint64_t capture_id;      /* never used again */
    const CUgraphNode *parents; /* of the next node; valid until the next call on the stream */
    size_t parent_count;
} sp_graph_place_t;

CUresult sp_graph_find_place(CUstream stream, sp_graph_place_t *place);

/* Sets *parents to an array of the nodes that `node` depends on, for sp_meta_free(), or to NULL. */
streampool_status_t sp_graph_list_parents(CUgraphNode node, CUgraphNode **parents, size_t *count);

#endif
