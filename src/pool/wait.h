/* Waiting on the host for whole contexts. Call these with no pool locked. */
#ifndef SP_POOL_WAIT_H
#define SP_POOL_WAIT_H

#include "pool/types.h"

/* Waits for the pool's context. SP_GATE_CLOSED, at once, during a capture. */
CUresult sp_wait_for_context(sp_pool_t *pool);

/* The same, and also for the contexts with peer access to it, as cudaFree does. */
CUresult sp_wait_for_users(sp_pool_t *pool);

/* Whether the pool's context is known to have no work. Does not wait for it. */
bool sp_wait_would_be_short(sp_pool_t *pool);

/* Notes that the current context has been given access to the memory of `owner`. */
SP_PRIVATE_API streampool_status_t sp_wait_add_peer(CUcontext owner);

#endif
