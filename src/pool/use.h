/*
 * A block's uses on other streams than the one that frees it.
 *
 * While the block is live, its uses hang from its `note`. At the free, each moves to its stream's
 * arena and leaves with that arena's next fence. The block reaches the reserve when the last of
 * those fences has completed, and its loans (loan.h) have ended. Everything here needs the pool's
 * lock.
 */
#ifndef SP_POOL_USE_H
#define SP_POOL_USE_H

#include "pool/types.h"

struct sp_use {
    sp_use_t *next;
    sp_arena_t *arena; /* holds a reference; NULL in the one use that stands for a block's loans */
    sp_range_t *block; /* NULL if it died with its context while it was lent */
    size_t loans;
    bool dispatched;
};

/* Notes that the arena's stream uses the block, unless that is known. */
streampool_status_t sp_use_add(sp_range_t *block, sp_arena_t *arena);

/* Adds a loan. NULL if host memory ran out. */
sp_use_t *sp_use_lend(sp_range_t *block);

/* Ends a loan. Returns whether it was the last of a block that has been freed. */
bool sp_use_end_loan(sp_pool_t *pool, sp_use_t *use);

/* Drops what is left of loans that have ended, which only the one who frees the block may do. */
void sp_use_prune(sp_range_t *block);

/* Sends the uses of a block that has just been freed on their way. It has at least one. */
void sp_use_dispatch(sp_pool_t *pool, sp_range_t *block);

/* Ends a stack of dispatched uses whose streams have got past them. */
void sp_use_settle(sp_pool_t *pool, sp_use_t *uses);

/* Drops the uses of a block whose whole context has got past them. Graphs and loans stay. */
void sp_use_forget(sp_range_t *block);

/* Drops all the uses of a block whose context is gone. */
void sp_use_abandon(sp_range_t *block);

/* Ends a capture's hold. Its blocks then wait for a fence on the whole context. */
void sp_use_release_graph(sp_arena_t *graph);

/* Moves every use from one stack to another. */
void sp_use_move(sp_use_t **to, sp_use_t **from);

#endif
