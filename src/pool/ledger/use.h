/*
 * A use is a reason why a freed block cannot be reused yet, beside the stream that frees the block.
 *
 * While a block is live, its uses hang from the block. The free sends each use to whatever will end
 * that use (place.h), and the block is pending until its last use has ended.
 *
 * Everything here needs the pool's lock.
 */
#ifndef SP_POOL_LEDGER_USE_H
#define SP_POOL_LEDGER_USE_H

#include "pool/ledger/types.h"

typedef enum sp_use_kind {
    SP_USE_STREAM,     /* ends at a later fence on the stream of `arena` */
    SP_USE_CONTEXT,    /* ends at a later fence on the whole context */
    SP_USE_GRAPH,      /* ends when `capture` lets go of its memory */
    SP_USE_LOANS,      /* ends with the last of the block's loans */
    SP_USE_QUARANTINE, /* ends when the block has been free for a while: see quarantine.h */
    SP_USE_OVERFLOW    /* has always ended, and only keeps the block's free off the fast path */
} sp_use_kind_t;

struct sp_use {
    sp_use_t *next;
    sp_range_t *block; /* NULL if the block died with its context while it was lent */
    sp_use_kind_t kind;
    bool block_is_freed;

    sp_arena_t *arena; /* counted in the arena's references */

    sp_capture_t *capture; /* counted in the capture's references */
    bool owned;            /* the block was allocated in that capture */
    sp_lane_t *lane;       /* the block was allocated here, and no other stream is recorded */

    size_t loans;
};

/* A pool's freed blocks that are still lent. */
typedef struct sp_loans {
    uint64_t bytes;   /* which count as pending */
    uint64_t settled; /* how many such blocks have come back so far */
    pthread_cond_t one_settled;
} sp_loans_t;

/* ---- The uses of a live or claimed block. Each kind is noted once. ---- */

/* Notes that the arena's stream uses the block. With no arena, any stream of the context may. */
streampool_status_t sp_use_add(sp_range_t *block, sp_arena_t *arena);

/* The block's use by the capture's graph, made now if need be. NULL if host memory ran out. */
sp_use_t *sp_use_in_graph(sp_range_t *block, sp_capture_t *capture);

/* The block's use by the capture that allocated the block, or NULL. */
sp_use_t *sp_use_of_owner(const sp_range_t *block);

/* For a new block in host memory. False if there is no memory for the use. */
bool sp_use_mark_overflow(sp_range_t *block);

/* Notes that the block's free should put the block in quarantine. */
streampool_status_t sp_use_quarantine(sp_range_t *block);

/* Adds a loan. NULL if host memory ran out. */
sp_use_t *sp_use_lend(sp_range_t *block);

/* Whether the use is by a graph or a transfer that may yet touch the block. */
bool sp_use_may_queue_work(const sp_use_t *use);

/* Drops the uses of ended loans and finished graphs. Only the thread that frees the block may. */
void sp_use_drop_ended(sp_range_t *block);

/* Drops the uses that a wait for the whole context has ended. Graphs and loans stay. */
void sp_use_drop_awaited(sp_range_t *block);

/* Drops all the uses of a block. A loan that has not ended loses its block. */
void sp_use_drop_all(sp_range_t *block);

/* ---- The uses of freed blocks, in stacks ---- */

/* Moves every use from one stack to another. */
void sp_use_move(sp_use_t **to, sp_use_t **from);

/* The sizes of the uses' blocks, added up. */
uint64_t sp_use_bytes(const sp_use_t *uses);

/* Ends the uses. A block whose last use ends goes to the reserve. */
void sp_use_end(sp_pool_t *pool, sp_use_t *uses);

/* Ends one loan, of a block that may be live or freed. */
void sp_use_end_loan(sp_pool_t *pool, sp_use_t *use);

#endif
