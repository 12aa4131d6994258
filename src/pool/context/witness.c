#include "pool/context/witness.h"

#include "pool/pool.h"

static void set_witness(sp_pool_t *pool, sp_plain_t memory)
{
    SP_ASSERT_HELD(&pool->turns.grow, SP_RANK_GROW_TURN);
    sp_pool_lock(pool);
    pool->witness.of_pages = memory;
    sp_pool_unlock(pool);
}

streampool_status_t sp_witness_provide(sp_pool_t *pool)
{
    sp_plain_t memory = pool->witness.of_pages;
    streampool_status_t status = memory.size ? STREAMPOOL_SUCCESS : sp_plain_take_witness(&memory);
    if (!status)
        set_witness(pool, memory);
    return status;
}

/* The witness is forgotten first, or another thread could take its going for the context's. */
void sp_witness_dismiss(sp_pool_t *pool)
{
    sp_plain_t memory = pool->witness.of_pages;
    set_witness(pool, (sp_plain_t){0});
    if (memory.size && sp_plain_return_scrap(memory.start))
        set_witness(pool, memory);
}

/* Zeros if there is none. */
static sp_plain_t find_witness(sp_pool_t *pool)
{
    sp_pool_lock(pool);
    sp_list_t *slabs = &pool->slabs.all;
    sp_plain_t memory = pool->witness.of_pages;
    if (!memory.size && !sp_list_is_empty(slabs))
        memory = sp_slab_at(slabs->prev)->memory;
    sp_pool_unlock(pool);
    return memory;
}

bool sp_witness_exists(sp_pool_t *pool)
{
    return find_witness(pool).size != 0;
}

CUresult sp_witness_ask(sp_pool_t *pool)
{
    if (sp_pool_is_retired(pool) || sp_context_is_current(pool->context.id))
        return CUDA_SUCCESS;
    sp_plain_t witness = find_witness(pool);
    bool gone = false;
    CUresult result =
        witness.size ? sp_buffer_ask(witness.start, witness.buffer_id, &gone) : CUDA_SUCCESS;
    /* If the pool has another witness by now, a trim took the first, and the context is in use. */
    if (gone && find_witness(pool).buffer_id == witness.buffer_id)
        sp_pool_retire(pool);
    return result;
}

streampool_status_t sp_witness_vouch(sp_pool_t *pool)
{
    CUresult result = sp_witness_ask(pool);
    return sp_driver_status(sp_pool_is_retired(pool) ? CUDA_ERROR_CONTEXT_IS_DESTROYED : result,
                            "finding the pool's context");
}

bool sp_pool_may_be_alive(sp_pool_t *pool)
{
    sp_witness_ask(pool);
    return !sp_pool_is_retired(pool);
}
