#include "pool/growth/shortage.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/size.h"
#include "pool/context/block.h"
#include "pool/ledger/stats.h"
#include "pool/pool.h"
#include "trace/trace.h"

static struct {
    pthread_mutex_t lock;
    streampool_oom_handler_t handler;
    void *data;
} on_failure = {.lock = PTHREAD_MUTEX_INITIALIZER};

void streampool_set_oom_handler(streampool_oom_handler_t handler, void *data)
{
    sp_lock(&on_failure.lock, SP_RANK_OOM_HANDLER);
    on_failure.handler = handler;
    on_failure.data = data;
    sp_unlock(&on_failure.lock, SP_RANK_OOM_HANDLER);
}

static bool (*_Atomic framework_relief)(void);

void sp_shortage_set_relief(bool (*relief)(void))
{
    framework_relief = relief;
}

bool sp_shortage_wants_retry(uint64_t size)
{
    bool (*relief)(void) = framework_relief;
    if (relief && relief())
        return true;
    sp_lock(&on_failure.lock, SP_RANK_OOM_HANDLER);
    streampool_oom_handler_t handler = on_failure.handler;
    void *data = on_failure.data;
    sp_unlock(&on_failure.lock, SP_RANK_OOM_HANDLER);
    return handler && handler(size, data);
}

/* ---- The explanation ---- */

/* Memory that is this nearly all in use is simply full, however its last bytes lie. */
enum {
    FULL_WITHIN_A_SHARE = 16
};

static uint64_t idle_but_mapped(sp_pool_t *pool)
{
    uint64_t bytes = 0;
    SP_LIST_EACH (link, &pool->slabs.all) {
        const sp_slab_t *slab = sp_slab_at(link);
        bytes += slab->marks && sp_slab_is_idle(pool, slab) ? slab->memory.size : 0;
    }
    return bytes;
}

/* Each cause is named only if the request would have fitted but for that cause. */
static const char *advice(sp_pool_t *pool, const streampool_stats_t *stats, uint64_t size)
{
    const sp_allowance_t *allowance = &pool->allowance;
    uint64_t could_have = sp_allowance_could_have(allowance);
    uint64_t needed = sp_stats_live_on_device(pool) + pool->slabs.rest_bytes + size;
    uint64_t full = could_have - could_have / FULL_WITHIN_A_SHARE;
    uint64_t mapped = idle_but_mapped(pool);
    if (needed <= could_have && stats->pending_bytes && needed + stats->pending_bytes > full)
        return "graphs or transfers hold the pending bytes; release them first";
    if (needed <= could_have && mapped && needed + stats->pending_bytes + mapped > full)
        return "peers may still map the slab of initial_size; make it larger, or leave it out";
    if (needed <= full && sp_pages_on_device(&pool->pages) > pool->slabs.bytes)
        return "live blocks pin the pages that the free memory lies on; free some of the small "
               "ones";
    if (needed <= full)
        return "live blocks split the free memory; free some, or set initial_size to make one slab";
    if (allowance->limited && allowance->capacity <= allowance->on_device)
        return "raise max_size, or keep less alive";
    if (sp_less(pool->device_bytes, allowance->on_device) > pool->device_bytes / 8 &&
        needed <= pool->device_bytes)
        return "much of the device is in other hands; see nvidia-smi, and other allocators' caches";
    return "the device is full; keep less alive at a time";
}

static const char *overflow_advice(const sp_pool_t *pool)
{
    return sp_allowance_for_overflow(pool)
               ? "The host memory of overflow_size had no room either"
               : "With overflow_size set, such a block would go to host memory, which is slower";
}

static uint64_t size_if_in_pool(uint64_t address, const void *pool)
{
    sp_range_t *block = NULL;
    const sp_origin_t *origin = sp_block_find_origin(sp_as_pointer(address), &block);
    return origin && origin->pool == pool ? sp_block_requested_size(block) : 0;
}

streampool_status_t sp_shortage_explain(sp_pool_t *pool, uint64_t size)
{
    sp_entrance_t entrance;
    bool entered = !sp_pool_enter(pool, &entrance);
    sp_pool_lock(pool);
    if (entered)
        sp_grow_measure_unlocking(pool);
    pool->totals.failed_allocations++;
    streampool_stats_t stats = sp_stats_collect(pool);
    uint64_t largest = sp_stats_largest_free(pool);
    sp_allowance_t allowance = pool->allowance;
    const char *remedy = advice(pool, &stats, size);
    sp_pool_unlock(pool);
    sp_pool_leave(entrance);
    return SP_FAIL(
        STREAMPOOL_ERROR_OUT_OF_MEMORY,
        "no room for %s on device %d: %s live, %s cached, %s pending; the largest free "
        "block is %s, the driver has %s free, and %s is %s. To try: %s. %s%s",
        SP_SIZE(size), pool->device, SP_SIZE(stats.live_bytes), SP_SIZE(stats.cached_bytes),
        SP_SIZE(stats.pending_bytes), SP_SIZE(largest),
        SP_SIZE(sp_less(allowance.on_device, stats.reserved_bytes - stats.overflow_bytes)),
        allowance.limited ? "max_size" : "the device's size", SP_SIZE(allowance.capacity), remedy,
        overflow_advice(pool), sp_trace_name_holders((sp_scales_t){size_if_in_pool, pool}).text);
}

static void forget(void)
{
    on_failure.lock = SP_FRESH_MUTEX;
}
SP_IN_FORKED_CHILD(forget)
