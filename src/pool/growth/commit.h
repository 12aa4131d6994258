/*
 * Growing by pages. Each function needs the pool's lock and the turn to grow, and the pool entered.
 */
#ifndef SP_POOL_GROWTH_COMMIT_H
#define SP_POOL_GROWTH_COMMIT_H

#include "pool/ledger/cut.h"
#include "store/paged.h"

/* Guarded by the turn to grow. */
typedef struct sp_commits {
    atomic_bool probed;           /* and the backing has been chosen; needs no lock to read */
    atomic_bool has_initial_size; /* as of that choice; needs no lock to read either */
    sp_paging_t paging;
} sp_commits_t;

/* Settles whether the next stream-ordered blocks lie on pages. */
void sp_commit_choose_backing_unlocking(sp_pool_t *pool);

/*
 * Maps chunks for the refill's block, unmapping idle ones if need be, and cuts the block.
 * STREAMPOOL_ERROR_OUT_OF_MEMORY comes with no message, also if pages turn out not to work.
 */
streampool_status_t sp_commit_unlocking(sp_refill_t *refill);

#endif
