#include "pool/order/loan.h"

#include "base/clock.h"
#include "base/error.h"
#include "pool/context/block.h"
#include "pool/context/witness.h"
#include "pool/pool.h"

/* A receiver may be slow, or may never come. */
#define PATIENCE (2 * SP_SECOND)

static streampool_status_t lend(sp_loan_t *loan, sp_pool_t *pool, sp_range_t *block)
{
    const sp_slab_t *slab = sp_slab_find(pool, sp_range_start(block), 1);
    if (!SP_LOAD(block->origin))
        return SP_FAIL(STREAMPOOL_ERROR_ALREADY_FREED, "the block was freed by another thread");
    bool in_initial_slab = slab && slab == pool->slabs.initial;
    *loan = (sp_loan_t){
        sp_use_lend(block), {pool, slab ? slab->memory : (sp_plain_t){0}, !slab}, in_initial_slab};
    return loan->use ? STREAMPOOL_SUCCESS : SP_FAIL_HOST_MEMORY();
}

streampool_status_t sp_loan_begin(sp_loan_t *loan, const void *ptr, size_t size)
{
    sp_range_t *block = NULL;
    streampool_status_t status = sp_block_around(ptr, &block);
    if (status)
        return status;
    const sp_origin_t *origin = SP_ACQUIRE(block->origin);
    if (!origin)
        return sp_block_explain(ptr);
    size_t room = sp_range_start(block) + sp_block_requested_size(block) - (uintptr_t)ptr;
    if (size > room)
        return SP_FAIL(STREAMPOOL_ERROR_INVALID_ARGUMENT,
                       "the block ends %zu bytes after %p, not %zu", room, ptr, size);
    /* The borrower will use the context's handle. */
    if ((status = sp_witness_vouch(origin->pool)))
        return status;
    sp_pool_lock(origin->pool);
    status = lend(loan, origin->pool, block);
    sp_pool_unlock(origin->pool);
    return status;
}

void sp_loan_end(sp_loan_t *loan)
{
    if (!loan->use)
        return;
    sp_pool_t *pool = loan->slab.pool;
    sp_pool_lock(pool);
    sp_use_end_loan(pool, loan->use);
    sp_pool_unlock(pool);
    loan->use = NULL;
}

bool sp_loan_await_any_unlocking(sp_pool_t *pool)
{
    SP_ASSERT_LOCKED(pool);
    sp_loans_t *loans = &pool->loans;
    struct timespec deadline = sp_timespec(sp_now() + PATIENCE);
    uint64_t before = loans->settled;
    while (loans->bytes && loans->settled == before &&
           pthread_cond_timedwait(&loans->one_settled, &pool->lock, &deadline) == 0)
        continue;
    return loans->settled != before;
}
