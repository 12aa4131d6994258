#include "pool/ledger/keeper.h"

#include "base/meta.h"
#include "pool/pool.h"

void sp_keeper_add(sp_capture_t *capture)
{
    SP_ASSERT_LOCKED(capture->pool);
    SP_ASSERT(capture->keepers > 0);
    capture->keepers++;
}

/* A loose block may have been freed after the capture, behind ordinary work on any stream. */
static void give_up_memory(sp_capture_t *capture)
{
    sp_pool_t *pool = capture->pool;
    sp_parcel_t parcel = {.uses = capture->held};
    for (sp_lane_t *lane = capture->lanes; lane; lane = lane->next)
        sp_parcel_add(&parcel, sp_cache_evict(&lane->cache, (sp_keep_t){0}));
    sp_deferred_add_ranges(pool, capture->loose);
    sp_capture_count_given_up(capture, capture->bytes);
    capture->held = NULL;
    capture->loose = NULL;
    capture->loose_bytes = 0;

    if (capture->graph_is_gone) {
        sp_parcel_settle(&parcel, pool);
    } else {
        sp_deferred_add_ranges(pool, parcel.ranges);
        sp_deferred_add_uses(pool, parcel.uses);
    }
}

void sp_keeper_drop(sp_capture_t *capture)
{
    sp_pool_t *pool = capture->pool;
    SP_ASSERT_LOCKED(pool);
    SP_ASSERT(capture->keepers > 0);
    if (--capture->keepers)
        return;
    give_up_memory(capture);
    for (sp_lane_t *lane; (lane = capture->lanes);) {
        capture->lanes = lane->next;
        for (sp_tier_t tier = 0; tier < SP_TIERS; tier++)
            sp_stock_move(&pool->reserve.heap.stock, &lane->cache.heaps[tier].stock);
        sp_ancestry_clear(&lane->ancestry);
        sp_meta_free(lane);
    }
    sp_list_remove(&capture->link);
    pthread_cond_broadcast(&pool->captures.one_ended);
    sp_capture_release(capture);
}

void sp_keeper_overrule_all(sp_pool_t *pool)
{
    SP_LIST_EACH (link, &pool->captures.kept)
        give_up_memory(sp_capture_at(link));
}
