/* Giving slabs and chunks back to the store. */
#ifndef SP_POOL_GROWTH_SHRINK_H
#define SP_POOL_GROWTH_SHRINK_H

#include "pool/ledger/types.h"

/* Which idle memory goes back. Zeroed memory means all that ordinarily may. */
typedef struct sp_shrink {
    uint64_t keep;       /* at least this many bytes stay reserved */
    uint64_t keep_pages; /* and at least this many on pages */
    uint64_t keep_idle;  /* up to this many bytes stay idle, in the slabs that were used last */
    bool pages_stay;
    bool overflow_stays; /* its host memory makes no room on the device, and is slow to map again */
    bool slabs_stay;     /* so nothing waits for the device, and the pool need not be entered */
    bool last_resort;    /* the initial slab goes too, and those that the program's UCX exported */
    bool in_lull;        /* the caller has begun a lull, and a launch that waits ends the work */
} sp_shrink_t;

/* For an allocation that would otherwise fail. */
#define SP_SHRINK_FOR_ROOM ((sp_shrink_t){.overflow_stays = true, .last_resort = true})

/* The initial slab stays once peers may have mapped it. The caller has entered the pool. */
streampool_status_t sp_shrink_unlocking(sp_pool_t *pool, sp_shrink_t plan);

/* Whether the plan would return any slab. */
bool sp_shrink_has_a_slab(sp_pool_t *pool, sp_shrink_t plan);

/* Makes room: unmaps at least `wanted` bytes if it can, none of them `spared`. */
streampool_status_t sp_shrink_pages_unlocking(sp_pool_t *pool, uint64_t wanted, sp_run_t spared);

/* The same for chunks in host memory. */
streampool_status_t sp_shrink_overflow_unlocking(sp_pool_t *pool, uint64_t wanted, sp_run_t spared);

#endif
