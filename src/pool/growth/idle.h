/*
 * A thread that gives memory back to the driver once it has lain idle for the idle_time option.
 *
 * Unmapping an idle chunk disturbs nothing, so the thread may do that at any time. Fencing a whole
 * context or returning a slab could ruin a capture or hold up a launch, so the thread does those
 * only under the preload, which sees both. give.h goes further, for a neighbour in need.
 */
#ifndef SP_POOL_GROWTH_IDLE_H
#define SP_POOL_GROWTH_IDLE_H

#include "pool/ledger/types.h"

/* What that thread remembers of a pool. Guarded by the pool's lock. */
typedef struct sp_idle {
    uint64_t calls_seen; /* the pool's allocations and frees, as of the last look */
} sp_idle_t;

/* ---- For any thread of our own that works on the pools. Call these with no pool locked. ---- */

/* Makes the process's exit wait for such work. Call this once CUDA has started. */
void sp_idle_watch_exit(void);

/* Returns false once the exit has begun. If not, sp_idle_end_work() must follow. */
bool sp_idle_begin_work(void);
void sp_idle_end_work(void);

/* Whether such a thread may use the pool's context and its events. */
bool sp_idle_may_enter(const sp_pool_t *pool);

void sp_idle_poll_fences(sp_pool_t *pool);

/* If the pool has pages, puts every arena's free memory behind a fence on the whole context. */
void sp_idle_defer_everything(sp_pool_t *pool);

#endif
