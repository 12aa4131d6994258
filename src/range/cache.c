#include "range/cache.h"

#include "range/map.h"

/* Most requests and few bytes are below this, so these shelves are the last to be merged. */
#define TINY (64 * SP_KIB)

static void merge_shelves(sp_cache_t *cache, unsigned from)
{
    for (unsigned shelf = from; shelf < SP_CACHE_CLASSES; shelf++)
        for (sp_range_t *range; (range = sp_range_pop(&cache->shelves[shelf]));)
            sp_heap_insert(&cache->heap, range);
}

sp_range_t *sp_cache_find(sp_cache_t *cache, uint64_t size)
{
    sp_range_t *found = sp_heap_find(&cache->heap, size);
    if (found || cache->bytes < size)
        return found;
    merge_shelves(cache, sp_cache_class(TINY) + 1);
    if ((found = sp_heap_find(&cache->heap, size)))
        return found;
    merge_shelves(cache, 0);
    return sp_heap_find(&cache->heap, size);
}

sp_range_t *sp_cache_carve(sp_cache_t *cache, sp_range_t *found, uint64_t size, uint64_t alignment)
{
    sp_range_t *range = sp_heap_carve_aligned(&cache->heap, found, size, alignment);
    if (!range)
        return NULL;
    if (!sp_map_insert(range)) {
        sp_heap_insert(&cache->heap, range);
        return NULL;
    }
    cache->bytes -= size;
    return range;
}

/* The first range of a row of `size` bytes in the two heaps that includes `range`, or NULL. */
static sp_range_t *find_row(sp_range_t *range, const sp_heap_t *heap, const sp_heap_t *other,
                            uint64_t size)
{
    sp_range_t *left = SP_ACQUIRE(range->left);
    sp_range_t *first = sp_heap_has(other, left) ? left : range;
    if (sp_heap_has(heap, SP_ACQUIRE(first->left)))
        return NULL; /* the row is measured from its start */
    for (; sp_heap_has(heap, range) || sp_heap_has(other, range); range = range->right)
        if (sp_range_end(range) - sp_range_start(first) >= size)
            return first;
    return NULL;
}

uint64_t sp_cache_annex(sp_cache_t *cache, sp_heap_t *other, uint64_t size)
{
    merge_shelves(cache, 0);
    sp_range_t *range = NULL;
    sp_range_t *row = NULL;
    while (!row && (range = sp_heap_next(&cache->heap, range)))
        row = find_row(range, &cache->heap, other, size);

    /* Merging keeps the record on the left, so `row` grows as it swallows its neighbours. */
    uint64_t moved = 0;
    while (row && (sp_heap_has(other, row) || sp_range_size(row) < size)) {
        sp_range_t *part = sp_heap_has(other, row) ? row : row->right;
        moved += sp_range_size(part);
        sp_heap_remove(other, part);
        sp_cache_insert(cache, part);
    }
    return moved;
}

static bool is_held_by(const sp_range_t *range, const void *holder)
{
    return range && SP_LOAD(range->holder) == holder;
}

static bool is_hole(const sp_range_t *range, const void *holder)
{
    return is_held_by(SP_ACQUIRE(range->left), holder) || is_held_by(range->right, holder);
}

sp_range_t *sp_cache_evict(sp_cache_t *cache, const void *holder, uint64_t hole_size)
{
    merge_shelves(cache, 0);
    sp_range_t *evicted = NULL;
    sp_range_t *next = sp_heap_next(&cache->heap, NULL);
    for (sp_range_t *range; (range = next);) {
        next = sp_heap_next(&cache->heap, range);
        if (sp_range_size(range) < hole_size && is_hole(range, holder))
            continue;
        sp_heap_remove(&cache->heap, range);
        cache->bytes -= sp_range_size(range);
        sp_range_push(&evicted, range);
    }
    return evicted;
}

const char *sp_cache_check(const sp_cache_t *cache)
{
    uint64_t bytes = cache->heap.bytes;
    for (unsigned shelf = 0; shelf < SP_CACHE_CLASSES; shelf++) {
        for (const sp_range_t *range = cache->shelves[shelf]; range; range = range->next) {
            uint64_t size = sp_range_size(range);
            if (sp_cache_round(size) != size || sp_cache_class(size) != shelf)
                return "a range is on the wrong shelf";
            if (SP_LOAD(range->holder) || SP_LOAD(range->heap) || range->note)
                return "a shelved range is in use";
            bytes += size;
        }
    }
    return bytes == cache->bytes ? sp_heap_check(&cache->heap) : "the cache's byte count is wrong";
}
