/*
 * Fences: how free memory leaves one stream, and becomes safe for the others.
 *
 * An arena hands back by packing memory into a batch and recording an event on its stream. Then:
 *  - a poll finds the event complete, and moves the memory to the reserve; or
 *  - the same stream needs the memory first, and takes it back with no wait; or
 *  - another stream needs the memory first, and takes it over behind a wait on the device.
 */
#ifndef SP_POOL_ORDER_FENCE_H
#define SP_POOL_ORDER_FENCE_H

#include "pool/ledger/batch.h"

typedef enum sp_hand_back {
    SP_HAND_BACK_EXCESS,  /* if the arena is over its budget, or owes a fence */
    SP_HAND_BACK_ALL,     /* if the arena holds anything */
    SP_HAND_BACK_FAREWELL /* everything, with a fence in any case: see ledger/life.h */
} sp_hand_back_t;

/* ---- With no lock held. ---- */

/*
 * For a caller who can name the arena's stream. If no fence can be recorded, the memory waits for a
 * later fence, or for a sweep. Returns the bytes of the batch.
 */
uint64_t sp_fence_hand_back(sp_arena_t *arena, sp_hand_back_t what);

/* Puts the deferred frees behind a fence on the whole context, if such a fence can be had. */
void sp_fence_deferred(sp_pool_t *pool);

/* Destroys the events that are kept for reuse. The pool is entered. */
void sp_fence_destroy_spares(sp_pool_t *pool);

/* ---- With the pool's lock held, and the pool entered or one of its streams named. ---- */

/* Moves the memory behind completed fences to the reserve. */
void sp_fence_poll_unlocking(sp_pool_t *pool);

/* Polls the arena's own fences for as long as an idle stream needs to complete one. */
void sp_fence_glance_unlocking(sp_arena_t *arena);

/*
 * Takes back the memory of the arena's own batches. What the arena hands
 * back again will be behind a later fence. So if more than `much` is pending, the batches that have
 * completed go to the reserve instead.
 */
void sp_fence_take_back_unlocking(sp_arena_t *arena, uint64_t much);

/* Takes over another stream's batch that has a range of `span` bytes. Returns whether it did. */
bool sp_fence_take_over_unlocking(sp_arena_t *arena, uint64_t span, bool deferred_too);

#endif
