#include "pool/growth/surplus.h"

#include "base/clock.h"
#include "pool/growth/reclaim.h"
#include "pool/pool.h"
#include "range/map.h"

/* Others take and free device memory too, so an approval holds only this long. */
#define APPROVAL_LASTS (10 * SP_MILLISECOND)

/* A small block that goes back to an arena is not worth the pool's lock. */
sp_pool_t *sp_surplus_foresee(const void *ptr)
{
    const sp_range_t *block = sp_map_find((uintptr_t)ptr);
    const sp_origin_t *origin = block ? SP_ACQUIRE(block->origin) : NULL;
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
    pool->surplus = (sp_surplus_t){sp_min(allowed, spare + spare / 4), sp_now()};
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
