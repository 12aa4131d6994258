#include "pool/context/block.h"

#include "base/error.h"
#include "pool/ledger/registry.h"
#include "pool/pool.h"

/* Our buffer ids start far above the driver's. */
#define FIRST_ID (UINT64_C(1) << 37)

/* The slab or the chunk that has the address, or zeros. A chunk has no buffer id. */
static sp_plain_t find_memory(sp_pool_t *pool, uint64_t address)
{
    sp_pool_lock(pool);
    const sp_slab_t *slab = sp_slab_find(pool, address, 1);
    const sp_space_t *space = sp_space_find(&pool->pages, address);
    sp_run_t chunk = space ? sp_space_chunk(space, address) : (sp_run_t){0};
    sp_plain_t memory = slab ? slab->memory : (sp_plain_t){chunk.start, chunk.size, 0};
    sp_pool_unlock(pool);
    return memory;
}

/* Names the slab or the chunk that has the address. Returns whether any pool has one. */
static bool find_slab(uint64_t address, sp_slab_name_t *name)
{
    for (sp_pool_t *pool = sp_map_cell(address) ? sp_pool_newest() : NULL; pool;
         pool = pool->next) {
        sp_plain_t memory = find_memory(pool, address);
        /* A pool whose context is gone keeps only the chunks that survivors lie on. */
        if (memory.size && (sp_pool_may_be_alive(pool) || find_memory(pool, address).size)) {
            *name = (sp_slab_name_t){pool, memory, .is_chunk = !memory.buffer_id};
            return true;
        }
    }
    return false;
}

/* The live block that starts closest below the address, in its slab or in neighbouring chunks. */
static sp_range_t *find_below(uint64_t address, sp_slab_name_t slab)
{
    sp_range_t *block = sp_map_find_below(address, slab.memory.start);
    while (!block && slab.is_chunk) {
        address = slab.memory.start - 1;
        slab.memory = find_memory(slab.pool, address);
        if (!slab.memory.size || slab.memory.buffer_id)
            break;
        block = sp_map_find_below(address, slab.memory.start);
    }
    return block;
}

/*
 * Another thread may be freeing the block just now, so that the start and the size that we read
 * belong to two different blocks. The map confirms the start.
 */
static bool is_live_around(const sp_range_t *block, uint64_t address)
{
    const sp_origin_t *origin = block ? SP_ACQUIRE(block->origin) : NULL;
    if (!origin)
        return false;
    uint64_t start = SP_ACQUIRE(block->start);
    return address - start < SP_ACQUIRE(block->size) && sp_map_find(start) == block &&
           address - start < sp_block_requested_size(block) &&
           (sp_label_tag(SP_LOAD(block->label)) || sp_pool_may_be_alive(origin->pool));
}

streampool_status_t sp_block_around(const void *ptr, sp_range_t **block)
{
    /* The search below takes longer the deeper the pointer is, and callers repeat themselves. */
    static _Thread_local sp_range_t *last;
    uint64_t address = (uintptr_t)ptr;
    if (is_live_around(*block = sp_map_find(address), address) ||
        (sp_map_cell(address) && is_live_around(*block = last, address)))
        return STREAMPOOL_SUCCESS;
    sp_slab_name_t slab;
    if (!find_slab(address, &slab))
        return SP_FAIL(STREAMPOOL_ERROR_FOREIGN_POINTER, "%p is not in any pool's memory", ptr);
    if (!is_live_around(last = *block = find_below(address, slab), address))
        return SP_FAIL(STREAMPOOL_ERROR_ALREADY_FREED, "%p is in memory that is already free", ptr);
    return STREAMPOOL_SUCCESS;
}

static streampool_status_t lost_the_race(const void *ptr)
{
    return SP_FAIL(STREAMPOOL_ERROR_ALREADY_FREED, "%p was freed by another thread", ptr);
}

streampool_status_t sp_block_explain(const void *ptr)
{
    sp_range_t *block = NULL;
    streampool_status_t status = sp_block_around(ptr, &block);
    if (status)
        return status;
    size_t offset = (uintptr_t)ptr - sp_range_start(block);
    if (!offset)
        return lost_the_race(ptr);
    return SP_FAIL(STREAMPOOL_ERROR_INTERIOR_POINTER, "%p is %zu bytes into a block, not its start",
                   ptr, offset);
}

streampool_status_t sp_block_find_slab(const void *ptr, sp_slab_name_t *slab)
{
    return find_slab((uintptr_t)ptr, slab) ? STREAMPOOL_SUCCESS : sp_block_explain(ptr);
}

bool sp_block_spend_slab(const void *ptr, bool only_if_alone)
{
    sp_range_t *block = NULL;
    const sp_origin_t *origin = sp_block_around(ptr, &block) ? NULL : SP_ACQUIRE(block->origin);
    if (!origin)
        return false;
    sp_pool_t *pool = origin->pool;
    sp_pool_lock(pool);
    sp_slab_t *slab = sp_slab_find(pool, (uintptr_t)ptr, 1);
    bool alone = slab && slab->state == SP_SLAB_WHOLE && slab->first == block &&
                 sp_range_right(block) == slab->rest;
    if (alone || (!only_if_alone && slab && slab->state != SP_SLAB_IDLE))
        slab->spent = true;
    sp_pool_unlock(pool);
    return alone;
}

uint64_t sp_block_new_id(void)
{
    static _Atomic uint64_t next = FIRST_ID;
    return SP_ADD(next, 1);
}

streampool_status_t sp_block_describe(const void *ptr, sp_extent_t *extent)
{
    sp_range_t *block = NULL;
    streampool_status_t status = sp_block_around(ptr, &block);
    if (status)
        return status;
    uint64_t label = SP_LOAD(block->label);
    while (sp_label_is_valid(label) && !sp_label_id(label)) {
        uint64_t named = sp_label_with_id(label, sp_block_new_id());
        if (atomic_compare_exchange_strong(&block->label, &label, named))
            label = named;
    }
    if (!sp_label_is_valid(label))
        return lost_the_race(ptr);
    *extent = (sp_extent_t){sp_range_start(block), sp_range_size(block) - sp_label_slack(label),
                            sp_label_id(label), sp_label_tag(label)};
    return STREAMPOOL_SUCCESS;
}
