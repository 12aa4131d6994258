/* The statistics calls. */
#include "pool/ledger/stats.h"

#include "base/error.h"
#include "pool/context/block.h"
#include "pool/ledger/registry.h"
#include "pool/pool.h"

#include <string.h>

/* The caller's array, whose elements may be of an older or a newer struct than ours. */
typedef struct output {
    void *elements;
    size_t size;
    size_t capacity;
    size_t count;
} output_t;

static void append(output_t *output, const void *stats, size_t size)
{
    if (output->count < output->capacity) {
        char *element = (char *)output->elements + output->count * output->size;
        memset(element, 0, output->size);
        memcpy(element, stats, sp_min(size, output->size));
    }
    output->count++;
}

static void append_row(void *output, const streampool_arena_stats_t *row)
{
    append(output, row, sizeof *row);
}

static void append_pool(output_t *output, sp_pool_t *pool)
{
    sp_pool_lock(pool);
    streampool_stats_t stats = sp_stats_collect(pool);
    sp_pool_unlock(pool);
    append(output, &stats, sizeof stats);
}

streampool_status_t streampool_get_stats(streampool_stats_t *stats, size_t size)
{
    sp_pool_t *pool = NULL;
    streampool_status_t status = stats ? sp_pool_current(&pool) : SP_FAIL_NULL("stats");
    if (!status)
        append_pool(&(output_t){stats, size, .capacity = 1}, pool);
    return status;
}

streampool_status_t streampool_list_pools(streampool_stats_t *pools, size_t size, size_t capacity,
                                          size_t *count)
{
    if (!count || (capacity && !pools))
        return SP_FAIL_NULL(count ? "pools" : "count");
    output_t output = {pools, size, capacity, .count = 0};
    for (sp_pool_t *pool = sp_pool_newest(); pool; pool = pool->next)
        if (!sp_pool_is_retired(pool))
            append_pool(&output, pool);
    *count = output.count;
    return STREAMPOOL_SUCCESS;
}

streampool_status_t streampool_list_arenas(streampool_arena_stats_t *arenas, size_t size,
                                           size_t capacity, size_t *count)
{
    if (!count || (capacity && !arenas))
        return SP_FAIL_NULL(count ? "arenas" : "count");
    sp_pool_t *pool = NULL;
    streampool_status_t status = sp_pool_current(&pool);
    if (status)
        return status;
    output_t output = {arenas, size, capacity, .count = 0};
    sp_pool_lock(pool);
    sp_stats_list_rows(pool, append_row, &output);
    sp_pool_unlock(pool);
    *count = output.count;
    return STREAMPOOL_SUCCESS;
}

void sp_pool_list_memory(sp_pool_t *pool, void (*take)(void *, sp_run_t), void *data)
{
    sp_pool_lock(pool);
    SP_LIST_EACH (link, &pool->slabs.all)
        take(data, (sp_run_t){sp_slab_at(link)->memory.start, sp_slab_at(link)->memory.size});
    for (const sp_space_t *space = pool->pages.spaces; space; space = space->next)
        SP_SPACE_EACH_RUN (run, space)
            take(data, run);
    sp_pool_unlock(pool);
}

uint64_t sp_pool_count_allocations(void)
{
    uint64_t count = 0;
    for (sp_pool_t *pool = sp_pool_newest(); pool; pool = pool->next) {
        sp_pool_lock(pool);
        count += sp_stats_collect(pool).allocations + pool->totals.failed_allocations;
        sp_pool_unlock(pool);
    }
    return count;
}

uint64_t sp_pool_reserved_bytes(sp_pool_t *pool)
{
    sp_pool_lock(pool);
    uint64_t bytes = sp_totals_reserved(pool);
    sp_pool_unlock(pool);
    return bytes;
}

sp_weight_t sp_block_weigh(const void *ptr)
{
    sp_range_t *block = NULL;
    const sp_origin_t *origin = sp_block_find_origin(ptr, &block);
    if (!origin)
        return (sp_weight_t){0};
    const sp_totals_t *totals = &origin->pool->totals;
    return (sp_weight_t){sp_range_size(block), SP_LOAD(totals->growths) + SP_LOAD(totals->returns)};
}

streampool_status_t streampool_reset_peaks(void)
{
    sp_pool_t *pool = NULL;
    streampool_status_t status = sp_pool_current(&pool);
    if (status)
        return status;
    sp_pool_lock(pool);
    sp_stats_reset_peaks(pool);
    sp_pool_unlock(pool);
    return STREAMPOOL_SUCCESS;
}
