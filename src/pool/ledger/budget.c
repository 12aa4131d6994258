#include "pool/ledger/budget.h"

#include "base/option.h"
#include "pool/pool.h"

/* Small blocks are fetched this much at a time, so that a stream's blocks lie together. */
#define LOT_SIZE (2 * SP_MIB)

/* The size of a hole, and the idle limit, grow with the arena's largest span up to these. */
#define HOLE_SIZE_LIMIT (128 * SP_MIB)
#define IDLE_LIMIT_LIMIT (512 * SP_MIB)

enum {
    SPANS_IN_A_HOLE = 2,
    SPANS_KEPT_BUSY = 4,
    SPANS_KEPT_IDLE = 32,
    /* This many refills cost about as much as the slab that a small budget may save. */
    REFILLS_BEFORE_EARNING = 512,
    REFILLS_IF_LONG_STEADY = 128,
    /* A pool is crowded this share above its peak, and each growth then cuts the budgets. */
    CROWDED_SHARE = 8,
    CUT_SHARE = 8,
    /* Bytes must leave and return this many times before the arena may keep them. */
    TRIPS_TO_EARN = 8,
    /* The most that an arena can earn, as a share of the device. */
    EARNED_SHARE = 64,
    /* So many threads are admitted at once. Each further arena needs a step more fences. */
    ADMITTED_AT_ONCE = 4,
    FENCES_IN_A_STEP = 32,
    MOST_STEPS = 8,
    /* While the pool grows, the arenas' budgets come to this share of it between them. */
    CACHED_SHARE = 16,
    /* But each has this share of arena_size, which is all that an arena gets that only frees. */
    LEAST_SHARE = 16
};

static bool keeps_nothing(const sp_arena_t *arena)
{
    bool trusted =
        arena->budget.admitted || arena->bindings || arena->stream.kind == STREAMPOOL_ARENA_LEGACY;
    return !trusted || !arena->pool->budgets.base;
}

bool sp_budget_is_settled(const sp_arena_t *arena)
{
    return arena->budget.refills_since_growth >= (sp_ceiling_is_long_steady(arena->pool)
                                                      ? REFILLS_IF_LONG_STEADY
                                                      : REFILLS_BEFORE_EARNING);
}

static uint64_t least_limit(const sp_arena_t *arena)
{
    const sp_budgets_t *budgets = &arena->pool->budgets;
    if (arena->bindings || sp_budget_is_settled(arena))
        return budgets->base;
    uint64_t for_all = sp_max(budgets->base, sp_totals_reserved(arena->pool) / CACHED_SHARE);
    uint64_t share = arena->budget.largest_span ? for_all / sp_max(budgets->admitted, 1) : 0;
    return sp_min(budgets->base, sp_max(share, budgets->base / LEAST_SHARE));
}

static void set_limit(sp_arena_t *arena, uint64_t limit)
{
    SP_ASSERT_LOCKED(arena->pool);
    sp_budget_t *budget = &arena->budget;
    uint64_t base = arena->pool->budgets.base;
    SP_STORE(budget->limit, keeps_nothing(arena) ? 0 : sp_max(limit, least_limit(arena)));
    SP_STORE(budget->idle_limit,
             base + sp_min(SPANS_KEPT_IDLE * budget->largest_span, IDLE_LIMIT_LIMIT));
}

/*
 * Whether the pages outside the reserve are far more than the most that has been live. Busy streams
 * that free each other's blocks also fill the reserve with crumbs, so then all the pages count too.
 */
static bool is_crowded(const sp_pool_t *pool)
{
    uint64_t peak = pool->ceiling.peak;
    uint64_t for_arenas = pool->budgets.admitted * pool->budgets.base;
    uint64_t in_use = pool->pages.bytes - sp_pages_free_bytes(&pool->pages);
    return in_use > peak + peak / CROWDED_SHARE + for_arenas ||
           (sp_ceiling_is_long_steady(pool) &&
            pool->pages.bytes > peak * 3 / 2 + for_arenas * 7 / 4);
}

/* A lone arena keeps its memory from no other stream, and so needs less proof. */
static bool is_demand_steady(const sp_pool_t *pool)
{
    return pool->budgets.admitted > 1 ? sp_ceiling_is_long_steady(pool)
                                      : sp_ceiling_gives_way(pool);
}

