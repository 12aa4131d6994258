/*
 * A pool: all the device memory that we hold in one CUDA context.
 *
 * The pool is put together from one struct for each module. A module alone writes its struct, and
 * says in its header what guards each field. base/lock.h gives the order of the locks.
 *
 * Throughout src/pool, a function whose name ends in _unlocking needs the pool's lock, and drops
 * that lock for a while. After such a call, anything that the lock guards may have changed.
 */
#ifndef SP_POOL_POOL_H
#define SP_POOL_POOL_H

#include "base/lock.h"
#include "pool/context/door.h"
#include "pool/context/scrap.h"
#include "pool/context/wait.h"
#include "pool/context/witness.h"
#include "pool/growth/commit.h"
#include "pool/growth/grow.h"
#include "pool/growth/idle.h"
#include "pool/growth/neighbours.h"
#include "pool/growth/overflow.h"
#include "pool/growth/surplus.h"
#include "pool/ledger/allowance.h"
#include "pool/ledger/announcement.h"
#include "pool/ledger/arena.h"
#include "pool/ledger/capture.h"
#include "pool/ledger/ceiling.h"
#include "pool/ledger/deferred.h"
#include "pool/ledger/gap.h"
#include "pool/ledger/pages.h"
#include "pool/ledger/patience.h"
#include "pool/ledger/quarantine.h"
#include "pool/ledger/reserve.h"
#include "pool/ledger/slab.h"
#include "pool/ledger/totals.h"
#include "pool/ledger/use.h"

struct sp_pool {
    /* Fixed. */
    sp_pool_t *next; /* an older pool */
    sp_context_t context;
    CUdevice device;
    CUuuid uuid; /* of the device, whose number differs from process to process */
    uint64_t device_bytes;
    unsigned event_flags;

    atomic_bool retired; /* the context is gone; set under `lock` */
    sp_waits_t waits;
    sp_turns_t turns;

    /* The rest is guarded by `lock`. */
    SP_CACHE_ALIGNED pthread_mutex_t lock;
    sp_door_t door;
    sp_totals_t totals;
    sp_allowance_t allowance;
    sp_ceiling_t ceiling;
    sp_patience_t patience;
    sp_growth_t growth;
    sp_commits_t commits;
    sp_overflow_t overflow;
    sp_surplus_t surplus;
    sp_budgets_t budgets;
    sp_batches_t batches;
    sp_deferred_t deferred;
    sp_captures_t captures;
    sp_announcements_t announcements;
    sp_loans_t loans;
    sp_gaps_t gaps;
    sp_quarantine_t quarantine;
    sp_scraps_t scraps;
    sp_witness_t witness;
    sp_idle_t idle;
    sp_neighbours_t neighbours;
    sp_arenas_t arenas;
    sp_origin_t any_stream; /* of the blocks that any stream may use at once */
    sp_reserve_t reserve;
    sp_slabs_t slabs;
    sp_pages_t pages;
};

static inline void sp_pool_lock(sp_pool_t *pool)
{
    sp_lock(&pool->lock, SP_RANK_POOL);
}

static inline void sp_pool_unlock(sp_pool_t *pool)
{
    sp_unlock(&pool->lock, SP_RANK_POOL);
}

#define SP_ASSERT_LOCKED(pool) SP_ASSERT_HELD(&(pool)->lock, SP_RANK_POOL)

#endif
