/* Waiting for a whole context, which releases memory that no stream of ours can fence. */
#ifndef SP_POOL_RECLAIM_H
#define SP_POOL_RECLAIM_H

#include "pool/types.h"

/*
 * Moves all the pool's free memory to the reserve. The caller has the turn to reclaim and holds
 * the pool's lock, which this drops while it waits. The pool's context is current.
 */
streampool_status_t sp_reclaim_all(sp_pool_t *pool);

/* Waits, as cudaFree does, for the pool's context and for those with peer access to it. */
CUresult sp_reclaim_wait_for_users(sp_pool_t *pool);

/* Notes that the current context has been given access to the memory of `owner`. */
SP_PRIVATE_API streampool_status_t sp_reclaim_add_peer(CUcontext owner);

#endif
