#include "pool/ledger/batch.h"

#include "base/meta.h"
#include "pool/pool.h"

/* ---- Looking ---- */

uint64_t sp_batch_list_bytes(sp_batch_list_t *list)
{
    uint64_t bytes = 0;
    SP_LIST_EACH (link, &list->batches)
        bytes += sp_batch_at(link)->parcel.bytes;
    return bytes;
}

sp_batch_t *sp_batch_oldest_recorded(sp_batch_list_t *list)
{
    SP_LIST_EACH (link, &list->batches) {
        if (sp_batch_at(link)->recorded)
            return sp_batch_at(link);
    }
    return NULL;
}

sp_batch_t *sp_batch_find_range(sp_pool_t *pool, uint64_t span, bool deferred_too)
{
    SP_LIST_EACH (list_link, &pool->batches.busy) {
        if (!sp_batch_list_at(list_link)->arena && !deferred_too)
            continue;
        SP_LIST_EACH (link, &sp_batch_list_at(list_link)->batches) {
            sp_batch_t *batch = sp_batch_at(link);
            if (batch->can_be_taken_over && sp_parcel_could_hold(&batch->parcel, span))
                return batch;
        }
    }
    return NULL;
}

/* ---- Opening and dropping ---- */

sp_batch_t *sp_batch_take_spare(sp_pool_t *pool)
{
    SP_ASSERT_LOCKED(pool);
    if (sp_list_is_empty(&pool->batches.spares))
        return sp_meta_alloc(sizeof(sp_batch_t));
    sp_batch_t *batch = sp_batch_at(pool->batches.spares.next);
    sp_list_remove(&batch->link);
    return batch;
}

void sp_batch_put_spare(sp_pool_t *pool, sp_batch_t *batch)
{
    SP_ASSERT_LOCKED(pool);
    SP_ASSERT(sp_parcel_is_empty(&batch->parcel) && !batch->list && !batch->pins);
    sp_list_prepend(&pool->batches.spares, &batch->link);
}

sp_batch_t *sp_batch_open(sp_pool_t *pool, sp_batch_list_t *list)
{
    SP_ASSERT_LOCKED(pool);
    bool is_first = sp_batch_list_is_empty(list);
    sp_batch_t *batch = is_first ? NULL : sp_batch_at(list->batches.prev);
    if (is_first || batch->recorded || batch->pins) {
        if (!(batch = sp_batch_take_spare(pool)))
            return NULL;
        *batch = (sp_batch_t){.list = list, .event = batch->event};
        if (is_first)
            sp_list_append(&pool->batches.busy, &list->in_pool);
        sp_list_append(&list->batches, &batch->link);
        pool->batches.count++;
    }
    batch->serial = ++pool->batches.serial;
    return batch;
}

static void spare_if_unused(sp_pool_t *pool, sp_batch_t *batch)
{
    if (!batch->list && !batch->pins)
        sp_batch_put_spare(pool, batch);
}

static void drop(sp_pool_t *pool, sp_batch_t *batch)
{
    sp_list_remove(&batch->link);
    if (sp_batch_list_is_empty(batch->list))
        sp_list_remove(&batch->list->in_pool);
    pool->batches.count--;
    batch->list = NULL;
    spare_if_unused(pool, batch);
}

void sp_batch_unlock_pool(sp_pool_t *pool, sp_batch_t *batch)
{
    batch->pins++;
    sp_pool_unlock(pool);
}

bool sp_batch_relock_pool(sp_pool_t *pool, sp_batch_t *batch)
{
    sp_pool_lock(pool);
    SP_ASSERT(batch->pins > 0);
    batch->pins--;
    spare_if_unused(pool, batch);
    return batch->list != NULL;
}

bool sp_batch_drop_if_empty(sp_pool_t *pool, sp_batch_t *batch)
{
    bool empty = sp_parcel_is_empty(&batch->parcel) && !batch->farewell;
    if (empty)
        drop(pool, batch);
    return empty;
}

/* ---- Where the memory goes ---- */

void sp_batch_complete_through(sp_pool_t *pool, sp_batch_list_t *list, uint64_t serial)
{
    SP_ASSERT_LOCKED(pool);
    SP_LIST_EACH (link, &list->batches) {
        sp_batch_t *batch = sp_batch_at(link);
        if (batch->serial > serial)
            break;
        sp_parcel_settle(&batch->parcel, pool);
        drop(pool, batch);
    }
}

uint64_t sp_batch_take_back(sp_arena_t *arena)
{
    uint64_t taken = 0;
    SP_LIST_EACH (link, &arena->batches.batches) {
        sp_batch_t *batch = sp_batch_at(link);
        if (batch->parcel.bytes) {
            taken += batch->parcel.bytes;
            sp_parcel_unpack(&batch->parcel, arena);
            sp_batch_drop_if_empty(arena->pool, batch);
        }
    }
    return taken;
}

void sp_batch_drain_closed(sp_arena_t *arena)
{
    SP_ASSERT(arena->life == SP_LIFE_CLOSED);
    sp_parcel_t parcel = {0};
    sp_parcel_pack_all(&parcel, arena);
    if (sp_batch_list_is_empty(&arena->batches))
        sp_parcel_settle(&parcel, arena->pool);
    else
        sp_parcel_merge(&sp_batch_at(arena->batches.batches.prev)->parcel, &parcel);
}
