#include "pool/loan.h"

#include "base/clock.h"
#include "base/error.h"
#include "pool/arena.h"
#include "pool/block.h"
#include "pool/entry.h"
#include "pool/pool.h"
#include "pool/refill.h"
#include "pool/slab.h"
#include "pool/thread.h"
#include "pool/use.h"
#include "trace/trace.h"

/* A receiver may be slow, or may never come. */
#define PATIENCE (2 * SP_SECOND)

static streampool_status_t lend(sp_loan_t *loan, sp_pool_t *pool, sp_range_t *block)
{
    const sp_slab_t *slab = sp_slab_around(pool, sp_range_start(block));
    if (!slab || !SP_LOAD(block->holder))
        return SP_FAIL(STREAMPOOL_ERROR_ALREADY_FREED, "the block was freed by another thread");
    *loan = (sp_loan_t){sp_use_lend(block), sp_slab_name(pool, slab)};
    return loan->use ? STREAMPOOL_SUCCESS : SP_FAIL_HOST_MEMORY();
}

streampool_status_t sp_loan_begin(sp_loan_t *loan, const void *ptr, size_t size)
{
    sp_range_t *block = NULL;
    streampool_status_t status = sp_block_around(ptr, &block);
    if (status)
        return status;
    const sp_arena_t *origin = SP_ACQUIRE(block->holder);
    if (!origin)
        return sp_block_explain(ptr);
    size_t room = sp_range_start(block) + sp_block_requested_size(block) - (uintptr_t)ptr;
    if (size > room)
        return SP_FAIL(STREAMPOOL_ERROR_INVALID_ARGUMENT,
                       "the block ends %zu bytes after %p, not %zu", room, ptr, size);
    /* The borrower will use the context's handle. */
    if ((status = sp_driver_status(sp_pool_ask(origin->pool), "finding the block's context")))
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
    if (sp_use_end_loan(pool, loan->use)) {
        pool->loans_settled++;
        pthread_cond_broadcast(&pool->loan_settled);
    }
    sp_pool_unlock(pool);
    loan->use = NULL;
}

bool sp_loan_await_any(sp_pool_t *pool)
{
    struct timespec deadline = sp_timespec(sp_now() + PATIENCE);
    sp_pool_lock(pool);
    uint64_t before = pool->loans_settled;
    while (pool->held_by_loans && pool->loans_settled == before &&
           pthread_cond_timedwait(&pool->loan_settled, &pool->lock, &deadline) == 0)
        continue;
    bool any = pool->loans_settled != before;
    sp_pool_unlock(pool);
    return any;
}

/* ---- New blocks ---- */

streampool_status_t sp_recipient_open(CUstream stream, sp_arena_t **recipient)
{
    streampool_status_t status = sp_thread_stream_arena(stream, recipient);
    if (!status)
        sp_arena_retain(*recipient);
    return sp_thread_end_call(status);
}

void sp_recipient_close(sp_arena_t *recipient)
{
    sp_arena_release(recipient);
}

streampool_status_t sp_recipient_allocate(sp_arena_t *recipient, size_t size, bool may_wait,
                                          void **ptr)
{
    if (!sp_request_is_valid(ptr, size))
        return sp_request_refuse(ptr, size);
    sp_arena_t *origin = recipient->pool->sync_arena;
    uint64_t address = 0;
    int64_t start = sp_trace_start();
    streampool_status_t status = (may_wait ? sp_refill : sp_refill_at_hand)(
        origin, (sp_request_t){size, SP_GRAIN}, &address);
    if (status)
        return status;
    sp_range_t *block = sp_map_find(address);
    if (!block)
        return SP_FAIL(STREAMPOOL_ERROR_FOREIGN_POINTER, "the stream's context is gone");
    if (start)
        sp_trace_allocation(start, sp_as_pointer(address), size, recipient->stream.handle);
    SP_ADD(origin->freed_elsewhere, sp_range_size(block));
    sp_biased_lock(&recipient->lock);
    recipient->live += sp_range_size(block);
    SP_RELEASE(block->holder, recipient);
    sp_biased_unlock(&recipient->lock);
    *ptr = sp_as_pointer(address);
    return STREAMPOOL_SUCCESS;
}
