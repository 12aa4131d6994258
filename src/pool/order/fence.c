#include "pool/order/fence.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/meta.h"
#include "pool/context/event.h"
#include "pool/context/gate.h"
#include "pool/ledger/quiet.h"
#include "pool/pool.h"

/* Allocations poll only when they must, so handing back polls too, to keep the events few. */
enum {
    FENCES_PER_POLL = 32
};

/* Less than the mapping of one chunk takes. */
#define GLANCE (SP_MILLISECOND / 40)

/* ---- Polling ---- */

static void poll_list_unlocking(sp_pool_t *pool, sp_batch_list_t *list)
{
    for (sp_batch_t *batch; (batch = sp_batch_oldest_recorded(list));) {
        pool->batches.fence_queries++;
        sp_batch_unlock_pool(pool, batch);
        sp_scope_t scope = sp_context_relax();
        CUresult result = sp_cuda.event_query(batch->event);
        sp_context_leave(scope);
        if (!sp_batch_relock_pool(pool, batch) || result)
            return;
        sp_batch_complete_through(pool, list, batch->serial);
    }
}

void sp_fence_poll_unlocking(sp_pool_t *pool)
{
    SP_ASSERT_LOCKED(pool);
    sp_list_t *busy = &pool->batches.busy;
    size_t count = 0;
    pool->batches.fences_since_poll = 0;
    SP_LIST_EACH (link, busy)
        count++;
    /* The busy lists change whenever the lock is dropped, so rotate them rather than walk them. */
    for (; count > 0 && !sp_list_is_empty(busy) && !sp_pool_is_retired(pool); count--) {
        sp_batch_list_t *list = sp_batch_list_at(busy->next);
        sp_list_remove(&list->in_pool);
        sp_list_append(busy, &list->in_pool);
        poll_list_unlocking(pool, list);
    }
}

void sp_fence_glance_unlocking(sp_arena_t *arena)
{
    for (int64_t end = sp_now() + GLANCE;
         sp_batch_oldest_recorded(&arena->batches) && sp_now() < end;)
        poll_list_unlocking(arena->pool, &arena->batches);
}

/* ---- Recording ---- */

typedef enum outcome {
    NOT_RECORDED,
    RECORDED,
    /*
     * Late in a thread's exit the driver drops the thread's default stream, pending work and all,
     * and makes a new one if asked. A fence on the new stream counts only together with an earlier
     * farewell on the old one. Polling goes in order, and so waits for both.
     */
    RECORDED_ON_REPLACEMENT
} outcome_t;

static bool stream_was_replaced(const sp_arena_t *arena)
{
    unsigned long long id = 0;
    return arena->life != SP_LIFE_RUNNING &&
           (sp_cuda.stream_id(arena->stream.handle, &id) || id != arena->stream.id);
}

static CUresult record_on_stream(const sp_arena_t *arena, CUevent event, outcome_t *outcome)
{
    bool capturing = false;
    CUresult result = sp_stream_ask_capture(arena->stream.handle, &capturing);
    if (result || capturing)
        return result;
    bool replaced = stream_was_replaced(arena);
    if (replaced && arena->life != SP_LIFE_FENCED)
        return CUDA_SUCCESS;
    if (!(result = sp_cuda.event_record(event, arena->stream.handle)))
        *outcome = replaced ? RECORDED_ON_REPLACEMENT : RECORDED;
    return result;
}

/* With no arena, the fence is on the whole context. */
static outcome_t record(sp_pool_t *pool, const sp_arena_t *arena, CUevent *event)
{
    outcome_t outcome = NOT_RECORDED;
    bool on_context = false;
    CUresult result = sp_event_provide(pool, event);
    if (!result)
        result = arena ? record_on_stream(arena, *event, &outcome)
                       : sp_gate_record(&pool->context, *event, &on_context);
    if (result)
        sp_log(SP_LOG_DEBUG, "cannot record a fence (error %d); its memory waits", (int)result);
    return on_context ? RECORDED : outcome;
}

static void count_fence(sp_pool_t *pool, sp_batch_list_t *list, bool farewell)
{
    list->fences_recorded++;
    pool->batches.fences_recorded++;
    pool->batches.fences_since_poll++;
    if (farewell)
        list->arena->life = SP_LIFE_FENCED;
    /* Asking notes when each other arena was last at work, which a later growth needs to know. */
    if (list->arena && sp_budget_count_fence(list->arena))
        sp_quiet_is_excessive(pool);
}

