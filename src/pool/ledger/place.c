#include "pool/ledger/place.h"

#include "pool/pool.h"

static void send_to_arena(sp_use_t *use)
{
    sp_arena_t *arena = use->arena;
    sp_arena_lock(arena);
    sp_use_move(&arena->owed, &use);
    sp_arena_unlock(arena);
    if (arena->life == SP_LIFE_CLOSED)
        sp_batch_drain_closed(arena);
}

static void send_to_capture(sp_pool_t *pool, sp_use_t *use)
{
    if (use->capture->keepers)
        sp_capture_hold(use->capture, use);
    else if (use->capture->graph_is_gone)
        sp_use_end(pool, use);
    else
        sp_deferred_add_uses(pool, use); /* the graph may be running on any stream */
}

/* Makes the block pending, and sends each of its uses on its way. Ended uses have been dropped. */
static void send_uses(sp_pool_t *pool, sp_range_t *block)
{
    sp_use_t *uses = block->uses;
    block->uses = NULL;
    block->uses_left = 0;
    for (const sp_use_t *use = uses; use; use = use->next)
        block->uses_left++;
    sp_pending_begin(pool, sp_range_size(block));

    for (sp_use_t *use; (use = uses);) {
        uses = use->next;
        use->next = NULL;
        use->block_is_freed = true;
        switch (use->kind) {
        case SP_USE_STREAM:
            send_to_arena(use);
            break;
        case SP_USE_CONTEXT:
            sp_deferred_add_uses(pool, use);
            break;
        case SP_USE_GRAPH:
            send_to_capture(pool, use);
            break;
        case SP_USE_LOANS:
            SP_ASSERT(use->loans > 0);
            pool->loans.bytes += sp_range_size(block);
            break;
        case SP_USE_QUARANTINE:
            sp_quarantine_add(pool, use);
            break;
        case SP_USE_OVERFLOW:
            SP_ASSERT(false);
            break;
        }
    }
}

/* A stream that got such a block would go on using host memory when the device has room again. */
static bool has_overflowed(const sp_pool_t *pool, const sp_range_t *block)
{
    const sp_space_t *space =
        pool->pages.overflow_bytes ? sp_space_find(&pool->pages, sp_range_start(block)) : NULL;
    return space && space->tier == SP_TIER_OVERFLOW;
}

static bool is_on_hold(sp_arena_t *arena)
{
    sp_arena_lock(arena);
    bool held = sp_arena_is_on_hold(arena);
    sp_arena_unlock(arena);
    return held;
}

/*
 * Drops the block's ended uses. If any are left, or if the block has overflowed, adds a use for the
 * arena, or else for the context. An overflowed block cannot wait out a hold in the arena, so then
 * that block follows the context.
 */
static streampool_status_t join_uses(sp_claim_t claim, sp_arena_t *arena)
{
    sp_use_drop_ended(claim.block);
    if (has_overflowed(claim.origin->pool, claim.block))
        return sp_use_add(claim.block, arena && !is_on_hold(arena) ? arena : NULL);
    return claim.block->uses ? sp_use_add(claim.block, arena) : STREAMPOOL_SUCCESS;
}

/* An arena would cut such a block up, and so strand a slab where pages could have served. */
static bool must_stay_whole(sp_claim_t claim)
{
    const sp_pool_t *pool = claim.origin->pool;
    return !claim.origin->arena && !pool->reserve.why_plain &&
           sp_range_size(claim.block) > SP_PLAIN_SMALL &&
           !sp_space_find(&pool->pages, sp_range_start(claim.block));
}

streampool_status_t sp_place_in_arena(sp_claim_t claim, sp_arena_t *arena)
{
    SP_ASSERT_LOCKED(arena->pool);
    streampool_status_t status = join_uses(claim, arena);
    if (!status && must_stay_whole(claim))
        status = sp_use_add(claim.block, arena);
    if (status)
        return status;
    bool has_uses = claim.block->uses != NULL;
    sp_arena_lock_and_account(arena);
    if (has_uses)
        sp_origin_count_free(&arena->origin, claim);
    else
        sp_arena_put(arena, claim);
    sp_arena_account_and_unlock(arena);

    if (has_uses)
        send_uses(arena->pool, claim.block);
    else if (arena->life == SP_LIFE_CLOSED)
        sp_batch_drain_closed(arena);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_place_deferred(sp_claim_t claim)
{
    sp_pool_t *pool = claim.origin->pool;
    SP_ASSERT_LOCKED(pool);
    streampool_status_t status = join_uses(claim, NULL);
    if (status)
        return status;
    pool->deferred.frees++;
    SP_ADD(claim.origin->freed_elsewhere, sp_range_size(claim.block));
    if (claim.block->uses) {
        send_uses(pool, claim.block);
    } else {
        sp_pending_begin(pool, sp_range_size(claim.block));
        claim.block->next = NULL;
        sp_deferred_add_ranges(pool, claim.block);
    }
    return STREAMPOOL_SUCCESS;
}

void sp_place_awaited(sp_claim_t claim)
{
    sp_pool_t *pool = claim.origin->pool;
    SP_ASSERT_LOCKED(pool);
    sp_origin_count_free(&pool->any_stream, claim);
    sp_use_drop_awaited(claim.block);
    if (claim.block->uses)
        send_uses(pool, claim.block);
    else
        sp_reserve_put(pool, claim.block);
}

void sp_place_in_capture(sp_claim_t claim, sp_capture_t *capture, sp_lane_t *lane)
{
    sp_use_drop_all(claim.block);
    sp_origin_count_free(&capture->pool->any_stream, claim);
    sp_capture_put(capture, lane, claim.block);
}
