/* Slabs: the allocations that a pool takes from the driver. */
#ifndef SP_POOL_SLAB_H
#define SP_POOL_SLAB_H

#include "pool/types.h"

typedef struct sp_slab {
    sp_list_t link;
    uint64_t start;
    uint64_t size;
    unsigned long long buffer_id;
    uint64_t ipc_serial; /* 0 until it is exported */
    sp_range_t *first;
    bool initial; /* made for the initial_size option */
} sp_slab_t;

static inline sp_slab_t *sp_slab_at(sp_list_t *link)
{
    return SP_LIST_ITEM(link, sp_slab_t, link);
}

/* The most that the pool could ever reserve. */
uint64_t sp_slab_capacity(const sp_pool_t *pool);

/*
 * With no pool locked: the slab that contains the address, with its pool and its start, or NULL.
 * The slab itself may be touched only if it is known to hold a live block.
 */
sp_slab_t *sp_slab_anywhere(uint64_t address, sp_pool_t **pool, uint64_t *start);

/* ---- With the pool's lock held. ---- */

/* Drops the slabs, and the live blocks in them, of a dead pool. */
void sp_slab_forget_all(sp_pool_t *pool);

/* ---- The same, with its context current. These drop the lock around their driver calls. ---- */

/*
 * Adds a slab of at least `span` bytes to the reserve. The caller has the turn to grow.
 * STREAMPOOL_ERROR_OUT_OF_MEMORY alone comes with no message, since it may not be final.
 */
streampool_status_t sp_slab_grow(sp_pool_t *pool, uint64_t span);

/* Returns slabs that are wholly in the reserve, while at least `keep` bytes stay reserved. */
streampool_status_t sp_slab_return_idle(sp_pool_t *pool, uint64_t keep, bool even_initial);

#endif
