/*
 * A set of free ranges that splits and merges in O(1): segregated lists, 16 for each doubling of
 * size, under a bitmap. The caller provides the lock. Zeroed memory is an empty heap.
 */
#ifndef SP_RANGE_HEAP_H
#define SP_RANGE_HEAP_H

#include "range/stock.h"

enum {
    SP_HEAP_BINS = 512
};

typedef struct sp_heap {
    uint64_t bytes;
    size_t count;
    sp_stock_t stock;
    uint64_t used_words; /* bit w: used_bins[w] is not 0 */
    uint64_t used_bins[SP_HEAP_BINS / 64];
    sp_range_t *bins[SP_HEAP_BINS];
} sp_heap_t;

/* Whether `range`, which may be NULL or someone else's, is free in this heap. */
SP_INLINE bool sp_heap_has(const sp_heap_t *heap, const sp_range_t *range)
{
    return range && SP_LOAD(range->heap) == heap;
}

/* Whether the chain that starts with `first` is a single range, free in this heap. */
bool sp_heap_has_chain(const sp_heap_t *heap, const sp_range_t *first);

/* Adds a range that the caller owns, merging it with its neighbours here. Returns the result. */
sp_range_t *sp_heap_insert(sp_heap_t *heap, sp_range_t *range);

/* Takes a free range out whole. */
void sp_heap_remove(sp_heap_t *heap, sp_range_t *range);

/*
 * One of the smallest free ranges with at least `size` bytes, or NULL if there is none. Constant
 * time, except that it searches one list rather than fail.
 */
sp_range_t *sp_heap_find(const sp_heap_t *heap, uint64_t size);

/* The same, but the very smallest unless its bin is crowded. */
sp_range_t *sp_heap_find_closest(const sp_heap_t *heap, uint64_t size);

/* The size of a range that is within a bin of the largest, or 0. */
uint64_t sp_heap_largest(const sp_heap_t *heap);

/* These walk the free ranges bin by bin, from the bin of `size` upwards, and end in NULL. */
sp_range_t *sp_heap_from(const sp_heap_t *heap, uint64_t size);
sp_range_t *sp_heap_next(const sp_heap_t *heap, const sp_range_t *range);

/* Takes out the first `size` bytes of a free range. NULL if host memory ran out. */
sp_range_t *sp_heap_carve(sp_heap_t *heap, sp_range_t *range, uint64_t size);

/* The same from `gap` bytes into the range. */
sp_range_t *sp_heap_carve_after(sp_heap_t *heap, sp_range_t *range, uint64_t gap, uint64_t size);

/* The same from the range's first address that is a multiple of `alignment`. */
sp_range_t *sp_heap_carve_aligned(sp_heap_t *heap, sp_range_t *range, uint64_t size,
                                  uint64_t alignment);

/* For tests: NULL, or the first broken invariant. */
const char *sp_heap_check(const sp_heap_t *heap);

#endif
