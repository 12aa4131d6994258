/*
 * Cutting a refill's block from the memory that is safe for the refill's stream: the stream's own
 * arena, and the reserve. If nothing fits, the status is SP_NO_ROOM. With the passthrough option,
 * nothing fits but the new slab that is given to sp_cut_from_idle().
 *
 * Everything here needs the pool's lock.
 */
#ifndef SP_POOL_LEDGER_CUT_H
#define SP_POOL_LEDGER_CUT_H

#include "pool/ledger/slab.h"

/* The answer of a source of memory, with no message, when the next source should try. */
#define SP_NO_ROOM STREAMPOOL_ERROR_OUT_OF_MEMORY

/* One request that an arena's cache could not serve. growth/refill.c finds memory for it. */
typedef struct sp_refill {
    sp_pool_t *pool;
    sp_origin_t *origin;
    sp_arena_t *arena; /* the origin's, or NULL */
    sp_shape_t shape;
    uint64_t span;          /* the block's rounded size, with room to align it unless it is plain */
    uint64_t loans_settled; /* the pool's count, as of this refill's last sweep */
    bool last_resort;       /* any memory will do: see reserve.h */
    bool overflows;         /* the device has no room, and the block is to lie in host memory */
    uint64_t address;       /* the result */
    bool wants_fence;       /* the arena does, now that the block is cut */
} sp_refill_t;

/* The tier in which new chunks for the block belong. */
sp_tier_t sp_refill_tier(const sp_refill_t *refill);

/* Counts the refill, for the statistics and for the policies. */
void sp_cut_begin(const sp_refill_t *refill);

/* Looks in the reserve, and at the arena's free ranges of `smallest` bytes or more. */
streampool_status_t sp_cut_best_fit(sp_refill_t *refill, uint64_t smallest);

/* The same without the arena's small holes, which can be very many. */
streampool_status_t sp_cut(sp_refill_t *refill);

/* The same after splitting an idle slab, whatever the allowance says. */
streampool_status_t sp_cut_from_idle(sp_refill_t *refill, sp_slab_t *slab);

/* From the reserve's host memory, where the others do not look. */
streampool_status_t sp_cut_overflow(sp_refill_t *refill);

#endif
