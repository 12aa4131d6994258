#include "pool/growth/commit.h"

#include "base/error.h"
#include "base/log.h"
#include "base/option.h"
#include "pool/context/retire.h"
#include "pool/growth/shrink.h"
#include "pool/ledger/site.h"
#include "pool/pool.h"
#include "store/backing.h"
#include "trace/trace.h"

/* Addresses cost nothing on the device, and two bytes on the host for each page. */
#define SPACE_SIZE (64 * SP_GIB)

enum {
    /* A pool maps ahead by at most this share of its pages. */
    STEP_SHARE = 16,
    /* A pool is filling while at most this share of its live bytes is free. */
    FILLING_SHARE = 32,
    CHUNKS_IN_A_BLOCK = 8
};

/* ---- The backing ---- */

void sp_commit_choose_backing_unlocking(sp_pool_t *pool)
{
    SP_ASSERT_HELD(&pool->turns.grow, SP_RANK_GROW_TURN);
    sp_commits_t *commits = &pool->commits;
    const char *before = pool->reserve.why_plain;
    sp_pool_unlock(pool);
    if (!commits->probed)
        commits->paging = sp_paged_probe(pool->device);
    const char *why_plain = sp_backing_why_plain(&commits->paging);
    commits->has_initial_size = sp_option_bytes(SP_OPTION_INITIAL_SIZE, pool->device_bytes) != 0;
    if (why_plain && why_plain != before)
        sp_log(SP_LOG_INFO, "device %d uses plain memory, since %s", pool->device, why_plain);
    sp_pool_lock(pool);
    pool->reserve.why_plain = why_plain;
    commits->probed = true;
}

/* A pool that has pages knows that they work, so then the failure is only this call's. */
static streampool_status_t give_up_on_pages(sp_pool_t *pool, streampool_status_t status,
                                            const char *lack)
{
    if (pool->pages.bytes)
        return status;
    pool->reserve.why_plain = pool->commits.paging.lack = lack;
    return SP_NO_ROOM;
}

/* ---- Addresses ---- */

/* Twice the request, so that requests which keep growing do not each need a space. */
static streampool_status_t add_space_unlocking(const sp_refill_t *refill)
{
    sp_pool_t *pool = refill->pool;
    uint64_t size = sp_align_up(sp_max(SPACE_SIZE, 2 * refill->span), SP_TIER_ZONE);
    sp_run_t addresses = {0, sp_min(size, SP_RANGE_LIMIT - SP_TIER_ZONE)};
    sp_pool_unlock(pool);
    streampool_status_t status = sp_paged_reserve(addresses.size, SP_TIER_ZONE, &addresses.start);
    sp_pool_lock(pool);
    if (status == SP_NO_ROOM || (status && sp_paged_were_refused()))
        return give_up_on_pages(pool, status,
                                "the driver would reserve no addresses; see ulimit -v");
    if (status || sp_space_add(pool, addresses, sp_refill_tier(refill)))
        return status;
    sp_pool_unlock(pool);
    sp_paged_unreserve(addresses.start, addresses.size);
    sp_pool_lock(pool);
    return SP_FAIL_HOST_MEMORY();
}

streampool_status_t sp_commit_find_site_unlocking(const sp_refill_t *refill, bool alone,
                                                  sp_site_t *site)
{
    if ((*site = sp_site_choose(refill, alone)).vacant)
        return STREAMPOOL_SUCCESS;
    streampool_status_t status = add_space_unlocking(refill);
    return status || (*site = sp_site_choose(refill, alone)).vacant ? status : SP_NO_ROOM;
}

/* ---- Chunks ---- */

static uint64_t whole_pages_within(uint64_t bytes)
{
    return bytes / SP_PAGE * SP_PAGE;
}

/* Whether nearly all of the pool is live, as while a program loads its data. */
static bool is_filling(const sp_pool_t *pool)
{
    uint64_t live = sp_totals_live(pool);
    return sp_totals_reserved(pool) - live <= live / FILLING_SHARE + SP_PAGE;
}

static uint64_t step_size(const sp_pool_t *pool)
{
    return whole_pages_within(sp_min(SP_CHUNK_LIMIT, pool->pages.bytes / STEP_SHARE));
}

/* Small blocks would each cost a call of the driver, so a pool maps ahead if that wastes little. */
static uint64_t bytes_to_map(const sp_pool_t *pool, sp_site_t site)
{
    uint64_t ahead = is_filling(pool) || sp_ceiling_gives_way(pool) ? step_size(pool) : 0;
    uint64_t room = whole_pages_within(sp_allowance_room(pool));
    return sp_max(site.needed, sp_min(ahead, sp_min(sp_range_size(site.vacant), room)));
}

