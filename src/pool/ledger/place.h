/*
 * Where a claimed block goes when it is freed. Each function counts the free.
 *
 * A block with no use goes straight to the named place. A block with uses becomes pending instead,
 * and that place counts as one more use. Each use then goes to whatever will end it: an arena's
 * next fence, the deferred frees, a capture, the block's loans, or the quarantine.
 *
 * Everything here needs the pool's lock. After a failure the block is still claimed.
 */
#ifndef SP_POOL_LEDGER_PLACE_H
#define SP_POOL_LEDGER_PLACE_H

#include "pool/ledger/types.h"

/* After the work now on the arena's stream, which the caller need not be able to name. */
streampool_status_t sp_place_in_arena(sp_claim_t claim, sp_arena_t *arena);

/* After all the work now in the block's context. */
streampool_status_t sp_place_deferred(sp_claim_t claim);

/* For a caller who has waited for all the work in the block's context. */
void sp_place_awaited(sp_claim_t claim);

/* For a block that only this capture uses, and may reuse. See sp_capture_put(). */
void sp_place_in_capture(sp_claim_t claim, sp_capture_t *capture, sp_lane_t *lane);

#endif
