/*
 * A batch is a parcel that an arena handed back, with the event that will release it. Each arena
 * keeps its batches in order, so one that completes proves all those before it.
 *
 * A batch is listed before its event is recorded, so that a sweep can always find its memory.
 * Until `recorded` is set, nothing but a sweep or a later batch releases it.
 *
 * Everything here needs the pool's lock.
 */
#ifndef SP_POOL_BATCH_H
#define SP_POOL_BATCH_H

#include "pool/types.h"

typedef struct sp_batch {
    sp_list_t link;    /* in its arena's batches, or among the pool's spares */
    sp_arena_t *arena; /* NULL once it has been dropped */
    sp_parcel_t parcel;
    CUevent event; /* stays with a spare batch, or NULL */
    uint64_t serial;
    size_t pins; /* threads that are using `event` with the pool unlocked */
    bool recorded;
    bool stands_alone; /* waiting for its event is enough, whatever the batches before it */
    bool farewell;     /* its thread is exiting, so it stays even when empty, for detached frees */
} sp_batch_t;

static inline sp_batch_t *sp_batch_at(sp_list_t *link)
{
    return SP_LIST_ITEM(link, sp_batch_t, link);
}

/* Borrows a batch for its event, and gives it back. NULL if host memory ran out. */
sp_batch_t *sp_batch_take_spare(sp_pool_t *pool);
void sp_batch_put_spare(sp_pool_t *pool, sp_batch_t *batch);

/* With the pool unlocked and its context current: makes the batch's event if it has none. */
CUresult sp_batch_need_event(const sp_pool_t *pool, sp_batch_t *batch);

/* The arena's last batch if its fence failed, else a new one. NULL if host memory ran out. */
sp_batch_t *sp_batch_open(sp_arena_t *arena);

/* Unlocks the pool, keeping the batch's event from being reused until sp_batch_relock(). */
void sp_batch_unlock(sp_pool_t *pool, sp_batch_t *batch);

/* Locks the pool again. Returns whether the batch is still listed; if not, do not touch it. */
bool sp_batch_relock(sp_pool_t *pool, sp_batch_t *batch);

/* Drops a batch that has nothing left to release, and returns whether it did. */
bool sp_batch_drop_if_empty(sp_batch_t *batch);

/* Releases the arena's batches up to number `serial`, whose work has finished. */
void sp_batch_complete_through(sp_arena_t *arena, uint64_t serial);

#endif
