/*
 * What an allocation and a free do besides, under scrutiny (store/scrutiny.h), to expose each block
 * to a tool. The fast path has no part in this. Every freed block goes to the quarantine
 * (ledger/quarantine.h) and on to the reserve, so arenas cache nothing, and every allocation is a
 * refill. No thread owns its arena's lock, so every free takes the slow path.
 *
 * Call these with no pool locked.
 */
#ifndef SP_POOL_API_EXPOSE_H
#define SP_POOL_API_EXPOSE_H

#include "pool/growth/refill.h"
#include "store/scrutiny.h"

/* Allocates a block for the origin, whose stream the caller names. */
streampool_status_t sp_expose_allocate(sp_origin_t *origin, sp_shape_t shape, uint64_t *address);

SP_INLINE streampool_status_t sp_refill_or_expose(sp_origin_t *origin, sp_shape_t shape,
                                                  uint64_t *address)
{
    return (sp_scrutiny() ? sp_expose_allocate : sp_refill)(origin, shape, address);
}

/* The shape with a gap at its end, where an overrun hits no block. With no tool, the same shape. */
sp_shape_t sp_expose_widen(sp_pool_t *pool, sp_shape_t shape);

/* For a block of `size` bytes that a graph has cut in such a shape, from memory it had freed. */
void sp_expose_reused(uint64_t address, uint64_t size);

/* The work of a free, which leaves the block live if it fails. */
typedef streampool_status_t sp_release_t(sp_claim_t claim, sp_after_t after);

/* Frees the block with `release`. */
streampool_status_t sp_expose_free(sp_claim_t claim, sp_after_t after, sp_release_t *release);

#endif
