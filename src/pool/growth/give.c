#include "pool/growth/give.h"

#include "neighbour/socket.h"
#include "pool/context/gate.h"
#include "pool/growth/reclaim.h"
#include "pool/ledger/registry.h"
#include "pool/ledger/stats.h"
#include "pool/order/watch.h"
#include "pool/pool.h"

#include <string.h>

/* The preload holds launches back for twice as long each time that the device stays busy. */
#define FIRST_STALL (50 * SP_MILLISECOND)
#define LONGEST_STALL (32 * FIRST_STALL)

enum {
    PAUSE = 1 /* milliseconds between two tries */
};

typedef struct gift {
    const sp_question_t *question;
    int asker;
    int64_t deadline;
    int64_t stall; /* how long launches may be held back next */
} gift_t;

/* Returns whether the pool has finished with the step. */
typedef bool step_t(gift_t *gift, sp_pool_t *pool);

static bool is_meant(const gift_t *gift, const sp_pool_t *pool)
{
    const CUuuid *device = &gift->question->device;
    return memcmp(device, &pool->uuid, sizeof *device) == 0 ||
           memcmp(device, &(CUuuid){0}, sizeof *device) == 0;
}

/* Takes the step in each pool, unless the process is exiting. Returns whether all have finished. */
static bool take_step(gift_t *gift, step_t *step)
{
    bool finished = true;
    if (!sp_idle_begin_work())
        return true;
    for (sp_pool_t *pool = sp_pool_newest(); pool; pool = pool->next)
        if (is_meant(gift, pool) && sp_pool_may_be_alive(pool))
            finished &= step(gift, pool);
    sp_idle_end_work();
    return finished;
}

/* Returns false if the asker or the time went first. */
static bool repeat_step(gift_t *gift, step_t *step)
{
    for (int pause = 0; sp_now() < gift->deadline && !sp_socket_await_hang_up(gift->asker, pause);
         pause = PAUSE)
        if (take_step(gift, step))
            return true;
    return false;
}

/* ---- Gently ---- */

static bool fence_everything(gift_t *gift, sp_pool_t *pool)
{
    (void)gift;
    if (sp_gate_allows_fences() && sp_wait_can_be_a_fence(pool) && sp_idle_may_enter(pool))
        sp_idle_defer_everything(pool);
    sp_pool_lock(pool);
    pool->neighbours.last_serial = pool->batches.serial;
    sp_pool_unlock(pool);
    return true;
}

/* A busy program records new fences for ever, so only those from before the question count. */
static bool has_older_fences(sp_pool_t *pool)
{
    bool has = false;
    sp_pool_lock(pool);
    SP_LIST_EACH (link, &pool->batches.busy) {
        const sp_batch_t *oldest = sp_batch_oldest_recorded(sp_batch_list_at(link));
        has |= oldest && oldest->serial <= pool->neighbours.last_serial;
    }
    sp_pool_unlock(pool);
    return has;
}

/* The program's own threads may be giving memory back just now. */
static bool has_memory_leaving(sp_pool_t *pool)
{
    sp_pool_lock(pool);
    bool has = sp_totals_staying(pool) < sp_totals_reserved(pool);
    sp_pool_unlock(pool);
    return has;
}

static bool unmap_what_is_safe(gift_t *gift, sp_pool_t *pool)
{
    (void)gift;
    sp_idle_poll_fences(pool);
    bool finished = !has_older_fences(pool) || !sp_idle_may_enter(pool);
    sp_reclaim_idle(pool, (sp_shrink_t){.overflow_stays = true, .slabs_stay = true}, false);
    return finished && !has_memory_leaving(pool);
}

/* ---- Firmly ---- */

static void sweep_and_return(sp_pool_t *pool)
{
    sp_pool_lock(pool);
    bool sweep = sp_stats_any_unswept(pool);
    sp_pool_unlock(pool);
    sp_entrance_t entrance;
    if (!sp_pool_enter(pool, &entrance))
        sp_reclaim_idle(pool, (sp_shrink_t){.overflow_stays = true}, sweep);
    sp_pool_leave(entrance);
}

/* No lull can be had during a capture, so that is waited out. */
static bool return_in_a_lull(gift_t *gift, sp_pool_t *pool)
{
    if (!sp_cuda.context_record)
        return true; /* nor ever, on a driver that cannot fence a context */
    if (sp_gate_is_closed())
        return false;
    if (!sp_lull_impose(pool, gift->stall)) {
        gift->stall = (int64_t)sp_min((uint64_t)gift->stall * 2, LONGEST_STALL);
        return false;
    }
    sweep_and_return(pool);
    sp_lull_end();
    return true;
}

static bool return_the_rest(gift_t *gift, sp_pool_t *pool)
{
    if (!sp_idle_may_enter(pool) || !sp_reclaim_idle_bytes(pool))
        return true;
    if (SP_LOAD(sp_gate.preloaded))
        return return_in_a_lull(gift, pool);
    sweep_and_return(pool);
    return true;
}

/* ---- The answer ---- */

/* A graph that the program has destroyed may keep its memory until the pool's next poll. */
static bool poll_graphs(gift_t *gift, sp_pool_t *pool)
{
    (void)gift;
    sp_pool_lock(pool);
    bool any = pool->captures.guarded;
    sp_pool_unlock(pool);
    if (!any || !sp_idle_may_enter(pool))
        return true;
    sp_entrance_t entrance;
    if (!sp_pool_enter(pool, &entrance)) {
        sp_pool_lock(pool);
        sp_watch_poll_unlocking(pool);
        sp_watch_await_destructors_unlocking(pool);
        sp_pool_unlock(pool);
    }
    sp_pool_leave(entrance);
    return true;
}

static sp_holdings_t count_holdings(const gift_t *gift)
{
    sp_holdings_t holdings = {.is_exiting = !sp_idle_begin_work()};
    for (sp_pool_t *pool = sp_pool_newest(); pool; pool = pool->next) {
        if (!is_meant(gift, pool))
            continue;
        holdings.idle_bytes += holdings.is_exiting ? 0 : sp_reclaim_idle_bytes(pool);
        sp_pool_lock(pool);
        holdings.reserved_bytes += sp_pool_is_retired(pool) ? 0 : sp_totals_on_device(pool);
        sp_pool_unlock(pool);
    }
    if (!holdings.is_exiting)
        sp_idle_end_work();
    return holdings;
}

sp_holdings_t sp_give(const sp_question_t *question, int asker)
{
    gift_t gift = {question, asker, sp_now() + SP_NEIGHBOUR_PATIENCE, FIRST_STALL};
    take_step(&gift, poll_graphs);
    if (question->kind != SP_ASK_HOLDINGS && repeat_step(&gift, fence_everything) &&
        repeat_step(&gift, unmap_what_is_safe) && question->kind == SP_ASK_FIRMLY)
        repeat_step(&gift, return_the_rest);
    return count_holdings(&gift);
}
