/* Slabs: the allocations that a pool takes from the driver. */
#ifndef SP_POOL_SLAB_H
#define SP_POOL_SLAB_H

#include "pool/export.h"

typedef enum sp_export {
    SP_EXPORTED_TO_PEERS = 1,
    SP_EXPORTED_BY_PROGRAM = 2
} sp_export_t;

typedef struct sp_slab {
    sp_list_t link;
    uint64_t start;
    uint64_t size;
    unsigned long long buffer_id;
    uint64_t ipc_serial; /* 0 until it is exported */
    sp_range_t *first;
    unsigned exports; /* a set of sp_export_t */
    bool initial;     /* made for the initial_size option */
} sp_slab_t;

static inline sp_slab_t *sp_slab_at(sp_list_t *link)
{
    return SP_LIST_ITEM(link, sp_slab_t, link);
}

static inline sp_slab_name_t sp_slab_name(sp_pool_t *pool, const sp_slab_t *slab)
{
    return (sp_slab_name_t){pool, slab->start, slab->size, slab->buffer_id};
}

/* The most that the pool could ever reserve. */
uint64_t sp_slab_capacity(const sp_pool_t *pool);

/* Whether that is the max_size option, and not the device's size. */
bool sp_slab_is_limited(const sp_pool_t *pool);

/*
 * With no pool locked: the slab that contains the address, with its pool and its start, or NULL.
 * The slab itself may be touched only if it is known to hold a live block.
 */
sp_slab_t *sp_slab_anywhere(uint64_t address, sp_pool_t **pool, uint64_t *start);

/* ---- With the pool's lock held. ---- */

/* Whether all of it is in the reserve. */
static inline bool sp_slab_is_idle(const sp_pool_t *pool, const sp_slab_t *slab)
{
    return sp_heap_has_chain(&pool->reserve, slab->first);
}

/* Whether it goes back to the driver only as a last resort. */
static inline bool sp_slab_is_kept(const sp_slab_t *slab)
{
    return slab->initial || slab->exports & SP_EXPORTED_BY_PROGRAM;
}

/* The slab that contains the address, or NULL. */
sp_slab_t *sp_slab_around(sp_pool_t *pool, uint64_t address);

/* The size of the largest slab, or 0. */
uint64_t sp_slab_largest(sp_pool_t *pool);

/* Counts a block that went straight back to the reserve. Reuse lengthens the steps of growth. */
void sp_slab_count_reuse(sp_pool_t *pool, uint64_t size);

void sp_slab_mark(sp_pool_t *pool, sp_slab_t *slab, sp_export_t export, bool marked);

/* Drops the slabs, and the live blocks in them, of a dead pool. */
void sp_slab_forget_all(sp_pool_t *pool);

/* ---- The same, with its context current. These drop the lock around their driver calls. ---- */

/*
 * Adds a slab of at least `span` bytes to the reserve. The caller has the turn to grow.
 * STREAMPOOL_ERROR_OUT_OF_MEMORY alone comes with no message, since it may not be final.
 */
streampool_status_t sp_slab_grow(sp_pool_t *pool, uint64_t span);

/*
 * Returns slabs that are wholly in the reserve, while at least `keep` bytes stay reserved. Only as
 * a last resort does it return the initial one, or one that the program's own UCX exported.
 */
streampool_status_t sp_slab_return_idle(sp_pool_t *pool, uint64_t keep, bool last_resort);

#endif