/* Records the fence of a batch that has just been packed. Returns with the pool unlocked. */
static void fence_and_unlock(sp_pool_t *pool, sp_batch_t *batch)
{
    sp_batch_list_t *list = batch->list;
    bool farewell = batch->farewell;
    sp_entrance_t entrance;
    sp_batch_unlock_pool(pool, batch);
    outcome_t outcome =
        sp_pool_enter(pool, &entrance) ? NOT_RECORDED : record(pool, list->arena, &batch->event);
    if (sp_batch_relock_pool(pool, batch)) {
        batch->recorded = outcome != NOT_RECORDED;
        batch->can_be_taken_over = outcome == RECORDED;
    }
    if (outcome != NOT_RECORDED) {
        count_fence(pool, list, farewell);
        if (pool->batches.fences_since_poll >= FENCES_PER_POLL)
            sp_fence_poll_unlocking(pool);
    }
    sp_pool_unlock(pool);
    sp_pool_leave(entrance);
}

/* Returns a batch that needs a fence, or NULL. */
static sp_batch_t *pack(sp_arena_t *arena, sp_hand_back_t what)
{
    sp_pool_t *pool = arena->pool;
    bool farewell = what == SP_HAND_BACK_FAREWELL;
    /* With no memory there is nothing to guard, and perhaps no telling if the context exists. */
    bool has_memory = !sp_pool_is_retired(pool) && sp_totals_staying(pool);
    if (farewell && arena->life != SP_LIFE_FENCED)
        arena->life = has_memory ? SP_LIFE_EXITING : SP_LIFE_FENCED;
    sp_batch_t *batch = has_memory ? sp_batch_open(pool, &arena->batches) : NULL;
    if (!batch)
        return NULL;
    batch->farewell |= farewell;
    if (what == SP_HAND_BACK_EXCESS)
        sp_parcel_pack_excess(&batch->parcel, arena);
    else
        sp_parcel_pack_all(&batch->parcel, arena);
    return sp_batch_drop_if_empty(pool, batch) ? NULL : batch;
}

/* Packing would do this too, but with the pool's lock held. */
static void merge_shelves_if_over_budget(sp_arena_t *arena)
{
    sp_arena_lock(arena);
    if (sp_arena_is_over_budget(arena))
        sp_cache_merge(&arena->cache);
    sp_arena_unlock(arena);
}

uint64_t sp_fence_hand_back(sp_arena_t *arena, sp_hand_back_t what)
{
    merge_shelves_if_over_budget(arena);
    sp_pool_lock(arena->pool);
    sp_batch_t *batch = pack(arena, what);
    uint64_t bytes = batch ? batch->parcel.bytes : 0;
    if (batch)
        fence_and_unlock(arena->pool, batch);
    else
        sp_pool_unlock(arena->pool);
    return bytes;
}

void sp_fence_deferred(sp_pool_t *pool)
{
    if (!sp_gate_allows_fences() || !sp_wait_can_be_a_fence(pool))
        return;
    sp_pool_lock(pool);
    sp_batch_t *batch = sp_deferred_open_batch(pool);
    if (batch && !sp_batch_drop_if_empty(pool, batch))
        fence_and_unlock(pool, batch);
    else
        sp_pool_unlock(pool);
}

void sp_fence_destroy_spares(sp_pool_t *pool)
{
    sp_pool_lock(pool);
    while (!sp_list_is_empty(&pool->batches.spares)) {
        sp_batch_t *batch = sp_batch_take_spare(pool);
        sp_pool_unlock(pool);
        if (batch->event)
            sp_cuda.event_destroy(batch->event);
        sp_meta_free(batch);
        sp_pool_lock(pool);
    }
    sp_pool_unlock(pool);
}

/* ---- Taking memory whose fence has not completed ---- */

void sp_fence_take_back_unlocking(sp_arena_t *arena, uint64_t much)
{
    if (arena->life != SP_LIFE_RUNNING)
        return; /* the stream may have been replaced, and then does not follow its batches */
    if (sp_batch_list_bytes(&arena->batches) > much)
        poll_list_unlocking(arena->pool, &arena->batches);
    sp_batch_take_back(arena);
}

bool sp_fence_take_over_unlocking(sp_arena_t *arena, uint64_t span, bool deferred_too)
{
    sp_pool_t *pool = arena->pool;
    sp_batch_t *batch = sp_batch_find_range(pool, span, deferred_too);
    if (!batch)
        return false;
    arena->batches.fence_waits++;
    pool->batches.fence_waits++;
    sp_batch_unlock_pool(pool, batch);
    CUresult result = sp_cuda.stream_wait(arena->stream.handle, batch->event, 0);
    if (!sp_batch_relock_pool(pool, batch) || result)
        return false;
    sp_parcel_unpack(&batch->parcel, arena);
    sp_batch_drop_if_empty(pool, batch);
    return true;
}
