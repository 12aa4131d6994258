#include "pool/ledger/quiet.h"

#include "base/clock.h"
#include "pool/pool.h"

#define LEAST_BOUND (64 * SP_MIB)
#define LONGEST_PAUSE (50 * SP_MILLISECOND)

enum {
    BOUND_SHARE = 8,
    /* An arena is quiet after this many refills by others, or after one for each of its fences. */
    QUIET_REFILLS = 4,
    LONGEST_PATIENCE = 4096,
    /*
     * The wait for the context may be long, or endless if a kernel is waiting for this thread. A
     * program with a fixed handful of streams leaves only so much, and is spared that wait.
     */
    TOLERATED_ARENAS = 4
};

/* A busy stream pauses too, as while its thread waits for a lock or for a processor. */
static bool seems_quiet(const sp_arena_t *arena)
{
    uint64_t refills = arena->pool->totals.refills - arena->last_active;
    if (refills <= QUIET_REFILLS)
        return false;
    return refills > sp_min(arena->budget.fences, LONGEST_PATIENCE) ||
           sp_now() > arena->last_active_at + LONGEST_PAUSE;
}

/* Spares most idle arenas their lock, which is slow for any thread but the arena's own. */
static bool may_hold_memory(const sp_arena_t *arena)
{
    return SP_LOAD(arena->budget.limit) || arena->accounted_cached || arena->owed;
}

bool sp_quiet_is_excessive(sp_pool_t *pool)
{
    SP_ASSERT_LOCKED(pool);
    uint64_t bytes = 0;
    size_t arenas = 0;
    SP_LIST_EACH (link, &pool->arenas.all) {
        sp_arena_t *arena = sp_arena_at(link);
        if (!seems_quiet(arena) || !may_hold_memory(arena))
            continue;
        sp_arena_lock_and_account(arena);
        uint64_t held = seems_quiet(arena) ? arena->cache.bytes + sp_use_bytes(arena->owed) : 0;
        sp_arena_account_and_unlock(arena);
        bytes += held;
        arenas += held > 0;
    }
    return arenas > TOLERATED_ARENAS &&
           bytes > sp_max(LEAST_BOUND, sp_totals_live(pool) / BOUND_SHARE);
}

void sp_quiet_defer(sp_pool_t *pool, bool every_arena)
{
    SP_ASSERT_LOCKED(pool);
    SP_LIST_EACH (link, &pool->arenas.all) {
        sp_arena_t *arena = sp_arena_at(link);
        if ((every_arena || seems_quiet(arena)) && may_hold_memory(arena)) {
            sp_parcel_pack_all(&pool->deferred.gathered, arena);
            sp_budget_reset(arena);
        }
    }
}
