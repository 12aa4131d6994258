/*
 * Overflow: with the overflow_size option, a block that the device cannot hold lies in host memory.
 *
 * Such blocks have spaces and a part of the reserve to themselves (ledger/pages.h), where no other
 * request looks. A freed one goes back there, and not to an arena (ledger/place.h). So a new block
 * overflows only if every source on the device has just failed.
 */
#ifndef SP_POOL_GROWTH_OVERFLOW_H
#define SP_POOL_GROWTH_OVERFLOW_H

#include "pool/ledger/cut.h"

/* Guarded by the turn to grow. */
typedef struct sp_overflow {
    bool probed, reported;
    sp_paging_t paging; /* of chunks in host memory */
} sp_overflow_t;

/*
 * For before the pool grows, with the turn to grow. Pages need a witness (context/witness.h), for
 * which a full device would have no room.
 */
void sp_overflow_prepare(sp_pool_t *pool);

/* The last source of memory for a refill. The caller holds no lock. */
streampool_status_t sp_overflow(sp_refill_t *refill);

#endif
