/* Adding the ledger up, in the public structs. Everything here needs the pool's lock. */
#ifndef SP_POOL_LEDGER_STATS_H
#define SP_POOL_LEDGER_STATS_H

#include "pool/ledger/types.h"

/* Locks each arena in turn. */
streampool_stats_t sp_stats_collect(sp_pool_t *pool);

/* Whether a sweep would add to the reserve. Locks each arena in turn. */
bool sp_stats_any_unswept(sp_pool_t *pool);

/* About the size of the largest free range. Locks each arena in turn. */
uint64_t sp_stats_largest_free(sp_pool_t *pool);

/* Passes each row of streampool_list_arenas() to `take`. */
void sp_stats_list_rows(sp_pool_t *pool, void (*take)(void *, const streampool_arena_stats_t *),
                        void *data);

void sp_stats_reset_peaks(sp_pool_t *pool);

/* Too low by any overflowed blocks that are still pending. */
uint64_t sp_stats_live_on_device(sp_pool_t *pool);

#endif
