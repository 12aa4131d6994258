#include "pool/growth/report.h"

#include "neighbour/protocol.h"
#include "neighbour/socket.h"
#include "pool/ledger/registry.h"
#include "pool/ledger/stats.h"
#include "pool/pool.h"

void sp_report_traffic(unsigned long long context_id, uint64_t sent, uint64_t received)
{
    sp_pool_t *pool = sp_pool_find(context_id);
    if (!pool)
        return;
    SP_ADD(pool->neighbours.sent_bytes, sent);
    SP_ADD(pool->neighbours.received_bytes, received);
}

/* A new place, or else that of the arena which has allocated least. */
static sp_arena_report_t *find_place(sp_pool_report_t *report)
{
    if (report->arena_count < SP_REPORT_ARENAS)
        return &report->arenas[report->arena_count++];
    sp_arena_report_t *least = report->arenas;
    for (size_t i = 1; i < SP_REPORT_ARENAS; i++)
        if (report->arenas[i].allocations < least->allocations)
            least = &report->arenas[i];
    return least;
}

static void add_arena(void *report, const streampool_arena_stats_t *row)
{
    sp_arena_report_t *place = row->allocations || row->reserved_bytes ? find_place(report) : NULL;
    if (place && row->allocations >= place->allocations)
        *place = (sp_arena_report_t){row->kind,          row->id,
                                     row->live_bytes,    row->cached_bytes,
                                     row->pending_bytes, row->allocations};
}

static void describe(sp_pool_t *pool, sp_pool_report_t *report)
{
    sp_pool_lock(pool);
    streampool_stats_t stats = sp_stats_collect(pool);
    *report = (sp_pool_report_t){.time = sp_now(),
                                 .uuid = pool->uuid,
                                 .device = (uint64_t)pool->device,
                                 .context_id = stats.context_id,
                                 .live_bytes = stats.live_bytes,
                                 .cached_bytes = stats.cached_bytes,
                                 .pending_bytes = stats.pending_bytes,
                                 .reserved_bytes = stats.reserved_bytes,
                                 .allocations = stats.allocations,
                                 .failed_allocations = stats.failed_allocations,
                                 .sent_bytes = SP_LOAD(pool->neighbours.sent_bytes),
                                 .received_bytes = SP_LOAD(pool->neighbours.received_bytes)};
    sp_stats_list_rows(pool, add_arena, report);
    sp_pool_unlock(pool);
}

void sp_report_pools(int connection)
{
    sp_pool_report_t report;
    for (sp_pool_t *pool = sp_pool_newest(); pool; pool = pool->next) {
        if (sp_pool_is_retired(pool))
            continue;
        describe(pool, &report);
        if (!sp_socket_send(connection, &report, sizeof report, -1))
            return;
    }
}
