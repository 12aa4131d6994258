#include "range/row.h"

enum {
    OTHER_TRIES = 8
};

typedef struct search {
    const sp_heap_t *heap, *other;
    uint64_t size, alignment, smallest;
    sp_row_t best;
} search_t;

static bool is_free(const search_t *search, const sp_range_t *range)
{
    return sp_heap_has(search->heap, range) || sp_heap_has(search->other, range);
}

static void try_row(search_t *search, sp_range_t *range)
{
    sp_range_t *first = range;
    for (sp_range_t *left; is_free(search, left = SP_ACQUIRE(first->left)); first = left)
        if (sp_heap_has(search->heap, left) && sp_range_size(left) >= search->smallest)
            return; /* the row is measured from there */
    while (is_free(search, sp_range_right(range)))
        range = sp_range_right(range);
    uint64_t size = sp_range_end(range) - sp_range_start(first);
    if (size >= sp_range_gap(first, search->alignment) + search->size && size < search->best.size)
        search->best = (sp_row_t){first, size};
}

/* From `range` upwards, until the ranges themselves are longer than the best row. */
static void try_rows(search_t *search, const sp_heap_t *heap, sp_range_t *range, size_t tries)
{
    for (; range && sp_range_size(range) < search->best.size && tries--;
         range = sp_heap_next(heap, range))
        try_row(search, range);
}

/* The first ranges that are long enough may all start at the wrong addresses. */
static void try_fits(search_t *search, const sp_heap_t *heap, size_t tries)
{
    try_rows(search, heap, sp_heap_find(heap, search->size), tries);
    if (search->alignment == SP_GRAIN || search->size > heap->bytes)
        return;
    for (sp_range_t *range = sp_heap_from(heap, search->size); range && !search->best.first;
         range = sp_heap_next(heap, range))
        try_row(search, range);
}

sp_row_t sp_row_find(sp_cache_t *cache, sp_tier_t tier, sp_heap_t *other, uint64_t size,
                     uint64_t alignment, uint64_t smallest)
{
    const sp_heap_t *heap = &cache->heaps[tier];
    search_t search = {heap, other, size, alignment, smallest, .best.size = UINT64_MAX};
    if (cache->bytes) {
        if (!smallest || !sp_cache_spares_shelves(cache, size))
            sp_cache_merge(cache);
        try_rows(&search, heap, sp_heap_from(heap, smallest), SIZE_MAX);
        try_fits(&search, heap, 1);
    }
    try_fits(&search, other, OTHER_TRIES);
    return search.best;
}

sp_range_t *sp_row_find_in_heap(sp_heap_t *heap, uint64_t size, uint64_t alignment)
{
    search_t search = {heap, heap, size, alignment, .best.size = UINT64_MAX};
    try_fits(&search, heap, OTHER_TRIES);
    return search.best.first;
}

/* Merging keeps the record on the left, so the first grows as it swallows its neighbours. */
bool sp_row_join(sp_cache_t *cache, sp_heap_t *other, sp_row_t row, uint64_t size)
{
    uint64_t joined = sp_heap_has(other, row.first) ? 0 : sp_range_size(row.first);
    for (size = sp_min(size, row.size); joined < size; joined = sp_range_size(row.first)) {
        sp_range_t *part = joined ? sp_range_right(row.first) : row.first;
        if (!sp_heap_carve(other, part, sp_min(sp_range_size(part), size - joined)))
            return false;
        sp_cache_insert(cache, part);
    }
    return true;
}
