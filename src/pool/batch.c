#include "pool/batch.h"

#include "base/meta.h"
#include "pool/parcel.h"
#include "pool/pool.h"

sp_batch_t *sp_batch_take_spare(sp_pool_t *pool)
{
    if (sp_list_is_empty(&pool->spare_batches))
        return sp_meta_alloc(sizeof(sp_batch_t));
    sp_batch_t *batch = sp_batch_at(pool->spare_batches.next);
    sp_list_remove(&batch->link);
    return batch;
}

void sp_batch_put_spare(sp_pool_t *pool, sp_batch_t *batch)
{
    sp_list_prepend(&pool->spare_batches, &batch->link);
}

CUresult sp_batch_need_event(const sp_pool_t *pool, sp_batch_t *batch)
{
    CUevent event = batch->event;
    CUresult result = event ? CUDA_SUCCESS : sp_cuda.event_create(&event, pool->event_flags);
    if (!result)
        batch->event = event;
    return result;
}

sp_batch_t *sp_batch_open(sp_arena_t *arena)
{
    sp_pool_t *pool = arena->pool;
    sp_batch_t *batch = sp_batch_at(arena->batches.prev);
    if (!sp_list_is_empty(&arena->batches) && !batch->recorded && !batch->pins) {
        batch->serial = ++pool->batch_serial;
        return batch;
    }
    if (!(batch = sp_batch_take_spare(pool)))
        return NULL;
    *batch = (sp_batch_t){.arena = arena, .event = batch->event, .serial = ++pool->batch_serial};
    if (sp_list_is_empty(&arena->batches))
        sp_list_append(&pool->fencing, &arena->in_fencing);
    sp_list_append(&arena->batches, &batch->link);
    arena->references++;
    pool->batch_count++;
    return batch;
}

static void recycle_if_unused(sp_pool_t *pool, sp_batch_t *batch)
{
    if (!batch->arena && !batch->pins)
        sp_batch_put_spare(pool, batch);
}

static void drop(sp_batch_t *batch)
{
    sp_arena_t *arena = batch->arena;
    sp_list_remove(&batch->link);
    if (sp_list_is_empty(&arena->batches))
        sp_list_remove(&arena->in_fencing);
    arena->references--;
    arena->pool->batch_count--;
    batch->arena = NULL;
    recycle_if_unused(arena->pool, batch);
}

void sp_batch_unlock(sp_pool_t *pool, sp_batch_t *batch)
{
    batch->pins++;
    sp_pool_unlock(pool);
}

bool sp_batch_relock(sp_pool_t *pool, sp_batch_t *batch)
{
    sp_pool_lock(pool);
    batch->pins--;
    recycle_if_unused(pool, batch);
    return batch->arena != NULL;
}

bool sp_batch_drop_if_empty(sp_batch_t *batch)
{
    bool empty = !batch->parcel.ranges && !batch->parcel.uses && !batch->farewell;
    if (empty)
        drop(batch);
    return empty;
}

void sp_batch_complete_through(sp_arena_t *arena, uint64_t serial)
{
    SP_LIST_EACH (link, &arena->batches) {
        sp_batch_t *batch = sp_batch_at(link);
        if (batch->serial > serial)
            break;
        sp_parcel_settle(&batch->parcel, arena->pool);
        drop(batch);
    }
}
