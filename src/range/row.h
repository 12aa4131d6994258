/*
 * The best fit across one tier of a cache and a second heap. Free neighbours merge only within one
 * heap, so here a row of them that lies in both counts as one range. The caller has locked both.
 */
#ifndef SP_RANGE_ROW_H
#define SP_RANGE_ROW_H

#include "range/cache.h"

typedef struct sp_row {
    sp_range_t *first; /* NULL if there is no row */
    uint64_t size;
} sp_row_t;

/*
 * One of the shortest rows that have `size` bytes from a multiple of `alignment` on. It takes time
 * for each cached range of `smallest` bytes or more, a power of two or 0, and can miss a row that
 * has none of those. With 0 it is thorough, and merges the shelves however well stocked.
 */
sp_row_t sp_row_find(sp_cache_t *cache, sp_tier_t tier, sp_heap_t *other, uint64_t size,
                     uint64_t alignment, uint64_t smallest);

/* The same search where there is no cache: one of the shortest ranges that is long enough. */
sp_range_t *sp_row_find_in_heap(sp_heap_t *heap, uint64_t size, uint64_t alignment);

/*
 * Moves to the cache what it lacks of the row's first `size` bytes, and no more. Those then start
 * `row.first`. False if host memory ran out.
 */
bool sp_row_join(sp_cache_t *cache, sp_heap_t *other, sp_row_t row, uint64_t size);

#endif
