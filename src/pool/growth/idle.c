#include "pool/growth/idle.h"

#include "base/background.h"
#include "base/clock.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/option.h"
#include "base/threads.h"
#include "pool/context/gate.h"
#include "pool/context/retire.h"
#include "pool/growth/reclaim.h"
#include "pool/ledger/quiet.h"
#include "pool/ledger/registry.h"
#include "pool/ledger/stats.h"
#include "pool/order/fence.h"
#include "pool/pool.h"

#include <poll.h>
#include <stdlib.h>
#include <time.h>

enum {
    TICK = 50 /* milliseconds */
};

typedef void (*chore_t)(void);

static pthread_rwlock_t at_work = PTHREAD_RWLOCK_INITIALIZER; /* the exit is its one writer */
static atomic_bool stopped;
static atomic_bool started;
static _Atomic chore_t chores[2];

/* ---- The exit ---- */

bool sp_idle_begin_work(void)
{
    sp_lock_note_taken(&at_work, SP_RANK_IDLE_THREAD);
    pthread_rwlock_rdlock(&at_work);
    bool may = !stopped;
    if (!may)
        sp_idle_end_work();
    return may;
}

void sp_idle_end_work(void)
{
    sp_lock_note_dropped(&at_work, SP_RANK_IDLE_THREAD);
    pthread_rwlock_unlock(&at_work);
}

/* Registered after the driver's own handler, so it runs first. */
static void stop(void)
{
    stopped = true;
    /* An exit must not hang, whatever a thread is waiting for. */
    struct timespec deadline;
    clock_gettime(CLOCK_REALTIME, &deadline);
    deadline.tv_sec += 2;
    if (pthread_rwlock_timedwrlock(&at_work, &deadline) == 0)
        pthread_rwlock_unlock(&at_work);
}

void sp_idle_watch_exit(void)
{
    static atomic_bool watches;
    if (!SP_LOAD(watches) && !atomic_exchange(&watches, true))
        watches = atexit(stop) == 0;
}

/* ---- One pool ---- */

/*
 * Unless the preload will report its end, the program may destroy a context at any moment, and the
 * driver can crash on that context's events. A primary context is the exception: its handle lasts,
 * and the driver bears a reset beside a query.
 */
bool sp_idle_may_enter(const sp_pool_t *pool)
{
    return SP_LOAD(pool->door.watched) ||
           sp_context_running_primary(pool->device) == pool->context.handle;
}

void sp_idle_poll_fences(sp_pool_t *pool)
{
    sp_pool_lock(pool);
    bool any = pool->batches.count;
    sp_pool_unlock(pool);
    if (!any || !sp_idle_may_enter(pool))
        return;
    sp_entrance_t entrance;
    if (!sp_pool_enter(pool, &entrance)) {
        sp_pool_lock(pool);
        sp_fence_poll_unlocking(pool);
        sp_pool_unlock(pool);
    }
    sp_pool_leave(entrance);
}

/*
 * Decides what to give back, and returns whether the pool saw no call since the last look. Such a
 * pool gives back all it can. A busy pool gives what its reserve never fell below.
 */
static bool make_plan(sp_pool_t *pool, sp_shrink_t *plan)
{
    streampool_stats_t stats = sp_stats_collect(pool);
    bool quiet = stats.allocations + stats.frees == pool->idle.calls_seen;
    uint64_t never_used = sp_reserve_restart_low_mark(pool);
    *plan = (sp_shrink_t){.keep = quiet ? 0 : stats.reserved_bytes - never_used,
                          .keep_pages = sp_surplus_kept_pages(pool)};
    pool->idle.calls_seen = stats.allocations + stats.frees;
    return quiet;
}

void sp_idle_defer_everything(sp_pool_t *pool)
{
    sp_pool_lock(pool);
    if (pool->pages.bytes)
        sp_quiet_defer(pool, true);
    sp_pool_unlock(pool);
    sp_fence_deferred(pool);
}