void sp_budget_count_growth(sp_pool_t *pool, bool by_pages)
{
    sp_budgets_t *budgets = &pool->budgets;
    uint64_t base = sp_option_bytes(SP_OPTION_ARENA_SIZE, pool->device_bytes);
    bool restarts = !is_demand_steady(pool) || !by_pages || base != budgets->base;
    budgets->base = base;
    budgets->deferred_limit = sp_option_bytes(SP_OPTION_DEFERRED_SIZE, pool->device_bytes);
    SP_LIST_EACH (link, &pool->arenas.all) {
        sp_budget_t *budget = &sp_arena_at(link)->budget;
        uint64_t limit = SP_LOAD(budget->limit);
        if (restarts)
            limit = budget->refills_since_growth = 0;
        else if (is_crowded(pool))
            limit -= limit / CUT_SHARE;
        set_limit(sp_arena_at(link), sp_max(limit, budget->for_many_holes));
    }
}

void sp_budget_reset(sp_arena_t *arena)
{
    sp_budget_t *budget = &arena->budget;
    budget->handed_back = budget->largest_span = budget->refills_since_growth = 0;
    budget->lot_start = budget->for_many_holes = budget->fences = 0;
    arena->pool->budgets.admitted -= budget->admitted;
    budget->admitted = false;
    set_limit(arena, 0);
}

/* An explicit stream is the more likely to be short-lived, and so always needs one step. */
static bool is_due_for_admission(const sp_arena_t *arena)
{
    uint64_t steps = sp_less(arena->pool->budgets.admitted + 1, ADMITTED_AT_ONCE) +
                     (arena->stream.kind == STREAMPOOL_ARENA_STREAM);
    return !arena->budget.admitted && arena->stream.kind != STREAMPOOL_ARENA_LEGACY &&
           arena->life == SP_LIFE_RUNNING &&
           arena->budget.fences >= sp_min(steps, MOST_STEPS) * FENCES_IN_A_STEP;
}

/* Returns whether the arena has been admitted just now. */
static bool review(sp_arena_t *arena)
{
    bool admits = is_due_for_admission(arena);
    arena->budget.admitted |= admits;
    arena->pool->budgets.admitted += admits;
    set_limit(arena, SP_LOAD(arena->budget.limit));
    return admits;
}

bool sp_budget_count_fence(sp_arena_t *arena)
{
    arena->budget.fences++;
    return review(arena);
}

void sp_budget_count_refill(sp_arena_t *arena, uint64_t span)
{
    arena->budget.refills_since_growth++;
    arena->budget.largest_span = sp_max(arena->budget.largest_span, span);
    review(arena);
}

uint64_t sp_budget_lot_size(const sp_arena_t *arena)
{
    return sp_min(LOT_SIZE, SP_LOAD(arena->budget.limit) / 4) / SP_GRAIN * SP_GRAIN;
}

void sp_budget_earn(sp_arena_t *arena, uint64_t bytes)
{
    sp_budget_t *budget = &arena->budget;
    bool may_earn = sp_budget_is_settled(arena) && !is_crowded(arena->pool);
    uint64_t missed = may_earn ? sp_min(bytes, budget->handed_back) : 0;
    budget->handed_back -= missed;
    uint64_t limit = SP_LOAD(budget->limit);
    uint64_t most =
        sp_min(sp_totals_reserved(arena->pool), arena->pool->device_bytes / EARNED_SHARE);
    set_limit(arena, sp_max(limit, sp_min(limit + missed / TRIPS_TO_EARN, most)));
}

static uint64_t hole_size(const sp_arena_t *arena)
{
    uint64_t live = arena->origin.live;
    if (keeps_nothing(arena) || sp_budget_is_mostly_idle(&arena->budget, arena->cache.bytes, live))
        return 0;
    uint64_t usual = sp_min(SPANS_IN_A_HOLE * arena->budget.largest_span, HOLE_SIZE_LIMIT);
    return sp_max(LOT_SIZE, sp_budget_is_settled(arena) ? sp_min(usual, live) : 0);
}

sp_keep_t sp_budget_keep(sp_arena_t *arena)
{
    SP_ASSERT_ARENA_LOCKED(arena);
    sp_keep_t keep = {&arena->origin, hole_size(arena), arena->budget.lot_start,
                      sp_budget_lot_size(arena), .bytes = 0};
    if (keep.hole_size && sp_budget_is_settled(arena))
        keep.bytes =
            sp_min(SP_LOAD(arena->budget.limit) / 2,
                   sp_max(arena->pool->budgets.base, SPANS_KEPT_BUSY * arena->budget.largest_span));
    arena->budget.lot_start = 0;
    return keep;
}

/* The margin is in proportion to the holes, as is the time that the next handing back will take. */
void sp_budget_allow_holes(sp_arena_t *arena)
{
    SP_ASSERT_ARENA_LOCKED(arena);
    uint64_t holes = arena->cache.bytes;
    bool many = sp_arena_has_many_holes(arena);
    uint64_t needed = holes + (many ? holes : holes / 4) + arena->pool->budgets.base / 2;
    arena->budget.for_many_holes = many ? needed : 0;
    set_limit(arena, sp_max(SP_LOAD(arena->budget.limit), needed));
}
