/* Tagged blocks, which stand in for cudaMallocAsync's. private.h describes the calls. */
#include "base/error.h"
#include "pool/context/block.h"
#include "pool/context/retire.h"
#include "pool/growth/reclaim.h"
#include "pool/ledger/registry.h"
#include "pool/ledger/stats.h"
#include "pool/order/fence.h"
#include "pool/order/thread.h"
#include "pool/pool.h"
#include "trace/trace.h"

/* ---- Allocating ---- */

/* Unlike our own calls, the driver's give no context to a thread that has none. */
static sp_origin_t *find_origin(CUstream stream)
{
    sp_arena_t *home = sp_this_thread.home;
    if (stream == CU_STREAM_PER_THREAD && home && !SP_LOAD(home->pool->retired) &&
        sp_thread_is_at_home(&sp_this_thread, home->origin.context_id))
        return &home->origin;
    sp_origin_t *origin = NULL;
    if (!sp_stream_is_explicit(stream) && sp_cuda.context_id(NULL, &(unsigned long long){0}))
        return NULL;
    return sp_thread_find_origin(stream, &origin) ? NULL : origin;
}

static SP_NOINLINE void choose_backing(sp_pool_t *pool)
{
    sp_lock(&pool->turns.grow, SP_RANK_GROW_TURN);
    sp_pool_lock(pool);
    sp_commit_choose_backing_unlocking(pool);
    sp_pool_unlock(pool);
    sp_unlock(&pool->turns.grow, SP_RANK_GROW_TURN);
}

sp_tagged_source_t sp_tagged_source(CUstream stream)
{
    sp_origin_t *origin = find_origin(stream);
    if (!origin)
        return (sp_tagged_source_t){0};
    sp_pool_t *pool = origin->pool;
    if (SP_UNLIKELY(!pool->commits.probed))
        choose_backing(pool);
    const char *obstacle = pool->reserve.why_plain;
    if (!obstacle && pool->commits.has_initial_size)
        obstacle = "initial_size is set, so the streams keep plain memory";
    return (sp_tagged_source_t){origin, pool->device, obstacle};
}

/* ---- Freeing ---- */

sp_tagged_t sp_tagged_find(const void *ptr)
{
    sp_range_t *block = NULL;
    const sp_origin_t *origin = sp_block_find_origin(ptr, &block);
    uint64_t label = origin ? SP_LOAD(block->label) : 0;
    if (!sp_label_tag(label))
        return (sp_tagged_t){0};
    return (sp_tagged_t){origin->pool, sp_range_size(block) - sp_label_slack(label),
                         sp_label_tag(label), .is_survivor = SP_LOAD(origin->pool->retired)};
}

/* Under the preload every context has a pool, so a lone pool needs no question. */
bool sp_tagged_is_foreign_to(const sp_pool_t *pool, CUstream stream)
{
    const sp_origin_t *origin = sp_pool_newest()->next ? find_origin(stream) : NULL;
    return origin && origin->pool != pool;
}

/* CUDA demands that the block's uses have finished. Where that is cheap, we do not rely on it. */
streampool_status_t sp_tagged_free_unused(void *ptr, sp_pool_t *pool)
{
    return sp_free(ptr, sp_wait_can_be_a_fence(pool) ? (sp_after_t){.context = SP_CONTEXT_DEFER}
                                                     : (sp_after_t){.origin = true});
}

/* ---- Survivors ---- */

void sp_tagged_tidy(sp_pool_t *pool)
{
    sp_pool_lock(pool);
    sp_shrink_pages_unlocking(pool, UINT64_MAX, (sp_run_t){0});
    sp_shrink_overflow_unlocking(pool, UINT64_MAX, (sp_run_t){0});
    sp_pool_unlock(pool);
    sp_retire_spaces(pool);
}

streampool_status_t sp_tagged_free_survivor(void *ptr)
{
    sp_claim_t claim;
    streampool_status_t status = sp_block_claim(ptr, &claim);
    if (status)
        return status;
    sp_pool_t *pool = claim.origin->pool;
    sp_trace_row(SP_ACTION_FREE, (uintptr_t)ptr, sp_block_requested_size(claim.block), NULL);
    sp_pool_lock(pool);
    sp_use_drop_all(claim.block);
    sp_reserve_put(pool, claim.block);
    sp_pool_unlock(pool);
    sp_tagged_tidy(pool);
    return STREAMPOOL_SUCCESS;
}

/* ---- Giving pages back ---- */

/* The bytes of pages that should stay, so that only the spare ones beyond the allowance go. */
static uint64_t within_allowance(sp_pool_t *pool)
{
    sp_pool_lock(pool);
    uint64_t spare = sp_totals_spare_for_pages(pool);
    uint64_t allowed = sp_allowance_for_spare_bytes(pool);
    uint64_t keep = spare > allowed ? sp_less(pool->pages.bytes, spare) + allowed : UINT64_MAX;
    sp_pool_unlock(pool);
    return keep;
}

/* What the arenas cache needs a wait for the whole context, and so goes only during a lull. */
static void release(sp_pool_t *pool, uint64_t keep, bool from_arenas_too)
{
    sp_entrance_t entrance;
    if (!sp_pool_enter(pool, &entrance)) {
        sp_pool_lock(pool);
        sp_fence_poll_unlocking(pool);
        bool sweep = from_arenas_too && pool->pages.bytes > keep && sp_stats_any_unswept(pool);
        sp_pool_unlock(pool);
        sweep = sweep && sp_lull_begin(pool);
        sp_reclaim_idle(pool, (sp_shrink_t){.keep_pages = keep, .slabs_stay = true}, sweep);
        if (sweep)
            sp_lull_end();
    }
    sp_pool_leave(entrance);
}

void sp_tagged_release(CUdevice device, uint64_t keep, bool only_surplus)
{
    for (sp_pool_t *pool = sp_pool_newest(); pool; pool = pool->next) {
        if (pool->device != device || sp_pool_is_retired(pool))
            continue;
        uint64_t kept = only_surplus ? sp_max(keep, within_allowance(pool)) : keep;
        if (kept != UINT64_MAX)
            release(pool, kept, !only_surplus);
    }
}