/* Once a pool reuses its memory, a wide chunk is likely to be pinned by a later, smaller block. */
static uint64_t chunk_size_for(const sp_refill_t *refill, uint64_t size)
{
    const sp_pool_t *pool = refill->pool;
    if (sp_tier_for(refill->shape.size) == SP_TIER_COARSE)
        return SP_CHUNK_LIMIT;
    uint64_t wide = sp_max(whole_pages_within(refill->shape.size / CHUNKS_IN_A_BLOCK),
                           is_filling(pool) ? step_size(pool) : 0);
    return wide && sp_allowance_covers_wide(pool, size) ? wide : SP_PAGE;
}

static streampool_status_t map(sp_pool_t *pool, const sp_paging_t *paging, sp_run_t run,
                               uint64_t chunk_size)
{
    if (!sp_map_cover(run.start, sp_run_end(run)))
        return SP_FAIL(STREAMPOOL_ERROR_HOST_MEMORY, "cannot index pages at %p",
                       sp_as_pointer(run.start));
    streampool_status_t status = sp_paged_map(paging, run.start, run.size, chunk_size);
    if (status)
        return status;
    /* The witness comes second, so that a failure leaves the device as it was. */
    if ((status = sp_witness_provide(pool)))
        sp_paged_unmap(run.start, run.size);
    else
        sp_trace_pages(SP_ACTION_MAP, run.start, run.size, paging->on_host);
    return status;
}

streampool_status_t sp_commit_fill_unlocking(sp_pool_t *pool, const sp_paging_t *paging,
                                             sp_range_t *coming, uint64_t chunk_size)
{
    sp_run_t run = {sp_range_start(coming), sp_range_size(coming)};
    sp_pool_unlock(pool);
    streampool_status_t status = map(pool, paging, run, chunk_size);
    sp_pool_lock(pool);
    if (status)
        sp_pages_vacate(pool, coming);
    else
        sp_pages_add(pool, coming, chunk_size);
    return status;
}

static streampool_status_t commit_at_unlocking(const sp_refill_t *refill, sp_site_t site)
{
    sp_pool_t *pool = refill->pool;
    sp_ceiling_note_demand(pool, refill->span);
    uint64_t size = bytes_to_map(pool, site);
    uint64_t chunk_size = chunk_size_for(refill, size);
    sp_range_t *coming = sp_site_take(site, size);
    if (!coming)
        return SP_FAIL_HOST_MEMORY();
    uint64_t excess = sp_ceiling_excess(pool, size);
    sp_ceiling_note_exchange(pool, sp_min(excess, size));
    streampool_status_t status = sp_shrink_pages_unlocking(pool, excess, site.block);
    if (status || size > sp_allowance_room(pool)) {
        sp_pages_vacate(pool, coming);
        return status ? status : SP_NO_ROOM;
    }
    if (!(status = sp_commit_fill_unlocking(pool, &pool->commits.paging, coming, chunk_size)))
        sp_budget_count_growth(pool, true);
    bool refused = status == STREAMPOOL_ERROR_CUDA && sp_paged_were_refused();
    return refused ? give_up_on_pages(pool, status, "the driver would map no pages") : status;
}

/* Another thread may take the free memory beside the first site, but can take none of the second.
 */
static streampool_status_t commit_and_cut_unlocking(sp_refill_t *refill)
{
    sp_pool_t *pool = refill->pool;
    streampool_status_t status = SP_NO_ROOM;
    for (int alone = 0; alone <= 1 && status == SP_NO_ROOM; alone++) {
        sp_site_t site;
        uint64_t at_hand = sp_pages_free_bytes(&pool->pages) + pool->totals.cached_in_arenas;
        if (refill->span > sp_allowance_room(pool) + at_hand)
            return SP_NO_ROOM;
        if ((status = sp_commit_find_site_unlocking(refill, alone, &site)) ||
            (status = commit_at_unlocking(refill, site)))
            return status;
        status = sp_cut_best_fit(refill, 0);
    }
    return status;
}

streampool_status_t sp_commit_unlocking(sp_refill_t *refill)
{
    sp_pool_t *pool = refill->pool;
    SP_ASSERT_HELD(&pool->turns.grow, SP_RANK_GROW_TURN);
    if (sp_pool_is_retired(pool))
        return sp_driver_status(CUDA_ERROR_CONTEXT_IS_DESTROYED, "mapping pages");
    sp_retire_hold_off(pool);
    streampool_status_t status = commit_and_cut_unlocking(refill);
    sp_retire_allow_unlocking(pool);
    return status;
}
