#include "pool/block.h"

#include "base/error.h"
#include "pool/pool.h"
#include "pool/slab.h"

/* The start of the slab that contains the address, or 0. */
static uint64_t slab_start(uint64_t address)
{
    uint64_t start = 0;
    for (sp_pool_t *pool = sp_pool_newest(); pool && !start; pool = pool->next) {
        sp_pool_lock(pool);
        const sp_slab_t *slab = sp_slab_containing(pool, address);
        start = slab ? slab->start : 0;
        sp_pool_unlock(pool);
        if (start && !sp_pool_is_alive(pool))
            start = 0; /* the driver may have given the address to someone else since */
    }
    return start;
}

static streampool_status_t find_containing(const void *ptr, const sp_range_t **block)
{
    uint64_t address = (uintptr_t)ptr;
    const sp_arena_t *origin =
        (*block = sp_map_find(address)) ? SP_ACQUIRE((*block)->holder) : NULL;
    if (origin && sp_pool_is_alive(origin->pool))
        return STREAMPOOL_SUCCESS;
    uint64_t lowest = slab_start(address);
    if (!lowest)
        return SP_FAIL(STREAMPOOL_ERROR_FOREIGN_POINTER, "%p is not in any pool's memory", ptr);
    *block = sp_map_find_below(address, lowest);
    if (!*block || address >= sp_range_end(*block))
        return SP_FAIL(STREAMPOOL_ERROR_ALREADY_FREED, "%p is in memory that is already free", ptr);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_block_explain(const void *ptr)
{
    const sp_range_t *block = NULL;
    streampool_status_t status = find_containing(ptr, &block);
    if (status)
        return status;
    size_t offset = (uintptr_t)ptr - sp_range_start(block);
    if (!offset)
        return SP_FAIL(STREAMPOOL_ERROR_ALREADY_FREED, "%p was freed by another thread", ptr);
    return SP_FAIL(STREAMPOOL_ERROR_INTERIOR_POINTER, "%p is %zu bytes into a block, not its start",
                   ptr, offset);
}

streampool_status_t streampool_query(const void *ptr, void **base, size_t *size)
{
    const sp_range_t *block = NULL;
    streampool_status_t status = find_containing(ptr, &block);
    if (!status && base)
        *base = (char *)ptr - ((uintptr_t)ptr - sp_range_start(block));
    if (!status && size)
        *size = sp_range_size(block);
    return status;
}
