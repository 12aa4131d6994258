/*
 * A heap for each tier, which puts off merging small ranges. A freed one waits on the shelf of its
 * size class, where the next request of that class finds it for the price of a pop. Shelves are
 * merged before a request is refused, unless they are too well stocked to be given up for that.
 *
 * The caller provides the lock. Zeroed memory is an empty cache.
 */
#ifndef SP_RANGE_CACHE_H
#define SP_RANGE_CACHE_H

#include "range/heap.h"
#include "range/tier.h"

/* Sizes up to SP_CACHE_SMALL round up to one of 4 classes for each doubling. */
#define SP_CACHE_SMALL SP_MIB
#define SP_CACHE_WELL_STOCKED (16 * SP_MIB) /* on the shelves */
enum {
    SP_CACHE_STEP_BITS = 2,
    SP_CACHE_CLASSES = (20 - SP_GRAIN_BITS - SP_CACHE_STEP_BITS + 1) << SP_CACHE_STEP_BITS
};

typedef struct sp_cache {
    uint64_t bytes; /* on the shelves and in the heaps */
    sp_range_t *shelves[SP_CACHE_CLASSES];
    sp_heap_t heaps[SP_TIERS];
} sp_cache_t;

/* Classes around `size` are 2^shift grains apart. */
SP_INLINE unsigned sp_cache_shift(uint64_t size)
{
    uint64_t grains = (size - 1) >> SP_GRAIN_BITS;
    return sp_high_bit(grains | (1U << SP_CACHE_STEP_BITS)) - SP_CACHE_STEP_BITS;
}

SP_INLINE unsigned sp_cache_class(uint64_t size)
{
    unsigned shift = sp_cache_shift(size);
    return (shift << SP_CACHE_STEP_BITS) + (unsigned)((size - 1) >> (shift + SP_GRAIN_BITS));
}

/* The size of the range that serves a request for `size` bytes. */
SP_INLINE uint64_t sp_cache_round(uint64_t size)
{
    return sp_align_up(size, size <= SP_CACHE_SMALL ? SP_GRAIN << sp_cache_shift(size) : SP_GRAIN);
}

/* A shelved range of sp_cache_round(size) bytes, or NULL. It is still in the map. */
SP_INLINE sp_range_t *sp_cache_unshelve(sp_cache_t *cache, uint64_t size)
{
    if (size > SP_CACHE_SMALL)
        return NULL;
    sp_range_t *range = sp_range_pop(&cache->shelves[sp_cache_class(size)]);
    if (range)
        cache->bytes -= sp_range_size(range);
    return range;
}

/* Adds any range, merging it at once. */
SP_INLINE void sp_cache_insert(sp_cache_t *cache, sp_range_t *range)
{
    cache->bytes += sp_range_size(range);
    sp_heap_insert(&cache->heaps[sp_tier_of(range)], range);
}

/* Adds a range that some cache gave out. */
SP_INLINE void sp_cache_put(sp_cache_t *cache, sp_range_t *range)
{
    uint64_t size = sp_range_size(range);
    if (size > SP_CACHE_SMALL) {
        sp_cache_insert(cache, range);
        return;
    }
    cache->bytes += size;
    sp_range_push(&cache->shelves[sp_cache_class(size)], range);
}

/*
 * Whether a request of this size should look elsewhere before the shelves are merged. Merging
 * takes time for each shelved range, and lets later requests split those ranges. Parts that are
 * freed on other streams seldom meet again, so the ranges would wear down to useless crumbs.
 */
SP_INLINE bool sp_cache_spares_shelves(const sp_cache_t *cache, uint64_t size)
{
    uint64_t in_heaps = cache->heaps[SP_TIER_FINE].bytes + cache->heaps[SP_TIER_COARSE].bytes;
    return size <= SP_CACHE_SMALL && cache->bytes - in_heaps > SP_CACHE_WELL_STOCKED;
}

/* A free range of `span` bytes where a block of `size` may lie, or NULL. May merge shelves. */
sp_range_t *sp_cache_find_for(sp_cache_t *cache, uint64_t size, uint64_t span);

SP_INLINE sp_range_t *sp_cache_find(sp_cache_t *cache, uint64_t size)
{
    return sp_cache_find_for(cache, size, size);
}

/* Cuts a rounded size from a range just found, and maps it. NULL if host memory ran out. */
sp_range_t *sp_cache_carve(sp_cache_t *cache, sp_range_t *found, uint64_t size, uint64_t alignment);

/* Empties the shelves into the fine heap. */
void sp_cache_merge(sp_cache_t *cache);

/* What stays in a cache when the rest is evicted. Zeroed memory keeps nothing. */
typedef struct sp_keep {
    /*
     * Holes: ranges below this size that touch a live block of this origin, and so merge only here.
     */
    const void *origin;
    uint64_t hole_size;
    /* This much of the range that starts at this address. */
    uint64_t lot_start, lot_size;
    /* The largest ranges of the fine tier, once the cache is down to this many bytes. */
    uint64_t bytes;
} sp_keep_t;

/* Takes out every other range, and returns them as a stack. */
sp_range_t *sp_cache_evict(sp_cache_t *cache, sp_keep_t keep);

/* For tests: NULL, or the first broken invariant. */
const char *sp_cache_check(const sp_cache_t *cache);

#endif
