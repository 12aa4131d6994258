/* Waiting on the host for whole contexts. Call these with no pool locked. */
#ifndef SP_POOL_WAIT_H
#define SP_POOL_WAIT_H

#include "pool/types.h"

/* Waits for the pool's context. SP_GATE_CLOSED, at once, during a capture. */
CUresult sp_wait_for_context(sp_pool_t *pool);

/* The same, and also for the contexts with peer access to it, as cudaFree does. */
CUresult sp_wait_for_users(sp_pool_t *pool);

/* Waits for every context that is known to exist, the current one and `owner`'s among them. */
CUresult sp_wait_for_all(sp_pool_t *owner);

/*
 * During a capture, whether a free is allowed depends on the capture's mode and the thread's. So
 * this frees a tiny real allocation in the pool's context, and the driver waits or refuses.
 */
CUresult sp_wait_like_driver(sp_pool_t *pool);

/* Whether the contexts that can reach the pool's memory, or with NULL all, have no work just now.
 */
bool sp_wait_would_be_short(const sp_pool_t *owner);

/* Notes that the current context has been given access to the memory of `owner`. */
SP_PRIVATE_API streampool_status_t sp_wait_add_peer(CUcontext owner);

#endif
