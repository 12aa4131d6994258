/* Getting all the free memory back into the reserve, and from there to the driver. */
#ifndef SP_POOL_GROWTH_RECLAIM_H
#define SP_POOL_GROWTH_RECLAIM_H

#include "pool/growth/shrink.h"

/*
 * Sweeps: moves all the pool's free memory to the reserve, but for what graphs and loans hold. The
 * caller has entered the pool, and has the turn to reclaim.
 */
streampool_status_t sp_reclaim_sweep_unlocking(sp_pool_t *pool);

/* ---- With no pool locked. ---- */

/* Returns idle memory, after a sweep if that is asked for. */
streampool_status_t sp_reclaim_trim(sp_pool_t *pool, sp_shrink_t plan, bool sweep);

/* The same in an entered pool, leaving the spare events, the scraps and the empty spaces. */
streampool_status_t sp_reclaim_idle(sp_pool_t *pool, sp_shrink_t plan, bool sweep);

/* The most that a trim of the pool could give back now. */
uint64_t sp_reclaim_idle_bytes(sp_pool_t *pool);

/* The most that the device's pools could give up as a last resort. */
uint64_t sp_reclaim_releasable(CUdevice device);

/* The same, without what graphs and transfers hold, or what may be the driver's already. */
uint64_t sp_reclaim_available(CUdevice device);

#endif
