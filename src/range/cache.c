#include "range/cache.h"

#include "range/map.h"

/* Most requests and few bytes are below this, so these shelves are the last to be merged. */
#define TINY (64 * SP_KIB)

static void merge_shelves(sp_cache_t *cache, unsigned from)
{
    for (unsigned shelf = from; shelf < SP_CACHE_CLASSES; shelf++)
        for (sp_range_t *range; (range = sp_range_pop(&cache->shelves[shelf]));)
            sp_heap_insert(&cache->heaps[SP_TIER_FINE], range);
}

void sp_cache_merge(sp_cache_t *cache)
{
    merge_shelves(cache, 0);
}

sp_range_t *sp_cache_find_for(sp_cache_t *cache, uint64_t size, uint64_t span)
{
    const sp_heap_t *fine = &cache->heaps[SP_TIER_FINE];
    sp_range_t *found = sp_heap_find(&cache->heaps[sp_tier_for(size)], span);
    if (found || cache->bytes < span || sp_cache_spares_shelves(cache, size))
        return found;
    merge_shelves(cache, sp_cache_class(TINY) + 1);
    if ((found = sp_heap_find(fine, span)))
        return found;
    merge_shelves(cache, 0);
    return sp_heap_find(fine, span);
}

sp_range_t *sp_cache_carve(sp_cache_t *cache, sp_range_t *found, uint64_t size, uint64_t alignment)
{
    sp_heap_t *heap = SP_LOAD(found->heap);
    sp_range_t *range = sp_heap_carve_aligned(heap, found, size, alignment);
    if (!range)
        return NULL;
    if (!sp_map_insert(range)) {
        sp_heap_insert(heap, range);
        return NULL;
    }
    cache->bytes -= size;
    return range;
}

static bool is_live_from(const sp_range_t *range, const void *origin)
{
    return range && SP_LOAD(range->origin) == origin;
}

static bool is_hole(const sp_range_t *range, const void *origin)
{
    return is_live_from(SP_ACQUIRE(range->left), origin) ||
           is_live_from(sp_range_right(range), origin);
}

static void evict(sp_cache_t *cache, sp_range_t *range, sp_range_t **evicted)
{
    sp_heap_remove(SP_LOAD(range->heap), range);
    cache->bytes -= sp_range_size(range);
    sp_range_push(evicted, range);
}

static void evict_from(sp_cache_t *cache, sp_heap_t *heap, sp_keep_t keep, sp_range_t **evicted)
{
    sp_range_t *lot = NULL;
    sp_range_t *next = sp_heap_from(heap, 0);
    for (sp_range_t *range; (range = next) && cache->bytes > keep.bytes;) {
        next = sp_heap_next(heap, range);
        if (sp_range_size(range) < keep.hole_size && is_hole(range, keep.origin))
            continue;
        if (keep.lot_size && sp_range_start(range) == keep.lot_start)
            lot = range;
        else
            evict(cache, range, evicted);
    }
    if (lot && sp_range_size(lot) > keep.lot_size && sp_heap_carve(heap, lot, keep.lot_size)) {
        evict(cache, sp_range_right(lot), evicted);
        sp_heap_insert(heap, lot);
    }
}

/* No block fits a hole in the coarse tier, so such a hole goes too. */
sp_range_t *sp_cache_evict(sp_cache_t *cache, sp_keep_t keep)
{
    sp_range_t *evicted = NULL;
    merge_shelves(cache, 0);
    evict_from(cache, &cache->heaps[SP_TIER_COARSE], (sp_keep_t){0}, &evicted);
    evict_from(cache, &cache->heaps[SP_TIER_FINE], keep, &evicted);
    return evicted;
}

const char *sp_cache_check(const sp_cache_t *cache)
{
    const sp_heap_t *fine = &cache->heaps[SP_TIER_FINE];
    const sp_heap_t *coarse = &cache->heaps[SP_TIER_COARSE];
    uint64_t bytes = fine->bytes + coarse->bytes;
    for (unsigned shelf = 0; shelf < SP_CACHE_CLASSES; shelf++) {
        for (const sp_range_t *range = cache->shelves[shelf]; range; range = range->next) {
            uint64_t size = sp_range_size(range);
            if (sp_cache_round(size) != size || sp_cache_class(size) != shelf)
                return "a range is on the wrong shelf";
            if (SP_LOAD(range->origin) || sp_heap_has(fine, range) || range->uses)
                return "a shelved range is in use";
            if (sp_tier_of(range) != SP_TIER_FINE)
                return "a small range lies in the coarse tier";
            bytes += size;
        }
    }
    if (bytes != cache->bytes)
        return "the cache's byte count is wrong";
    return sp_heap_check(fine) ? sp_heap_check(fine) : sp_heap_check(coarse);
}
