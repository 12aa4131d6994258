/*
 * Growing by pages. Each function needs the pool's lock and the turn to grow, and the pool entered.
 */
#ifndef SP_POOL_GROWTH_COMMIT_H
#define SP_POOL_GROWTH_COMMIT_H

#include "pool/ledger/site.h"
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

/* ---- Its two steps, for overflow.c. The caller holds off the pool's retirement. ---- */

/* Chooses a site (ledger/site.h), in a new space if need be. */
streampool_status_t sp_commit_find_site_unlocking(const sp_refill_t *refill, bool alone,
                                                  sp_site_t *site);

/* Maps chunks for a coming range, which then joins the reserve, or else is vacant again. */
streampool_status_t sp_commit_fill_unlocking(sp_pool_t *pool, const sp_paging_t *paging,
                                             sp_range_t *coming, uint64_t chunk_size);

#endif
