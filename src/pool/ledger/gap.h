/*
 * Under compute-sanitizer a block has a gap behind it, so that an overrun hits no other block. The
 * gap is part of the block's range, and of the slack in its label.
 *
 * A gap can cost far more than its length, as when a block of whole pages needs one more page. So
 * gaps have a share of the memory, and a block that would pass that share gets none.
 *
 * Everything here needs the pool's lock.
 */
#ifndef SP_POOL_LEDGER_GAP_H
#define SP_POOL_LEDGER_GAP_H

#include "pool/ledger/types.h"

typedef struct sp_gaps {
    uint64_t cost; /* of the live blocks' gaps, in bytes */
} sp_gaps_t;

/* The length of the gap that a new block of this size should have, which may be 0. */
uint64_t sp_gap_length(const sp_pool_t *pool, uint64_t size);

/* Counts the gap of a block that has its label, and counts it no more. */
void sp_gap_begin(sp_pool_t *pool, const sp_range_t *block);
void sp_gap_end(sp_pool_t *pool, const sp_range_t *block);

#endif
