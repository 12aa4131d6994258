#include "host/layout.h"

#include "base/meta.h"
#include "config.h"
#include "store/scrutiny.h"

#include <search.h>
#include <stdio.h>
#include <sys/mman.h>

int sp_span_compare(const void *a, const void *b)
{
    const sp_span_t *left = a;
    const sp_span_t *right = b;
    return (left->start >= right->start + right->size) - (right->start >= left->start + left->size);
}

void *sp_span_find(void *const *tree, uint64_t address)
{
    void **node =
        address < UINT64_MAX ? tfind(&(sp_span_t){address, 1}, tree, sp_span_compare) : NULL;
    return node ? *node : NULL;
}

static sp_region_t *add_region(sp_host_arena_t *arena, uint64_t size)
{
    sp_region_t *region = sp_meta_alloc(sizeof *region);
    if (region) {
        *region = (sp_region_t){.pinned.size = size, .arena = arena};
        sp_list_append(&arena->regions, &region->link);
    }
    return region;
}

/* A region that the block has to itself, and that later serves others of its size class. */
static sp_region_t *place_alone(sp_host_arena_t *arena, uint64_t size)
{
    if (!sp_scrutiny()) /* a tool takes the end of the region for the block's */
        size = sp_align_up(size, sp_max(SP_GRAIN, (UINT64_C(1) << sp_high_bit(size)) / 8));
    sp_region_t *best = NULL;
    SP_LIST_EACH (link, &arena->regions) {
        sp_region_t *region = sp_region_at(link);
        if (!region->stand_in.size && !region->blocks && region->pinned.size == size &&
            (!best || region->pinned.start))
            best = region;
    }
    return best ? best : add_region(arena, size);
}

#ifdef HAVE_JEMALLOC

#include <jemalloc/jemalloc.h>

/* Blocks up to this size share regions of it. In a larger one, they would pin too much. */
#define REGION_STEP (2 * SP_MIB)

static void *stand_ins; /* a tree of the regions' */

/* What the hook gave out that has no region yet. The hook may not call back into jemalloc. */
static sp_span_t newest;
static sp_host_arena_t *newest_owner;

static void *extent_alloc(extent_hooks_t *hooks, void *wanted, size_t size, size_t alignment,
                          bool *zero, bool *commit, unsigned index)
{
    (void)hooks, (void)index;
    if (wanted || newest.size || alignment >= REGION_STEP) /* the last is jemalloc's own metadata */
        return NULL;
    /* mmap aligns only to the kernel's pages, and on AArch64 jemalloc's may be larger. */
    void *room =
        mmap(NULL, size + alignment, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (room == MAP_FAILED)
        return NULL;
    newest = (sp_span_t){sp_align_up((uintptr_t)room, alignment), size};
    *zero = *commit = true;
    return sp_as_pointer(newest.start);
}

/* Hooks return true to refuse. */
static bool extent_split(extent_hooks_t *hooks, void *start, size_t size, size_t left, size_t right,
                         bool committed, unsigned index)
{
    (void)hooks, (void)start, (void)size, (void)left, (void)right, (void)committed, (void)index;
    return false;
}

static bool extent_merge(extent_hooks_t *hooks, void *left, size_t left_size, void *right,
                         size_t right_size, bool committed, unsigned index)
{
    (void)hooks, (void)left_size, (void)right_size, (void)committed, (void)index;
    bool is_new = (uintptr_t)left - newest.start < newest.size;
    if (is_new != ((uintptr_t)right - newest.start < newest.size))
        return true;
    return sp_span_find(&stand_ins, (uintptr_t)left) != sp_span_find(&stand_ins, (uintptr_t)right);
}

/* With no hooks to free, decommit or purge, jemalloc does none of that. */
static extent_hooks_t hooks = {.alloc = extent_alloc, .split = extent_split, .merge = extent_merge};

static int configure(unsigned index, const char *setting, void *value, size_t size)
{
    char name[64];
    snprintf(name, sizeof name, "arena.%u.%s", index, setting);
    return spje_mallctl(name, NULL, NULL, value, size);
}

/* The hooks come second, so that the arena's own metadata is in real memory. */
bool sp_layout_init(sp_host_arena_t *arena)
{
    size_t size = sizeof arena->index;
    return spje_mallctl("arenas.create", &arena->index, &size, NULL, 0) == 0 &&
           configure(arena->index, "dirty_decay_ms", &(ssize_t){-1}, sizeof(ssize_t)) == 0 &&
           configure(arena->index, "retain_grow_limit", &(size_t){REGION_STEP}, sizeof(size_t)) ==
               0 &&
           configure(arena->index, "extent_hooks", &(extent_hooks_t *){&hooks}, sizeof(void *)) ==
               0;
}

static sp_region_t *region_around(uint64_t address)
{
    sp_span_t *span = sp_span_find(&stand_ins, address);
    return span ? SP_LIST_ITEM(span, sp_region_t, stand_in) : NULL;
}

/* False if host memory ran out. It must then be tried again, since jemalloc keeps the addresses. */
static bool adopt_newest(void)
{
    if (!newest.size)
        return true;
    sp_region_t *region = add_region(newest_owner, newest.size);
    if (!region)
        return false;
    region->stand_in = newest;
    if (!tsearch(&region->stand_in, &stand_ins, sp_span_compare)) {
        sp_list_remove(&region->link);
        sp_meta_free(region);
        return false;
    }
    newest = (sp_span_t){0};
    return true;
}

sp_region_t *sp_layout_place(sp_host_arena_t *arena, uint64_t size, uint64_t *offset)
{
    *offset = 0;
    if (size > REGION_STEP || sp_scrutiny())
        return place_alone(arena, size);
    if (!adopt_newest())
        return NULL;
    newest_owner = arena;
    int flags = MALLOCX_ARENA(arena->index) | MALLOCX_TCACHE_NONE | MALLOCX_ALIGN(SP_GRAIN);
    void *block = spje_mallocx(size, flags);
    sp_region_t *region = adopt_newest() ? region_around((uintptr_t)block) : NULL;
    if (region)
        *offset = (uintptr_t)block - region->stand_in.start;
    else if (block)
        spje_dallocx(block, MALLOCX_TCACHE_NONE);
    return region;
}

void sp_layout_vacate(sp_region_t *region, uint64_t offset)
{
    if (region->stand_in.size)
        spje_dallocx(sp_as_pointer(region->stand_in.start + offset), MALLOCX_TCACHE_NONE);
}

#else /* Without jemalloc, every block is alone. */

bool sp_layout_init(sp_host_arena_t *arena)
{
    return arena != NULL;
}

sp_region_t *sp_layout_place(sp_host_arena_t *arena, uint64_t size, uint64_t *offset)
{
    *offset = 0;
    return place_alone(arena, size);
}

void sp_layout_vacate(sp_region_t *region, uint64_t offset)
{
    (void)region, (void)offset;
}

#endif
