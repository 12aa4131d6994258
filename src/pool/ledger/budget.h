/*
 * How much free memory an arena may keep to itself.
 *
 * Memory that an arena keeps is out of other streams' reach, and draws the arena's blocks away from
 * better fits elsewhere. But handing memory back costs a fence. So while the pool grows, an arena's
 * budget is at most the arena_size option, and less if many arenas share a small pool. Once the
 * pool has long stopped growing, the arena is settled, and its budget rises each time that it has
 * to fetch what it handed back. The next growth takes that away again.
 *
 * Pages come in many small steps, and would never let a busy arena earn anything. So under a demand
 * that is steady, new pages leave the budgets alone, unless the arenas keep so much that
 * the pool is crowded.
 *
 * A stream can go quiet, or be destroyed unseen, and its arena's memory then waits for the whole
 * context. So an arena has a budget of 0 until it is admitted. The first few threads are admitted
 * at once. Any other arena must first record enough fences to show that its stream is busy, and
 * each arena that is admitted raises that bar. quiet.h deals with what gets left behind all the
 * same.
 *
 * An arena over its budget hands back everything but its holes: the small free ranges beside its
 * own live blocks. Elsewhere, a hole could not merge with its neighbours when those are freed. An
 * arena that is settled also keeps some of its budget, or its very next request would be a refill.
 * An arena whose blocks have mostly been freed gives up even its holes.
 *
 * Handing back looks at every hole. So while the holes are very many, the budget is twice their
 * bytes, and the pool's growth does not lower it.
 */
#ifndef SP_POOL_LEDGER_BUDGET_H
#define SP_POOL_LEDGER_BUDGET_H

#include "pool/ledger/types.h"

/* One arena's. Guarded by the pool's lock, but the fast path reads the two limits. */
typedef struct sp_budget {
    _Atomic uint64_t limit;      /* the most that the arena may cache */
    _Atomic uint64_t idle_limit; /* the most that the arena may cache beyond its live bytes */
    uint64_t handed_back;        /* bytes that left the arena, and that it has not needed again */
    uint64_t for_many_holes;     /* the limit that the holes need while they are very many, or 0 */
    uint64_t largest_span;       /* that the arena needed a refill for */
    uint64_t refills_since_growth;
    uint64_t fences; /* that the arena has recorded since its last reset */
    bool admitted;
    uint64_t lot_start; /* the address after the last refill's block, if that was small; or 0 */
} sp_budget_t;

/* The pool's. Guarded by the pool's lock. */
typedef struct sp_budgets {
    uint64_t base;           /* the arena_size option */
    uint64_t deferred_limit; /* the deferred_size option */
    uint64_t admitted;       /* how many arenas are */
} sp_budgets_t;

SP_INLINE bool sp_budget_is_mostly_idle(const sp_budget_t *budget, uint64_t cached, uint64_t live)
{
    return cached > live + SP_LOAD(budget->idle_limit);
}

SP_INLINE bool sp_budget_is_exceeded(const sp_budget_t *budget, uint64_t cached, uint64_t live)
{
    return cached > SP_LOAD(budget->limit) || sp_budget_is_mostly_idle(budget, cached, live);
}

/* ---- With the pool's lock held. ---- */

/* For a new pool, and after each growth. Reads the options again, and lowers the budgets. */
void sp_budget_count_growth(sp_pool_t *pool, bool by_pages);

/* Forgets all that the arena has earned and needed, and its admission. */
void sp_budget_reset(sp_arena_t *arena);

/* Counts a fence that the arena has recorded. Returns whether that has admitted the arena. */
bool sp_budget_count_fence(sp_arena_t *arena);

/* Counts a refill that is about to look for `span` bytes. */
void sp_budget_count_refill(sp_arena_t *arena, uint64_t span);

/* Whether the pool has long stopped growing, as the arena sees it. */
bool sp_budget_is_settled(const sp_arena_t *arena);

/* How much a refill for a small block fetches, so that the next small blocks find room: a lot. */
uint64_t sp_budget_lot_size(const sp_arena_t *arena);

/* For after the arena fetched `bytes` from the reserve, or gained a binding. */
void sp_budget_earn(sp_arena_t *arena, uint64_t bytes);

/* ---- With the arena's lock held too. ---- */

/* What the arena keeps when it hands back. */
sp_keep_t sp_budget_keep(sp_arena_t *arena);

/* For after the arena handed back: makes room in the budget for the holes that stayed. */
void sp_budget_allow_holes(sp_arena_t *arena);

#endif
