/*
 * The reserve is the free memory that no queued work can touch, so that any stream may have it. Its
 * heap has the free ranges of the split slabs, slab.h keeps the idle slabs, and pages.h the free
 * ranges on pages.
 *
 * Plain blocks lie in slabs. So do the others while the backing is plain. Otherwise those lie in
 * the initial slab if it has room, and else on pages. As a last resort they lie anywhere.
 *
 * Everything here needs the pool's lock.
 */
#ifndef SP_POOL_LEDGER_RESERVE_H
#define SP_POOL_LEDGER_RESERVE_H

#include "pool/ledger/slab.h"

typedef struct sp_reserve {
    uint64_t fewest_bytes; /* since sp_reserve_restart_low_mark() */
    /* The backing's reason as of the last growth, or NULL for pages. Needs no lock to read. */
    const char *_Atomic why_plain;
    sp_heap_t heap;
} sp_reserve_t;

/* One of the reserve's heaps, as a place to look for a block. */
typedef struct sp_offer {
    sp_heap_t *heap;
    sp_tier_t tier;
    bool with_idle_slabs; /* one of those may be split instead */
} sp_offer_t;

enum {
    SP_MOST_OFFERS = 4
};

/* Whether a new block of this shape belongs on pages. */
bool sp_reserve_is_paged(const sp_pool_t *pool, sp_shape_t shape);

/* Lists the places for a block, the best first, and returns their number. */
size_t sp_reserve_list_offers(sp_pool_t *pool, sp_shape_t shape, bool last_resort,
                              sp_offer_t offers[SP_MOST_OFFERS]);

/* The one way into the reserve, for a range that no queued work can touch. */
void sp_reserve_put(sp_pool_t *pool, sp_range_t *range);

/* The same for a range that was pending. */
void sp_reserve_settle(sp_pool_t *pool, sp_range_t *range);

/*
 * Issues a block for any stream from the reserve's best fit. If nothing fits, the status is
 * STREAMPOOL_ERROR_OUT_OF_MEMORY with no message.
 */
streampool_status_t sp_reserve_issue(sp_pool_t *pool, sp_shape_t shape, bool last_resort,
                                     uint64_t *address);

/* Takes a range for a block out of the reserve's host memory. */
streampool_status_t sp_reserve_take_overflow(sp_pool_t *pool, sp_shape_t shape, sp_range_t **block);

/*
 * Splits an idle slab for a block and returns the slab, if the allowance lets it and the slab is
 * smaller than the free range that the block would get otherwise. Else NULL.
 */
sp_slab_t *sp_reserve_split_better(sp_pool_t *pool, sp_shape_t shape, uint64_t other_size);

/* Call this after taking bytes out of the reserve for a block. */
void sp_reserve_note_low_mark(sp_pool_t *pool);

/* Returns the fewest bytes that the reserve has had since the last call. */
uint64_t sp_reserve_restart_low_mark(sp_pool_t *pool);

#endif
