/*
 * From a caller's pointer to its block. A pointer into a context that is gone is foreign, since the
 * driver may have given the address to someone else. Call these with no pool locked.
 */
#ifndef SP_POOL_CONTEXT_BLOCK_H
#define SP_POOL_CONTEXT_BLOCK_H

#include "pool/ledger/origin.h"
#include "range/map.h"

/* The live block that contains `ptr`. */
streampool_status_t sp_block_around(const void *ptr, sp_range_t **block);

/* The origin of the live block that starts at `ptr`, or NULL. Sets *block if there is an origin. */
SP_INLINE const sp_origin_t *sp_block_find_origin(const void *ptr, sp_range_t **block)
{
    *block = sp_map_find((uintptr_t)ptr);
    return *block ? SP_ACQUIRE((*block)->origin) : NULL;
}

/* Says why a pointer is not the start of a live block. */
streampool_status_t sp_block_explain(const void *ptr);

/* Takes a live block out of circulation. Of two threads that claim one block, one fails. */
SP_INLINE streampool_status_t sp_block_claim(const void *ptr, sp_claim_t *claim)
{
    claim->block = sp_map_find((uintptr_t)ptr);
    claim->origin = claim->block ? atomic_exchange(&claim->block->origin, NULL) : NULL;
    if (SP_LIKELY(claim->origin))
        return STREAMPOOL_SUCCESS;
    streampool_status_t status = sp_block_explain(ptr);
    if (!status)
        __builtin_unreachable();
    return status;
}

/* Makes a claimed block live again, when its free fails. */
static inline void sp_block_restore(sp_claim_t claim)
{
    SP_RELEASE(claim.block->origin, claim.origin);
}

#endif
