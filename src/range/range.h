/*
 * A range is a run of addresses. The ranges cut from one slab or space form a chain, in address
 * order.
 *
 * Each range has one owner at a time: a heap while it is free there, else whoever took it out.
 * Neighbours may have different owners, and no lock covers a chain. That is safe because:
 *  - a record's `start` is fixed, and the record goes away only by merging into its left
 *    neighbour, which takes owning both. So an owner can always follow `right`;
 *  - `left` is written by the owner of the left neighbour. It can be stale by the time that it is
 *    followed, but records are never freed, only reused (stock.h);
 *  - a neighbour is touched only if its `heap` is the one that the caller has locked, and no other
 *    thread can make that true or false.
 */
#ifndef SP_RANGE_RANGE_H
#define SP_RANGE_RANGE_H

#include "base/compiler.h"

/* Every start and size is a multiple of the grain. */
#define SP_GRAIN_BITS 9
#define SP_GRAIN (UINT64_C(1) << SP_GRAIN_BITS)

/* Every size is below this. */
#define SP_RANGE_LIMIT (UINT64_C(1) << 44)

typedef struct sp_range sp_range_t;

struct sp_range {
    _Atomic uint64_t start; /* these two are atomic for lookups of bad pointers */
    _Atomic uint64_t size;
    sp_range_t *_Atomic left;
    sp_range_t *_Atomic right; /* publishes the record to those who walk a chain */
    union {
        struct sp_heap *_Atomic heap; /* the heap that the range is free in */
        _Atomic uint64_t label;       /* for the layer above; odd, so that it equals no heap */
    };
    void *_Atomic origin; /* not NULL exactly while the range is live; publishes the other fields */
    union {
        sp_range_t *next; /* in its owner's list */
        size_t uses_left; /* for the layer above, while the range is in no list */
    };
    union {
        sp_range_t *prev;    /* in a heap's bin */
        struct sp_use *uses; /* for the layer above; NULL when the range leaves a heap */
    };
};

_Static_assert(sizeof(sp_range_t) <= 64, "a record fits one cache line");

SP_INLINE uint64_t sp_range_start(const sp_range_t *range)
{
    return SP_LOAD(range->start);
}

SP_INLINE uint64_t sp_range_size(const sp_range_t *range)
{
    return SP_LOAD(range->size);
}

SP_INLINE uint64_t sp_range_end(const sp_range_t *range)
{
    return sp_range_start(range) + sp_range_size(range);
}

SP_INLINE sp_range_t *sp_range_right(const sp_range_t *range)
{
    return SP_ACQUIRE(range->right);
}

/* Starts a chain as one range. The record is from a stock, and stays the chain's first. */
static inline void sp_range_begin_chain(sp_range_t *range, uint64_t start, uint64_t size)
{
    SP_STORE(range->start, start);
    SP_STORE(range->size, size);
    SP_STORE(range->left, NULL);
    SP_STORE(range->right, NULL);
}

/* The bytes from the range's start to its first address that is a multiple of `alignment`. */
SP_INLINE uint64_t sp_range_gap(const sp_range_t *range, uint64_t alignment)
{
    return -sp_range_start(range) & (alignment - 1);
}

/*
 * Whether no range is live in the chain from `first` to the address `end`. The caller need own no
 * range, and a chain that another thread is changing may count as in use.
 */
static inline bool sp_range_chain_is_free(const sp_range_t *first, uint64_t end)
{
    uint64_t address = sp_range_start(first);
    for (const sp_range_t *range = first; range; range = sp_range_right(range)) {
        if (SP_LOAD(range->origin) || sp_range_start(range) != address)
            return false;
        address += sp_range_size(range);
    }
    return address == end;
}

/* Stacks of ranges, linked through `next`. */
SP_INLINE void sp_range_push(sp_range_t **stack, sp_range_t *range)
{
    range->next = *stack;
    *stack = range;
}

SP_INLINE sp_range_t *sp_range_pop(sp_range_t **stack)
{
    sp_range_t *range = *stack;
    if (range)
        *stack = range->next;
    return range;
}

#endif
