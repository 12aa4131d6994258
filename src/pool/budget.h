/*
 * How much free memory an arena may keep to itself.
 *
 * What it keeps is out of other streams' reach until the pool runs dry, and what it hands back
 * costs a fence. What it keeps also draws its requests away from better fits elsewhere. So an arena
 * starts with the arena_size option, and goes back to that whenever the pool has to grow. Once the
 * pool has been calm for a while, it earns more each time that it fetches what it handed back.
 *
 * Over its budget, it hands back everything but the holes between its own live blocks. Given away,
 * those could not merge when their neighbours are freed, and the pool would crumble. Whatever it
 * has earned, an arena whose blocks have mostly been freed gives up even its holes.
 *
 * Handing back looks at every hole. So while those are very many, the budget is twice their bytes,
 * and outlasts the pool's growth.
 */
#ifndef SP_POOL_BUDGET_H
#define SP_POOL_BUDGET_H

#include "pool/types.h"

/* ---- With the arena's lock held. ---- */

SP_INLINE bool sp_budget_is_mostly_idle(const sp_arena_t *arena)
{
    return arena->cache.bytes > arena->live + SP_LOAD(arena->idle_budget);
}

SP_INLINE bool sp_budget_is_exceeded(const sp_arena_t *arena)
{
    return arena->cache.bytes > SP_LOAD(arena->budget) || sp_budget_is_mostly_idle(arena);
}

/* Whether a caller who can name the arena's stream should hand back. */
SP_INLINE bool sp_budget_wants_fence(const sp_arena_t *arena)
{
    return sp_budget_is_exceeded(arena) || arena->owed;
}

/* ---- While visiting the arena. ---- */

/* What it keeps when it hands back. */
sp_keep_t sp_budget_keep(sp_arena_t *arena);

/* After it handed back: makes room in the budget for the holes that stayed. */
void sp_budget_allow_holes(sp_arena_t *arena);

/* ---- With the pool's lock held. ---- */

/* Reads the arena_size and deferred_size options. */
void sp_budget_load_base(sp_pool_t *pool);

/* Forgets what the arena has earned. */
void sp_budget_reset(sp_arena_t *arena);

/* After the arena fetched `bytes` from the pool, or gained a binding. */
void sp_budget_earn(sp_arena_t *arena, uint64_t bytes);

/* After the pool grew. */
void sp_budget_reset_all(sp_pool_t *pool);

/* How much to fetch for a small request. */
uint64_t sp_budget_lot_size(const sp_arena_t *arena);

#endif
