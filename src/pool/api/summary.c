/* The summary that the stats option prints at exit. It makes no CUDA call. */
#include "base/log.h"
#include "base/option.h"
#include "pool/ledger/registry.h"
#include "pool/ledger/stats.h"
#include "pool/pool.h"

#include <inttypes.h>
#include <stdio.h>

static void print_pool(const streampool_stats_t *stats, const char *backing)
{
    uint64_t served = stats->allocations - sp_min(stats->slabs_taken, stats->allocations);
    uint64_t per_mille = served * 1000 / sp_max(stats->allocations, 1);
    sp_print("device %" PRId64 "%s\n"
             "  backing       %s\n"
             "  allocations   %" PRIu64 ", of which %" PRIu64 ".%" PRIu64
             "%% served from the pool; %" PRIu64 " frees, %" PRIu64 " out of memory\n"
             "  peak          %s live, %s reserved\n"
             "  at exit       %s live, %s cached, %s pending\n"
             "  driver calls  %" PRIu64 " to take memory, %" PRIu64 " to return it, %" PRIu64
             " fences, %" PRIu64 " context synchronises",
             stats->device, sp_driver_is_simulated() ? " (simulated)" : "", backing,
             stats->allocations, per_mille / 10, per_mille % 10, stats->frees,
             stats->failed_allocations, SP_SIZE(stats->peak_live_bytes),
             SP_SIZE(stats->peak_reserved_bytes), SP_SIZE(stats->live_bytes),
             SP_SIZE(stats->cached_bytes), SP_SIZE(stats->pending_bytes), stats->slabs_taken,
             stats->slabs_returned, stats->fences_recorded, stats->context_syncs);
    if (stats->peak_overflow_bytes)
        sp_print("device %" PRId64 " overflowed: at the peak, %s lay in host memory", stats->device,
                 SP_SIZE(stats->peak_overflow_bytes));
}

/* A pool chooses its backing only when a stream-ordered call first makes it grow. */
static void describe_backing(const sp_pool_t *pool, char *text, size_t size)
{
    const char *why_plain =
        pool->commits.probed ? pool->reserve.why_plain : "no stream-ordered call needed memory";
    snprintf(text, size, "%s%s", why_plain ? "plain, since " : "pages", why_plain ? why_plain : "");
}

__attribute__((destructor)) static void print_summary(void)
{
    for (sp_pool_t *pool = sp_pool_newest(); pool && sp_option_is_on(SP_OPTION_STATS);
         pool = pool->next) {
        sp_pool_lock(pool);
        streampool_stats_t stats = sp_stats_collect(pool);
        char backing[160];
        describe_backing(pool, backing, sizeof backing);
        sp_pool_unlock(pool);
        if (stats.allocations || stats.failed_allocations)
            print_pool(&stats, backing);
    }
}
