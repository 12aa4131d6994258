/* Adding up a pool's statistics. */
#ifndef SP_POOL_STATS_H
#define SP_POOL_STATS_H

#include "pool/types.h"

/* With the pool's lock held. Visits every arena. */
streampool_stats_t sp_stats_collect(sp_pool_t *pool);

#endif
