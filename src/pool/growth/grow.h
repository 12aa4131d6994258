/* Taking slabs from the store. */
#ifndef SP_POOL_GROWTH_GROW_H
#define SP_POOL_GROWTH_GROW_H

#include "pool/ledger/slab.h"

/* A turn queues the threads that need the same slow driver calls, so that one thread makes them. */
typedef struct sp_turns {
    pthread_mutex_t reclaim;
    pthread_mutex_t grow;
} sp_turns_t;

/* Guarded by the turn to grow. */
typedef struct sp_growth {
    bool tried_initial_size;
} sp_growth_t;

/* ---- With the pool's lock held, and the pool entered. ---- */

/* Brings the allowance up to date with the options, and with the device's free memory. */
streampool_status_t sp_grow_measure_unlocking(sp_pool_t *pool);

/* Takes the slab of the initial_size option, the first time. Otherwise as the next function. */
streampool_status_t sp_grow_initially_unlocking(sp_pool_t *pool, sp_shape_t shape,
                                                sp_slab_t **slab);

/*
 * Adds a slab to the reserve, from which a block of this shape can then be had. Idle chunks make
 * room for the slab if need be. The caller has the turn to grow, and has just measured.
 * STREAMPOOL_ERROR_OUT_OF_MEMORY comes with no message.
 */
streampool_status_t sp_grow_unlocking(sp_pool_t *pool, sp_shape_t shape, sp_slab_t **slab);

#endif
