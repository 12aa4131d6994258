#include "pool/growth/neighbours.h"

#include "base/log.h"
#include "neighbour/listener.h"
#include "neighbour/plea.h"
#include "pool/growth/give.h"
#include "pool/growth/reclaim.h"
#include "pool/growth/report.h"
#include "pool/ledger/stats.h"
#include "pool/pool.h"

#include <errno.h>
#include <string.h>

/* More than rounding and the driver's own tables can add to an allocation. */
#define AMPLE_MARGIN (256 * SP_MIB)

enum {
    /* Another process may take the memory first. */
    ATTEMPTS = 4
};

/* ---- Answering ---- */

static void answer(int connection)
{
    sp_question_t question;
    while (sp_socket_receive(connection, &question, sizeof question, NULL)) {
        if (question.kind == SP_ASK_REPORTS)
            sp_report_pools(connection);
        if (question.kind >= SP_ASK_REPORTS)
            return;
        sp_holdings_t holdings = sp_give(&question, connection);
        sp_socket_send(connection, &holdings, sizeof holdings, -1);
    }
}

void sp_neighbours_listen(void)
{
    static atomic_bool has_complained;
    sp_idle_watch_exit();
    if (!sp_listener_serve(SP_SERVICE_POOLS, answer, &(sp_socket_name_t){0}) &&
        !atomic_exchange(&has_complained, true))
        sp_log(SP_LOG_INFO, "other processes cannot ask for idle memory, for want of a socket: %s",
               strerror(errno));
}

/* ---- Asking ---- */

/* The process's own pools give up their memory after the neighbours, if they have not yet. */
static bool plead_for(CUdevice device, sp_need_t need)
{
    return sp_plead(device, (sp_need_t){sp_less(need.least, sp_reclaim_releasable(device)),
                                        sp_less(need.enough, sp_reclaim_available(device))});
}

/* No neighbour can help against max_size. */
static bool is_short_of_device(const sp_refill_t *refill)
{
    const sp_allowance_t *allowance = &refill->pool->allowance;
    uint64_t live = sp_stats_live_on_device(refill->pool);
    return allowance->on_device < allowance->capacity &&
           refill->span <= sp_less(allowance->capacity, live);
}

bool sp_neighbours_make_room(const sp_refill_t *refill, int attempt)
{
    sp_pool_t *pool = refill->pool;
    sp_pool_lock(pool);
    bool may_help = attempt < ATTEMPTS && is_short_of_device(refill);
    /* A block on pages can start and end in chunks that other blocks pin. */
    uint64_t at_its_ends = sp_reserve_is_paged(pool, refill->shape) ? 2 * SP_CHUNK_LIMIT : 0;
    at_its_ends = sp_min(at_its_ends, sp_totals_reserved(pool) - sp_totals_live(pool));
    sp_pool_unlock(pool);
    if (!may_help)
        return false;

    sp_need_t need = {sp_less(refill->span, at_its_ends),
                      sp_plain_pages(refill->span) + (attempt ? AMPLE_MARGIN : SP_PAGE)};
    sp_entrance_t entrance;
    bool worth_a_try = !sp_pool_enter(pool, &entrance) && plead_for(pool->device, need);
    sp_pool_leave(entrance);
    return worth_a_try;
}

bool sp_neighbours_make_room_for_others(CUdevice device, uint64_t size)
{
    if (size >= SP_RANGE_LIMIT)
        return false;
    sp_scope_t scope = sp_context_relax();
    bool worth_a_try = size ? plead_for(device, (sp_need_t){size, size + AMPLE_MARGIN})
                            : sp_plead(device, SP_NEED_UNKNOWN);
    sp_context_leave(scope);
    return worth_a_try;
}
