/*
 * A block's uses on other streams than the one that frees it.
 *
 * While the block is live, its uses hang from its `note`. At the free, each moves to its stream's
 * arena and leaves with that arena's next fence. The block reaches the reserve when the last of
 * those fences has completed. Everything here needs the pool's lock.
 */
#ifndef SP_POOL_USE_H
#define SP_POOL_USE_H

#include "pool/types.h"

struct sp_use {
    sp_use_t *next;
    sp_arena_t *arena; /* holds a reference */
    sp_range_t *block;
};

/* Notes that the arena's stream uses the block, unless that is known. */
streampool_status_t sp_use_add(sp_range_t *block, sp_arena_t *arena);

/* Sends the uses of a block that has just been freed on their way. It has at least one. */
void sp_use_dispatch(sp_pool_t *pool, sp_range_t *block);

/* Ends a stack of dispatched uses whose streams have got past them. */
void sp_use_settle(sp_pool_t *pool, sp_use_t *uses);

/* Drops the uses of a block whose whole context has got past them. A graph's stay. */
void sp_use_forget(sp_range_t *block);

/* Ends a capture's hold. Its blocks then wait for a fence on the whole context. */
void sp_use_release_graph(sp_arena_t *graph);

/* Moves every use from one stack to another. */
void sp_use_move(sp_use_t **to, sp_use_t **from);

#endif
