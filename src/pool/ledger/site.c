#include "pool/ledger/site.h"

#include "pool/pool.h"

enum {
    /* Mapping one chunk takes as long as this many looks. */
    MOST_LOOKS = 512,
    /* A block has outgrown a free range that is too short by at most this share of the block. */
    OUTGROWN_SHARE = 8,
    /* A site that needs no more pages than these is good enough for any block. */
    FEW_PAGES = 2
};

typedef struct search {
    const sp_heap_t *in_reserve,
        *in_arena; /* the free memory that may be used; either may be NULL */
    uint64_t span;
    sp_site_t best;
} search_t;

static bool is_free(const search_t *search, const sp_range_t *range)
{
    return (search->in_reserve && sp_heap_has(search->in_reserve, range)) ||
           (search->in_arena && sp_heap_has(search->in_arena, range));
}

static uint64_t free_before(const search_t *search, const sp_range_t *range)
{
    uint64_t bytes = 0;
    while (is_free(search, range = SP_ACQUIRE(range->left)))
        bytes += sp_range_size(range);
    return bytes;
}

static uint64_t free_after(const search_t *search, const sp_range_t *range)
{
    uint64_t bytes = 0;
    while (is_free(search, range = sp_range_right(range)))
        bytes += sp_range_size(range);
    return bytes;
}

/* Of two sites that need the same, the shorter vacant range leaves the longer one whole. */
static void look_at(search_t *search, sp_range_t *vacant)
{
    if (!vacant)
        return;
    uint64_t size = sp_range_size(vacant);
    uint64_t before = free_before(search, vacant);
    uint64_t after = free_after(search, vacant);
    if (before + size + after < search->span)
        return;
    uint64_t beside = sp_min(sp_max(before, after), search->span - 1);
    sp_site_t site = {vacant, sp_min(size, sp_plain_pages(search->span - beside)), after > before,
                      .gap = 0};
    site.block = (sp_run_t){site.at_its_end ? sp_range_end(vacant) - site.needed
                                            : sp_range_start(vacant) - before,
                            site.needed + (site.at_its_end ? after : before)};
    if (site.needed == size)
        site.block = (sp_run_t){sp_range_start(vacant) - before, before + size + after};
    const sp_site_t *best = &search->best;
    if (!best->vacant || site.needed < best->needed ||
        (site.needed == best->needed && size < sp_range_size(best->vacant)))
        search->best = site;
}

static sp_range_t *longest(const sp_heap_t *heap)
{
    return sp_heap_find(heap, sp_heap_largest(heap));
}

static uint64_t largest_in(const sp_heap_t *heap)
{
    return heap ? sp_heap_largest(heap) : 0;
}

/* Whether a free range nearly fits the block, and yet most of the best site would be new. */
static bool has_outgrown(const search_t *search)
{
    uint64_t largest = sp_max(largest_in(search->in_reserve), largest_in(search->in_arena));
    return largest + search->span / OUTGROWN_SHARE >= search->span &&
           search->best.needed > sp_max(search->span / 2, FEW_PAGES * SP_PAGE);
}

/* The middle of the vacant range leaves the most room on both sides. */
static void stand_apart(search_t *search, sp_range_t *vacant)
{
    uint64_t half = sp_range_size(vacant) / 2 / SP_PAGE * SP_PAGE;
    uint64_t needed = sp_plain_pages(search->span);
    if (half >= 2 * needed + SP_CHUNK_LIMIT)
        search->best =
            (sp_site_t){vacant, needed, false, half, {sp_range_start(vacant) + half, needed}};
}

sp_site_t sp_site_choose(const sp_refill_t *refill, bool alone)
{
    sp_pages_t *pages = &refill->pool->pages;
    sp_arena_t *arena = alone || refill->overflows ? NULL : refill->arena;
    sp_tier_t tier = sp_refill_tier(refill);
    const sp_heap_t *vacant = &pages->vacant[tier];
    search_t search = {alone ? NULL : &pages->free[tier], arena ? &arena->cache.heaps[tier] : NULL,
                       refill->span, .best.vacant = NULL};
    if (arena)
        sp_arena_lock(arena);
    sp_range_t *range = sp_heap_from(vacant, 0);
    for (int looks = 0; range && looks < MOST_LOOKS; looks++, range = sp_heap_next(vacant, range))
        look_at(&search, range);
    if (range) {
        look_at(&search, sp_heap_find(vacant, refill->span));
        look_at(&search, longest(vacant));
    }
    if (has_outgrown(&search))
        stand_apart(&search, longest(vacant));
    if (arena)
        sp_arena_unlock(arena);
    return search.best;
}

sp_range_t *sp_site_take(sp_site_t site, uint64_t size)
{
    uint64_t gap = site.at_its_end ? sp_range_size(site.vacant) - size : site.gap;
    return sp_heap_carve_after(SP_LOAD(site.vacant->heap), site.vacant, gap, size);
}
