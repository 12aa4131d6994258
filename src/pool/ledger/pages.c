#include "pool/ledger/pages.h"

#include "base/meta.h"
#include "pool/pool.h"

_Static_assert(SP_CHUNK_LIMIT / SP_PAGE <= UINT8_MAX, "the table can describe any chunk");

atomic_bool sp_pages_were_ever_mapped;

/* ---- Looking ---- */

sp_space_t *sp_space_find(const sp_pages_t *pages, uint64_t address)
{
    sp_space_t *space = pages->spaces;
    while (space && address - space->addresses.start >= space->addresses.size)
        space = space->next;
    return space;
}

static size_t index_of(const sp_space_t *space, uint64_t address)
{
    return (address - space->addresses.start) / SP_PAGE;
}

sp_run_t sp_space_chunk(const sp_space_t *space, uint64_t address)
{
    sp_page_t page = space->table[index_of(space, address)];
    return (sp_run_t){(address / SP_PAGE - page.before) * SP_PAGE, page.in_chunk * SP_PAGE};
}

sp_run_t sp_space_next_mapped(const sp_space_t *space, uint64_t address)
{
    size_t first = index_of(space, address);
    size_t limit = space->used / SP_PAGE;
    while (first < limit && !space->table[first].in_chunk)
        first++;
    size_t end = first;
    while (end < limit && space->table[end].in_chunk)
        end++;
    return (sp_run_t){space->addresses.start + first * SP_PAGE, (end - first) * SP_PAGE};
}

/* The whole chunks between two addresses, where every page is mapped. */
static sp_run_t chunks_between(const sp_space_t *space, uint64_t start, uint64_t end)
{
    if (end < start + SP_PAGE)
        return (sp_run_t){0};
    sp_run_t first = sp_space_chunk(space, start);
    sp_run_t last = sp_space_chunk(space, end - 1);
    start = first.start == start ? start : sp_run_end(first);
    end = sp_run_end(last) == end ? end : last.start;
    return (sp_run_t){start, sp_less(end, start)};
}

/* Arenas change their ranges without the pool's lock, so the walk stops where the chain seems torn.
 */
static uint64_t unpinned_in(const sp_pages_t *pages, const sp_space_t *space)
{
    uint64_t bytes = 0;
    uint64_t address = space->addresses.start;
    uint64_t free_since = address;
    for (const sp_range_t *range = space->first; range && sp_range_start(range) == address;
         range = sp_range_right(range)) {
        uint64_t end = address + sp_range_size(range);
        if (end <= address || end > sp_run_end(space->addresses))
            break;
        if (SP_LOAD(range->origin) || sp_heap_has(&pages->vacant[space->tier], range) ||
            !sp_space_chunk(space, address).size) {
            bytes += chunks_between(space, free_since, address).size;
            free_since = end;
        }
        address = end;
    }
    return bytes + chunks_between(space, free_since, address).size;
}

uint64_t sp_pages_unpinned_bytes(const sp_pages_t *pages)
{
    uint64_t bytes = 0;
    for (const sp_space_t *space = pages->spaces; space; space = space->next)
        bytes += space->tier == SP_TIER_OVERFLOW ? 0 : unpinned_in(pages, space);
    return bytes;
}

/* ---- Spaces ---- */

bool sp_space_add(sp_pool_t *pool, sp_run_t addresses, sp_tier_t tier)
{
    SP_ASSERT_LOCKED(pool);
    sp_heap_t *vacant = &pool->pages.vacant[tier];
    sp_space_t *space = sp_meta_alloc(sizeof *space + addresses.size / SP_PAGE * sizeof(sp_page_t));
    sp_range_t *first = space ? sp_stock_take(&vacant->stock) : NULL;
    if (!first) {
        sp_meta_free(space);
        return false;
    }
    *space = (sp_space_t){pool->pages.spaces, addresses, tier, first, .used = 0};
    pool->pages.spaces = space;
    sp_pages_were_ever_mapped = true;
    sp_tier_mark(addresses.start, addresses.size, tier == SP_TIER_OVERFLOW ? SP_TIER_FINE : tier);
    sp_range_begin_chain(first, addresses.start, addresses.size);
    sp_heap_insert(vacant, first);
    return true;
}

static uint64_t overflow_part(sp_tier_t tier, uint64_t size)
{
    return tier == SP_TIER_OVERFLOW ? size : 0;
}

/* The free ranges of a retired pool count as gone at once, since nothing can use them. */
static void vacate_free_ranges(sp_pages_t *pages, sp_tier_t tier)
{
    for (sp_range_t *range; (range = sp_heap_from(&pages->free[tier], 0));) {
        sp_heap_remove(&pages->free[tier], range);
        pages->bytes -= sp_range_size(range);
        pages->overflow_bytes -= overflow_part(tier, sp_range_size(range));
        sp_heap_insert(&pages->vacant[tier], range);
    }
}

static bool has_survivors(const sp_pages_t *pages)
{
    for (const sp_space_t *space = pages->spaces; space; space = space->next)
        for (const sp_range_t *range = space->first; range; range = sp_range_right(range))
            if (SP_LOAD(range->origin) && sp_label_tag(SP_LOAD(range->label)))
                return true;
    return false;
}

