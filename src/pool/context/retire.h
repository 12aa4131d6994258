/* Giving up a pool's spaces, which outlive its context. */
#ifndef SP_POOL_CONTEXT_RETIRE_H
#define SP_POOL_CONTEXT_RETIRE_H

#include "pool/ledger/types.h"

/*
 * Gives up the spaces that have no chunk, and in a retired pool all of them with their chunks. Does
 * nothing while another thread is changing the spaces. Call it with no pool locked.
 */
void sp_retire_spaces(sp_pool_t *pool);

/* Around such a change, with the pool's lock held. The second makes up for a retirement meanwhile.
 */
void sp_retire_hold_off(sp_pool_t *pool);
void sp_retire_allow_unlocking(sp_pool_t *pool);

#endif
