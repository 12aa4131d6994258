#include "pool/budget.h"

#include "base/option.h"
#include "pool/arena.h"

/* Small requests are fetched this much at a time, so that a stream's blocks lie together. */
#define LOT_SIZE (2 * SP_MIB)

/* Both of these scale with the arena's largest request, up to a limit. */
#define HOLE_SIZE_LIMIT (128 * SP_MIB)
#define IDLE_BUDGET_LIMIT (512 * SP_MIB)

enum {
    HOLE_REQUESTS = 2,
    IDLE_REQUESTS = 32,
    /* This many refills cost about as much as the slab that they may save. */
    CALM_REFILLS = 512,
    /* It takes this many round trips of some bytes to earn the right to keep them. */
    TRIPS_TO_EARN = 8,
    /*
     * An explicit stream can be destroyed unseen, which parks what its arena holds. So until it
     * has shown by this many fences that it is here to stay, it keeps nothing.
     */
    PROBATION_FENCES = 32
};

static bool keeps_nothing(const sp_arena_t *arena)
{
    streampool_arena_kind_t kind = arena->stream.kind;
    if (kind == STREAMPOOL_ARENA_SYNC || !arena->pool->base_budget)
        return true;
    return kind == STREAMPOOL_ARENA_STREAM && !arena->bindings &&
           arena->fences_recorded < PROBATION_FENCES;
}

static bool is_calm(const sp_arena_t *arena)
{
    return arena->calm_refills >= CALM_REFILLS;
}

static void set_budget(sp_arena_t *arena, uint64_t budget)
{
    uint64_t base = arena->pool->base_budget;
    if (arena->stream.kind == STREAMPOOL_ARENA_DEFERRED) {
        /*
         * A fence on a busy context holds up every launch, so the batches are as large as they can
         * be while the rest of the limit keeps the device fed.
         */
        SP_STORE(arena->budget, arena->pool->deferred_limit / 5 * 4);
        SP_STORE(arena->idle_budget, SP_LOAD(arena->budget));
        return;
    }
    SP_STORE(arena->budget, keeps_nothing(arena) ? 0 : sp_max(budget, base));
    SP_STORE(arena->idle_budget,
             base + sp_min(IDLE_REQUESTS * arena->largest_request, IDLE_BUDGET_LIMIT));
}

static uint64_t hole_size(const sp_arena_t *arena)
{
    if (keeps_nothing(arena) || sp_budget_is_mostly_idle(arena))
        return 0;
    uint64_t usual = sp_min(HOLE_REQUESTS * arena->largest_request, HOLE_SIZE_LIMIT);
    return sp_max(LOT_SIZE, is_calm(arena) ? sp_min(usual, arena->live) : 0);
}

sp_keep_t sp_budget_keep(sp_arena_t *arena)
{
    sp_keep_t keep = {arena, hole_size(arena), arena->lot_start, sp_budget_lot_size(arena)};
    arena->lot_start = 0;
    return keep;
}

/* With a margin in proportion, since finding the holes takes time in proportion too. */
void sp_budget_allow_holes(sp_arena_t *arena)
{
    uint64_t holes = arena->cache.bytes;
    bool crumbled = sp_arena_is_crumbled(arena);
    uint64_t needed = holes + (crumbled ? holes : holes / 4) + arena->pool->base_budget / 2;
    arena->crumbled_budget = crumbled ? needed : 0;
    set_budget(arena, sp_max(SP_LOAD(arena->budget), needed));
}

void sp_budget_load_base(sp_pool_t *pool)
{
    pool->base_budget = sp_option_bytes(SP_OPTION_ARENA_SIZE, pool->device_bytes);
    pool->deferred_limit = sp_option_bytes(SP_OPTION_DEFERRED_SIZE, pool->device_bytes);
}

void sp_budget_reset(sp_arena_t *arena)
{
    arena->handed_back = arena->largest_request = arena->calm_refills = arena->lot_start = 0;
    arena->crumbled_budget = 0;
    set_budget(arena, 0);
}

void sp_budget_earn(sp_arena_t *arena, uint64_t bytes)
{
    uint64_t missed = is_calm(arena) ? sp_min(bytes, arena->handed_back) : 0;
    arena->handed_back -= missed;
    uint64_t budget = SP_LOAD(arena->budget) + missed / TRIPS_TO_EARN;
    set_budget(arena, sp_min(budget, arena->pool->stats.reserved_bytes));
}

void sp_budget_reset_all(sp_pool_t *pool)
{
    sp_budget_load_base(pool);
    SP_LIST_EACH (link, &pool->arenas) {
        sp_arena_t *arena = SP_LIST_ITEM(link, sp_arena_t, in_pool);
        arena->calm_refills = 0;
        set_budget(arena, arena->crumbled_budget);
    }
}

uint64_t sp_budget_lot_size(const sp_arena_t *arena)
{
    return sp_min(LOT_SIZE, SP_LOAD(arena->budget) / 4) / SP_GRAIN * SP_GRAIN;
}
