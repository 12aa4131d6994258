/*
 * Slabs: the plain allocations that a pool has taken from the store. No block crosses slabs.
 *
 *                             +--> SPLIT: any number of blocks --+
 *     from the store --> IDLE-+                                  +--> IDLE --> LEAVING
 *                             +--> WHOLE: one block -------------+
 *
 * An idle slab is all in the reserve. The free ranges of a split slab serve any request. What lies
 * behind the block of a whole slab, its rest, serves none, so the slab is idle again as soon as
 * that block is back. The initial_size slab is always split.
 *
 * Everything here needs the pool's lock.
 */
#ifndef SP_POOL_LEDGER_SLAB_H
#define SP_POOL_LEDGER_SLAB_H

#include "pool/ledger/types.h"

typedef enum sp_slab_state {
    SP_SLAB_IDLE,
    SP_SLAB_SPLIT,
    SP_SLAB_WHOLE,
    SP_SLAB_LEAVING /* on its way back to the store, and in no list; its bytes count as pending */
} sp_slab_state_t;

/* Who may have mapped a slab into another process: see growth/mark.c. */
typedef enum sp_mark {
    SP_MARK_PINNED = 1, /* our peers, which map only the initial slab; it is never returned */
    SP_MARK_PROGRAM = 2 /* the program's own UCX; the slab is returned as a last resort */
} sp_mark_t;

typedef struct sp_slab {
    sp_plain_t memory; /* comes first, as the key of the tree */
    sp_list_t link;
    sp_list_t among_idle;
    sp_slab_state_t state;
    sp_range_t *first;   /* of the slab's chain of ranges */
    sp_range_t *rest;    /* of a whole slab, or NULL */
    uint64_t strandable; /* the bytes that the slab's live blocks could keep from other use */
    unsigned marks;      /* a set of sp_mark_t */
    bool spent;          /* see sp_block_spend_slab() */
} sp_slab_t;

/* A pool's slabs. */
typedef struct sp_slabs {
    sp_list_t all;      /* newest first */
    void *by_address;   /* a tsearch() tree of the same */
    sp_slab_t *initial; /* made for the initial_size option, or NULL */
    sp_list_t idle;     /* in the order in which they should go back */
    sp_heap_t on_offer; /* the idle slabs that are not spent */
    bool pass_through;  /* fixed: each slab is made for one block (store/scrutiny.h) */

    uint64_t bytes; /* of all the slabs, leaving or not */
    uint64_t idle_bytes;
    uint64_t rest_bytes;
    uint64_t leaving_bytes;
    uint64_t strandable_bytes;
    uint64_t marked_bytes;
    uint64_t largest; /* the size of the largest slab that there has been */
} sp_slabs_t;

static inline sp_slab_t *sp_slab_at(sp_list_t *link)
{
    return SP_LIST_ITEM(link, sp_slab_t, link);
}

static inline sp_slab_t *sp_idle_slab_at(sp_list_t *link)
{
    return SP_LIST_ITEM(link, sp_slab_t, among_idle);
}

/* Whether all of the slab is in the reserve. The initial slab can be, too. */
bool sp_slab_is_idle(const sp_pool_t *pool, const sp_slab_t *slab);

/* A slab that has one of these addresses, or NULL. */
sp_slab_t *sp_slab_find(sp_pool_t *pool, uint64_t start, uint64_t size);

/* The smallest idle slab on offer with `size` bytes, or NULL. */
sp_slab_t *sp_slab_find_idle(sp_pool_t *pool, uint64_t size);

/* The bytes of all the slabs that are idle, the initial one included. */
uint64_t sp_slab_idle_bytes(const sp_pool_t *pool);

void sp_slab_mark(sp_pool_t *pool, sp_slab_t *slab, sp_mark_t mark, bool marked);

/* ---- From state to state ---- */

/* Lists new memory as an idle slab, or as the initial one. NULL if host memory ran out. */
sp_slab_t *sp_slab_add(sp_pool_t *pool, sp_plain_t memory, bool initial);

/* Moves an idle slab's memory to the reserve's heap. */
void sp_slab_split(sp_pool_t *pool, sp_slab_t *slab);

/* Takes the first `size` bytes of an idle slab, and keeps its rest. NULL if host memory ran out. */
sp_range_t *sp_slab_take_whole(sp_pool_t *pool, sp_slab_t *slab, uint64_t size);

/* For after a slab's first range has come to the reserve's heap, which may make the slab idle. */
void sp_slab_regain_first(sp_pool_t *pool, const sp_range_t *first);

/* Makes a slab leave, for which sp_slab_is_idle() holds. */
void sp_slab_set_aside(sp_pool_t *pool, sp_slab_t *slab);

/* Ends a leaving slab if the store took its memory, and else lists the slab again. */
void sp_slab_finish_return(sp_pool_t *pool, sp_slab_t *slab, bool returned);

/* Ends a slab whose memory went with its context. */
void sp_slab_forget(sp_pool_t *pool, sp_slab_t *slab);

#endif