sp_space_t *sp_space_take_unneeded(sp_pool_t *pool)
{
    SP_ASSERT_LOCKED(pool);
    sp_pages_t *pages = &pool->pages;
    bool retired = SP_LOAD(pool->retired) && !has_survivors(pages);
    for (sp_space_t **link = &pages->spaces, *space; !pages->movers && (space = *link);
         link = &space->next) {
        sp_heap_t *vacant = &pages->vacant[space->tier];
        if (retired)
            vacate_free_ranges(pages, space->tier);
        if (sp_heap_has_chain(vacant, space->first)) {
            sp_heap_remove(vacant, space->first);
            sp_stock_put(&vacant->stock, space->first);
        } else if (!retired) {
            continue;
        } /* else another thread is freeing one of the space's blocks, and keeps the chain */
        *link = space->next;
        sp_tier_mark(space->addresses.start, space->addresses.size, SP_TIER_FINE);
        return space;
    }
    return NULL;
}

/* ---- Chunks ---- */

static uint64_t wide_part(const sp_space_t *space, uint64_t chunk_size)
{
    return space->tier == SP_TIER_FINE && chunk_size > SP_PAGE ? chunk_size : 0;
}

static void write_table(sp_space_t *space, sp_run_t chunk, bool mapped)
{
    sp_page_t *page = &space->table[index_of(space, chunk.start)];
    uint8_t count = (uint8_t)(chunk.size / SP_PAGE);
    for (uint8_t before = 0; before < count; before++)
        page[before] = mapped ? (sp_page_t){before, count} : (sp_page_t){0};
}

void sp_pages_add(sp_pool_t *pool, sp_range_t *range, uint64_t chunk_size)
{
    SP_ASSERT_LOCKED(pool);
    sp_pages_t *pages = &pool->pages;
    sp_space_t *space = sp_space_find(pages, sp_range_start(range));
    uint64_t end = sp_range_end(range);
    for (uint64_t start = sp_range_start(range); start < end; start += chunk_size) {
        sp_run_t chunk = {start, sp_min(chunk_size, end - start)};
        write_table(space, chunk, true);
        pages->wide_bytes += wide_part(space, chunk.size);
    }
    space->used = sp_max(space->used, end - space->addresses.start);
    pages->bytes += sp_range_size(range);
    pages->overflow_bytes += overflow_part(space->tier, sp_range_size(range));
    sp_heap_insert(&pages->free[space->tier], range);
    sp_totals_count_growth(pool);
}

void sp_pages_vacate(sp_pool_t *pool, sp_range_t *range)
{
    SP_ASSERT_LOCKED(pool);
    const sp_space_t *space = sp_space_find(&pool->pages, sp_range_start(range));
    sp_heap_insert(&pool->pages.vacant[space->tier], range);
}

/* The chunks that are being set aside. */
typedef struct crop {
    sp_harvest_t wanted;
    uint64_t bytes;
    sp_range_t *chunks;
} crop_t;

/* Takes idle chunks from the end of a free range. What is left of the range keeps its record. */
static void reap(crop_t *crop, const sp_pages_t *pages, sp_heap_t *heap, sp_range_t *range)
{
    uint64_t start = sp_range_start(range);
    sp_run_t spared = crop->wanted.spared;
    const sp_space_t *space = sp_space_find(pages, start);
    sp_run_t idle = chunks_between(space, start, sp_range_end(range));
    while (idle.size && crop->bytes < crop->wanted.least) {
        sp_run_t chunk = sp_space_chunk(space, sp_run_end(idle) - 1);
        bool is_spared = chunk.start < sp_run_end(spared) && spared.start < sp_run_end(chunk);
        idle.size -= chunk.size;
        if (is_spared || crop->bytes + chunk.size > crop->wanted.most)
            continue;
        sp_range_t *taken = sp_heap_carve_after(heap, range, chunk.start - start, chunk.size);
        if (!taken)
            return;
        crop->bytes += chunk.size;
        sp_range_push(&crop->chunks, taken);
    }
}

/* The shortest free ranges go first, since they are the least likely to serve a request. */
static void reap_tier(crop_t *crop, sp_pages_t *pages, sp_tier_t tier)
{
    sp_heap_t *heap = &pages->free[tier];
    sp_range_t *next = sp_heap_from(heap, SP_PAGE);
    for (sp_range_t *range; (range = next) && crop->bytes < crop->wanted.least;) {
        next = sp_heap_next(heap, range);
        reap(crop, pages, heap, range);
    }
}

sp_range_t *sp_pages_set_aside(sp_pool_t *pool, sp_harvest_t wanted)
{
    SP_ASSERT_LOCKED(pool);
    sp_pages_t *pages = &pool->pages;
    crop_t crop = {wanted, .bytes = 0};
    if (wanted.overflow) {
        reap_tier(&crop, pages, SP_TIER_OVERFLOW);
    } else {
        reap_tier(&crop, pages, SP_TIER_COARSE);
        reap_tier(&crop, pages, SP_TIER_FINE);
    }
    pages->leaving_bytes += crop.bytes;
    sp_pending_begin(pool, crop.bytes);
    return crop.chunks;
}

void sp_pages_finish_leaving(sp_pool_t *pool, sp_range_t *chunk, bool unmapped)
{
    sp_pages_t *pages = &pool->pages;
    sp_run_t run = {sp_range_start(chunk), sp_range_size(chunk)};
    sp_space_t *space = sp_space_find(pages, run.start);
    pages->leaving_bytes -= run.size;
    sp_pending_end(pool, run.size);
    if (unmapped) {
        write_table(space, run, false);
        pages->wide_bytes -= wide_part(space, run.size);
        pages->bytes -= run.size;
        pages->overflow_bytes -= overflow_part(space->tier, run.size);
    }
    sp_heap_insert(unmapped ? &pages->vacant[space->tier] : &pages->free[space->tier], chunk);
}
