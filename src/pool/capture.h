/* Calls on a stream that is capturing a graph. An announced capture is an arena that has no stream.
 */
#ifndef SP_POOL_CAPTURE_H
#define SP_POOL_CAPTURE_H

#include "pool/block.h"
#include "pool/gate.h"

/* Ask this first: during a capture the driver does not even tell a stream's id. */
SP_INLINE bool sp_capture_covers(CUstream stream)
{
    return sp_gate_is_closed() && sp_stream_is_capturing(stream);
}

streampool_status_t sp_capture_allocate(CUstream stream, sp_request_t request, uint64_t *address);

/* Makes the announced captures hold a block of the pool's. */
streampool_status_t sp_capture_hold(sp_pool_t *pool, sp_range_t *block);

streampool_status_t sp_capture_free(sp_claim_t claim);

#endif
