#include "pool/growth/overflow.h"

#include "base/error.h"
#include "base/log.h"
#include "base/size.h"
#include "pool/context/retire.h"
#include "pool/growth/reclaim.h"
#include "pool/growth/shrink.h"
#include "pool/order/loan.h"
#include "pool/pool.h"

void sp_overflow_prepare(sp_pool_t *pool)
{
    if (sp_allowance_for_overflow(pool))
        sp_witness_provide(pool);
}

/* ---- Host memory that the pool has ---- */

/* Kernels on host memory are slow, so a program that did not wait would run far ahead of them. */
static streampool_status_t from_freed_blocks(sp_refill_t *refill)
{
    sp_pool_t *pool = refill->pool;
    sp_pool_lock(pool);
    streampool_status_t status = sp_cut_overflow(refill);
    bool may_wait = sp_pending_sweepable(pool) || pool->captures.bytes;
    if (status == SP_NO_ROOM && pool->pages.overflow_bytes && may_wait &&
        !(status = sp_reclaim_sweep_unlocking(pool)))
        status = sp_cut_overflow(refill);
    sp_pool_unlock(pool);
    return status;
}

/* ---- New host memory ---- */

/* How many bytes would be over the limit if `size` more were mapped. */
static uint64_t excess(const sp_pool_t *pool, uint64_t size, uint64_t limit)
{
    return sp_less(pool->pages.overflow_bytes + size, limit);
}

static streampool_status_t commit_at_unlocking(sp_pool_t *pool, sp_site_t site, uint64_t limit)
{
    sp_range_t *coming = sp_site_take(site, site.needed);
    if (!coming)
        return SP_FAIL_HOST_MEMORY();
    streampool_status_t status =
        sp_shrink_overflow_unlocking(pool, excess(pool, site.needed, limit), site.block);
    if (status || excess(pool, site.needed, limit)) {
        sp_pages_vacate(pool, coming);
        return status ? status : SP_NO_ROOM;
    }
    return sp_commit_fill_unlocking(pool, &pool->overflow.paging, coming, SP_PAGE);
}

/*
 * The second site lies beside no free memory. So no other thread can take a part of that site, and
 * every idle chunk may go to make room for it.
 */
static streampool_status_t commit_and_issue_unlocking(sp_refill_t *refill, uint64_t limit)
{
    streampool_status_t status = sp_cut_overflow(refill);
    for (int alone = 0; alone <= 1 && status == SP_NO_ROOM; alone++) {
        sp_site_t site;
        if ((status = sp_commit_find_site_unlocking(refill, alone, &site)))
            return status;
        if (!(status = commit_at_unlocking(refill->pool, site, limit)))
            status = sp_cut_overflow(refill);
    }
    return status;
}

static bool can_map_host_memory(sp_pool_t *pool)
{
    sp_overflow_t *overflow = &pool->overflow;
    if (!overflow->probed && (overflow->paging = sp_paged_probe_host(pool->device)).lack)
        sp_log(SP_LOG_WARN, "device %d cannot overflow, since %s", pool->device,
               overflow->paging.lack);
    overflow->probed = true;
    return !overflow->paging.lack;
}

static streampool_status_t from_new_memory(sp_refill_t *refill, uint64_t limit)
{
    sp_pool_t *pool = refill->pool;
    streampool_status_t status = SP_NO_ROOM;
    sp_lock(&pool->turns.grow, SP_RANK_GROW_TURN);
    if (can_map_host_memory(pool)) {
        sp_pool_lock(pool);
        sp_retire_hold_off(pool);
        status = sp_pool_is_retired(pool) ? SP_NO_ROOM : commit_and_issue_unlocking(refill, limit);
        sp_retire_allow_unlocking(pool);
        sp_pool_unlock(pool);
    }
    if (!status && !pool->overflow.reported)
        sp_log(SP_LOG_WARN,
               "device %d is full, so %s overflowed to host memory, where kernels run slowly; "
               "up to %s may follow, and the statistics count it",
               pool->device, SP_SIZE(refill->shape.size), SP_SIZE(limit - refill->shape.size));
    pool->overflow.reported |= !status;
    sp_unlock(&pool->turns.grow, SP_RANK_GROW_TURN);
    return status;
}

/* With the turn to reclaim, no idle chunk is leaving, which would still count against the limit. */
static streampool_status_t from_host(sp_refill_t *refill, uint64_t limit)
{
    sp_pool_t *pool = refill->pool;
    sp_lock(&pool->turns.reclaim, SP_RANK_RECLAIM_TURN);
    streampool_status_t status = from_freed_blocks(refill);
    if (status == SP_NO_ROOM)
        status = from_new_memory(refill, limit);
    sp_unlock(&pool->turns.reclaim, SP_RANK_RECLAIM_TURN);
    return status;
}

static bool await_a_transfer(sp_pool_t *pool)
{
    sp_pool_lock(pool);
    bool one_ended = pool->pages.overflow_bytes && sp_loan_await_any_unlocking(pool);
    sp_pool_unlock(pool);
    return one_ended;
}

streampool_status_t sp_overflow(sp_refill_t *refill)
{
    uint64_t limit = sp_allowance_for_overflow(refill->pool);
    if (refill->shape.size > limit)
        return SP_NO_ROOM;
    refill->overflows = true;
    refill->span = sp_shape_span(refill->shape);
    sp_entrance_t entrance;
    streampool_status_t status = sp_pool_enter(refill->pool, &entrance);
    if (!status) {
        do
            status = from_host(refill, limit);
        while (status == SP_NO_ROOM && await_a_transfer(refill->pool));
    }
    sp_pool_leave(entrance);
    if (!status)
        sp_idle_start(NULL);
    return status;
}
