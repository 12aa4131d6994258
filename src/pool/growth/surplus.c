#include "pool/growth/surplus.h"

#include "base/clock.h"
#include "pool/context/block.h"
#include "pool/growth/reclaim.h"
#include "pool/order/fence.h"
#include "pool/pool.h"

/* Others take and free device memory too, so an approval holds only this long. */
#define APPROVAL_LASTS (10 * SP_MILLISECOND)

/* A smaller batch is not worth a look. */
#define LARGE_BATCH (64 * SP_MIB)

/* ---- Slabs ---- */

/* A small block that goes back to an arena is not worth the pool's lock. */
sp_pool_t *sp_surplus_foresee(const void *ptr)
{
    sp_range_t *block = NULL;
    const sp_origin_t *origin = sp_block_find_origin(ptr, &block);
    bool matters = origin && (!origin->arena || sp_range_size(block) > SP_PLAIN_SMALL);
    return matters ? origin->pool : NULL;
}

static bool needs_a_look(sp_pool_t *pool)
{
    const sp_list_t *idle = &pool->slabs.idle;
    uint64_t spare = sp_allowance_spare_bytes(pool);
    if (!spare)
        return false;
    return spare > pool->surplus.approved ||
           sp_now() > pool->surplus.approved_at + APPROVAL_LASTS ||
           (!sp_list_is_empty(idle) && sp_idle_slab_at(idle->next)->spent);
}

/* Returns whether there is a surplus, and sets how to get rid of it. */
static bool plan_unlocking(sp_pool_t *pool, sp_shrink_t *plan, bool *sweep)
{
    if (sp_grow_measure_unlocking(pool))
        return false;
    uint64_t allowed = sp_allowance_for_spare_bytes(pool);
    uint64_t spare = sp_allowance_spare_bytes(pool);
    pool->surplus.approved = sp_min(allowed, spare + spare / 4);
    pool->surplus.approved_at = sp_now();
    *plan = (sp_shrink_t){.keep_idle = allowed, .pages_stay = true};
    *sweep = spare > allowed && sp_pending_sweepable(pool);
    /* If another thread is returning this free's slab, the turn to reclaim waits for that. */
    return spare > allowed || sp_shrink_has_a_slab(pool, *plan);
}

/* A failure here is not the free's. The slabs stay, for a later free or for a shortage. */
void sp_surplus_return(sp_pool_t *pool)
{
    if (!pool)
        return;
    sp_pool_lock(pool);
    bool look = needs_a_look(pool);
    sp_pool_unlock(pool);
    if (!look)
        return;

    sp_entrance_t entrance;
    if (!sp_pool_enter(pool, &entrance)) {
        sp_shrink_t plan;
        bool sweep = false;
        sp_pool_lock(pool);
        bool has_surplus = plan_unlocking(pool, &plan, &sweep);
        sp_pool_unlock(pool);
        if (has_surplus)
            sp_reclaim_idle(pool, plan, sweep);
    }
    sp_pool_leave(entrance);
}

/* ---- Pages ---- */

/* The release thresholds of the driver's pools that the preload stands in for, by device. */
static _Atomic uint64_t thresholds[SP_MOST_DEVICES];

void sp_tagged_keep(CUdevice device, uint64_t bytes)
{
    SP_STORE(thresholds[device], bytes);
}

uint64_t sp_surplus_kept_pages(const sp_pool_t *pool)
{
    return SP_LOAD(thresholds[pool->device % SP_MOST_DEVICES]);
}

static bool pages_were_missed(const sp_pool_t *pool)
{
    const sp_surplus_t *surplus = &pool->surplus;
    return surplus->pages_before && pool->totals.growths != surplus->growths_before &&
           pool->pages.bytes >= surplus->pages_before - surplus->pages_before / 8;
}

/* Whoever sets max_size has put that much aside for the pool. */
static bool has_surplus_pages(const sp_pool_t *pool)
{
    uint64_t spare = sp_min(pool->pages.bytes, sp_totals_spare_for_pages(pool));
    return spare > sp_allowance_room(pool) && !pool->allowance.limited &&
           !pool->surplus.keeps_pages && !sp_surplus_kept_pages(pool);
}

static void return_pages_unlocking(sp_arena_t *arena)
{
    sp_pool_t *pool = arena->pool;
    sp_fence_glance_unlocking(arena);
    uint64_t before = pool->pages.bytes;
    sp_shrink_pages_unlocking(pool, UINT64_MAX, (sp_run_t){0});
    if (pool->pages.bytes < before) {
        pool->surplus.pages_before = sp_max(pool->surplus.pages_before, before);
        pool->surplus.growths_before = pool->totals.growths;
    }
}

void sp_surplus_hand_back(sp_arena_t *arena)
{
    sp_pool_t *pool = arena->pool;
    if (sp_fence_hand_back(arena, SP_HAND_BACK_EXCESS) < LARGE_BATCH)
        return;
    sp_pool_lock(pool);
    pool->surplus.keeps_pages |= pages_were_missed(pool);
    bool has_surplus = has_surplus_pages(pool);
    sp_pool_unlock(pool);
    if (!has_surplus)
        return;

    sp_entrance_t entrance;
    if (!sp_pool_enter(pool, &entrance)) {
        sp_lock(&pool->turns.grow, SP_RANK_GROW_TURN);
        sp_pool_lock(pool);
        return_pages_unlocking(arena);
        sp_pool_unlock(pool);
        sp_unlock(&pool->turns.grow, SP_RANK_GROW_TURN);
    }
    sp_pool_leave(entrance);
}
