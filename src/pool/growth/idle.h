/*
 * A thread that gives memory back to the driver once it has lain idle for the idle_time option.
 *
 * Unmapping an idle chunk disturbs nothing, so the thread may do that at any time. Fencing a whole
 * context or returning a slab could ruin a capture or hold up a launch, so the thread does those
 * only under the preload, which sees both.
 */
#ifndef SP_POOL_GROWTH_IDLE_H
#define SP_POOL_GROWTH_IDLE_H

#include "pool/ledger/types.h"

/* What that thread remembers of a pool. Guarded by the pool's lock. */
typedef struct sp_idle {
    uint64_t calls_seen; /* the pool's allocations and frees, as of the last look */
} sp_idle_t;

#endif
