/*
 * Graph capture. Include <streampool/streampool.h> instead of this file.
 *
 * A graph uses its blocks whenever it is launched, long after the calls that allocated and freed
 * them. So announce each capture:
 *
 *     streampool_capture_begin(&capture);
 *     cudaStreamBeginCapture(...);  ...  cudaStreamEndCapture(...);
 *     streampool_capture_end(capture);
 *     ... launch the graph ...
 *     streampool_capture_release(capture);
 *
 * A block that is allocated, freed or recorded as used on a capturing stream is then held: however
 * it is freed, it is not reused before the release, not even within the graph.
 *
 * Between begin and end, no thread's call waits for a whole context, since that would ruin the
 * capture. Trim returns only slabs that are idle already, streampool_free_sync() does not wait,
 * and running out of memory does not empty other streams' arenas.
 */
#ifndef STREAMPOOL_CAPTURE_H
#define STREAMPOOL_CAPTURE_H

#include <streampool/status.h>

#ifdef __cplusplus
extern "C" {
#endif

typedef struct streampool_capture streampool_capture_t;

/* For a capture in the current context. Captures that overlap in time hold each other's blocks. */
STREAMPOOL_API streampool_status_t streampool_capture_begin(streampool_capture_t **capture);

STREAMPOOL_API streampool_status_t streampool_capture_end(streampool_capture_t *capture);

/* The graph will not be launched again. Launches already queued may still be running. */
STREAMPOOL_API streampool_status_t streampool_capture_release(streampool_capture_t *capture);

#ifdef __cplusplus
}
#endif

#endif