static void with_the_preloads_help(sp_pool_t *pool, sp_shrink_t plan, bool quiet)
{
    sp_pool_lock(pool);
    bool sweep = quiet && sp_stats_any_unswept(pool);
    bool worthwhile = sweep || sp_shrink_has_a_slab(pool, plan);
    sp_pool_unlock(pool);
    plan.in_lull = true;
    if (worthwhile && sp_lull_begin(pool)) {
        sp_reclaim_trim(pool, plan, sweep);
        sp_lull_end();
    } else if (sweep) {
        /* While kernels run there is no lull. The next look finds the memory behind the fence. */
        sp_idle_defer_everything(pool);
    }
}

static void look_at(sp_pool_t *pool)
{
    if (!sp_pool_may_be_alive(pool)) {
        sp_retire_spaces(pool);
        return;
    }
    sp_idle_poll_fences(pool);
    sp_shrink_t plan;
    sp_pool_lock(pool);
    uint64_t pages_before = pool->pages.bytes;
    bool is_due = sp_patience_has_run_out(pool);
    bool quiet = is_due && make_plan(pool, &plan);
    sp_pool_unlock(pool);
    if (!is_due)
        return;
    sp_reclaim_idle(
        pool, (sp_shrink_t){.keep = plan.keep, .keep_pages = plan.keep_pages, .slabs_stay = true},
        false);
    if (SP_LOAD(sp_gate.preloaded) && !sp_gate_is_closed())
        with_the_preloads_help(pool, plan, quiet);
    sp_pool_lock(pool);
    sp_patience_note_return(pool, pages_before);
    sp_pool_unlock(pool);
}

/* ---- The thread ---- */

/*
 * Pages outlive a device reset, and the program may want their memory for cudaMalloc. A new context
 * takes longer to start than the time between two ticks.
 */
static void tick(bool looks)
{
    for (sp_pool_t *pool = sp_pool_newest(); pool && !stopped; pool = pool->next) {
        if (looks)
            look_at(pool);
        else if (!SP_LOAD(pool->door.watched))
            sp_pool_may_be_alive(pool);
    }
    for (size_t i = 0; looks && i < SP_COUNT(chores) && chores[i] && !stopped; i++)
        chores[i]();
}

static void *watch(void *unused)
{
    int64_t last_look = sp_now();
    for (int period; (period = sp_option_number(SP_OPTION_IDLE_TIME));) {
        poll(NULL, 0, SP_LOAD(sp_pages_were_ever_mapped) && period > TICK ? TICK : period);
        bool looks = sp_now() - last_look >= period * SP_MILLISECOND;
        if (sp_idle_begin_work()) {
            tick(looks);
            sp_idle_end_work();
        }
        if (looks && sp_program_has_ended())
            break;
        last_look = looks ? sp_now() : last_look;
    }
    started = false;
    return unused;
}

static void add_chore(chore_t chore)
{
    for (size_t i = 0; i < SP_COUNT(chores); i++) {
        chore_t known = SP_LOAD(chores[i]);
        if ((!known && atomic_compare_exchange_strong(&chores[i], &known, chore)) || known == chore)
            return;
    }
}

void sp_idle_start(chore_t chore)
{
    if (chore)
        add_chore(chore);
    if (SP_LIKELY(SP_LOAD(started)) || !sp_option_number(SP_OPTION_IDLE_TIME) ||
        atomic_exchange(&started, true))
        return;
    pthread_t thread;
    sp_idle_watch_exit();
    if (sp_background_start(&thread, "streampool", watch, NULL))
        pthread_detach(thread);
    else
        sp_log(SP_LOG_WARN, "cannot start a thread, so idle memory will not be given back");
}

static void forget(void)
{
    at_work = (pthread_rwlock_t)PTHREAD_RWLOCK_INITIALIZER;
    started = false;
}
SP_IN_FORKED_CHILD(forget)
