/* Keeping a framework's freed block on its stream. private.h says why. */
#include "pool/context/block.h"
#include "pool/growth/surplus.h"
#include "pool/order/thread.h"
#include "pool/pool.h"
#include "store/scrutiny.h"

static atomic_bool side_streams_are_expected;

void sp_hold_expect_side_streams(void)
{
    SP_STORE(side_streams_are_expected, true);
}

static bool may_have_side_streams(const sp_pool_t *pool)
{
    return SP_LOAD(side_streams_are_expected) || SP_LOAD(pool->arenas.any_explicit);
}

static bool is_over_budget(sp_arena_t *arena)
{
    sp_arena_lock(arena);
    bool over = sp_arena_is_over_budget(arena);
    sp_arena_unlock(arena);
    return over;
}

/* Every free renews the hold, so the earlier frees' memory must be handed back before this one. */
void sp_hold_until_next_allocation(const void *ptr)
{
    sp_range_t *block = NULL;
    const sp_origin_t *origin = sp_block_find_origin(ptr, &block);
    sp_arena_t *arena = origin ? origin->arena : NULL;
    if (!arena || !may_have_side_streams(arena->pool))
        return;
    if (SP_UNLIKELY(sp_scrutiny())) { /* the block goes to the quarantine, and not to the arena */
        sp_pool_lock(arena->pool);
        sp_use_add(block, NULL);
        sp_pool_unlock(arena->pool);
        return;
    }
    bool can_name = arena == arena->pool->arenas.legacy || arena == sp_this_thread.home;
    if (can_name && is_over_budget(arena) && !sp_in_host_callback())
        sp_surplus_hand_back(arena);
    sp_arena_lock(arena);
    sp_arena_hold(arena);
    sp_arena_unlock(arena);
}
