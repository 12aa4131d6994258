/* Capturing and launching graphs. */
#ifndef TESTS_SUPPORT_GRAPH_H
#define TESTS_SUPPORT_GRAPH_H

#include "support/device.h"

static const CUstreamCaptureMode capture_modes[] = {
    CU_STREAM_CAPTURE_MODE_GLOBAL,
    CU_STREAM_CAPTURE_MODE_THREAD_LOCAL,
    CU_STREAM_CAPTURE_MODE_RELAXED,
};

/* Ends the stream's capture. NULL if it was ruined. */
static inline CUgraphExec end_capture(CUstream stream)
{
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    CUresult result = cuStreamEndCapture(stream, &graph);
    EXPECT(result == CUDA_SUCCESS || result == CUDA_ERROR_STREAM_CAPTURE_INVALIDATED);
    if (!result) {
        EXPECT_OK(cuGraphInstantiateWithFlags(&executable, graph, 0));
        EXPECT_OK(cuGraphDestroy(graph));
    }
    return executable;
}

#endif
