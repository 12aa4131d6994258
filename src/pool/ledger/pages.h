/*
 * Pages: the memory of a pool that blocks can lie across, and that goes back piece by piece.
 *
 * A space is a long run of reserved addresses in one tier (range/tier.h), with one chain of ranges.
 * Chunks are mapped into the space where blocks need them, and a table says where each chunk lies.
 * Ranges know nothing of chunks. The addresses that have no chunk are ranges too:
 *
 *     VACANT --> COMING --> in the reserve, or anywhere that a range can be --> LEAVING --> VACANT
 *
 * A chunk is idle if all of it is in the reserve, and only then can it leave. So a live block pins
 * the chunks that it touches, and those must be small beside the block. In the coarse tier they are
 * at most a quarter of any block. In the fine tier they are single pages, but for a few wide ones
 * (allowance.h).
 *
 * A space can also be in a third tier, whose chunks are single pages of host memory
 * (growth/overflow.h). To an arena its addresses are of the fine tier.
 *
 * Everything here needs the pool's lock.
 */
#ifndef SP_POOL_LEDGER_PAGES_H
#define SP_POOL_LEDGER_PAGES_H

#include "pool/ledger/types.h"

#define SP_CHUNK_LIMIT (SP_TIER_LARGE / 4)

#define SP_TIER_OVERFLOW SP_TIERS
enum {
    SP_SPACE_TIERS = SP_TIERS + 1
};

/* A page's place in its chunk, counted in pages. Zeros for a page that is not mapped. */
typedef struct sp_page {
    uint8_t before, in_chunk;
} sp_page_t;

typedef struct sp_space {
    struct sp_space *next;
    sp_run_t addresses;
    sp_tier_t tier;
    sp_range_t *first; /* of the space's chain */
    uint64_t used;     /* no chunk has ever lain this far into the space */
    sp_page_t table[];
} sp_space_t;

/* A pool's pages. */
typedef struct sp_pages {
    sp_space_t *spaces;
    sp_heap_t free[SP_SPACE_TIERS]; /* the part of the reserve that lies on pages */
    sp_heap_t vacant[SP_SPACE_TIERS];

    uint64_t bytes; /* of all the chunks, leaving or not */
    uint64_t leaving_bytes;
    uint64_t overflow_bytes; /* of the chunks in host memory, leaving or not */
    uint64_t wide_bytes;     /* of the chunks in the fine tier that have more than one page */
    size_t movers;           /* threads that are changing the spaces with the pool unlocked */
} sp_pages_t;

/* By any pool of the process. Needs no lock. */
extern atomic_bool sp_pages_were_ever_mapped __attribute__((visibility("hidden")));

/* ---- Looking ---- */

/* The space that has this address, or NULL. */
sp_space_t *sp_space_find(const sp_pages_t *pages, uint64_t address);

/* The chunk at an address of the space. Its size is 0 if there is none. */
sp_run_t sp_space_chunk(const sp_space_t *space, uint64_t address);

/* The first run of neighbouring chunks from `address` on. Its size is 0 if there is none. */
sp_run_t sp_space_next_mapped(const sp_space_t *space, uint64_t address);

// NOLINTBEGIN(bugprone-macro-parentheses): `run` is declared here
#define SP_SPACE_EACH_RUN(run, space)                                                              \
    for (sp_run_t run = {(space)->addresses.start, 0};                                             \
         (run = sp_space_next_mapped(space, sp_run_end(run))).size;)
// NOLINTEND(bugprone-macro-parentheses)

static inline uint64_t sp_pages_on_device(const sp_pages_t *pages)
{
    return pages->bytes - pages->overflow_bytes;
}

/* The bytes of the reserve that lie on the device's pages. */
static inline uint64_t sp_pages_free_bytes(const sp_pages_t *pages)
{
    return pages->free[SP_TIER_FINE].bytes + pages->free[SP_TIER_COARSE].bytes;
}

/* The bytes of the device's chunks with no live block. Walks every range, and may miss some. */
uint64_t sp_pages_unpinned_bytes(const sp_pages_t *pages);

/* ---- Spaces ---- */

/* Lists whole zones of new addresses as vacant. False if host memory ran out. */
bool sp_space_add(sp_pool_t *pool, sp_run_t addresses, sp_tier_t tier);

/*
 * Unlists a space that has no chunk or, in a retired pool with no survivor, any space. The caller
 * unmaps the chunks, and then gives up the addresses and the struct. NULL if there is no such
 * space.
 */
sp_space_t *sp_space_take_unneeded(sp_pool_t *pool);

/* ---- Chunks ---- */

/* For a coming range, which the store has now filled with chunks. The range joins the reserve. */
void sp_pages_add(sp_pool_t *pool, sp_range_t *range, uint64_t chunk_size);

/* For a coming range that the store could not fill. */
void sp_pages_vacate(sp_pool_t *pool, sp_range_t *range);

/* Which idle chunks should leave: `least` bytes if there are so many, but no more than `most`. */
typedef struct sp_harvest {
    uint64_t least, most;
    sp_run_t spared; /* no chunk within these addresses */
    bool overflow;   /* chunks in host memory, and not those on the device */
} sp_harvest_t;

/* Makes the chunks leave. Returns them as a stack, with one range for each. */
sp_range_t *sp_pages_set_aside(sp_pool_t *pool, sp_harvest_t wanted);

/* Ends a leaving chunk if the store has unmapped it, and else returns the chunk to the reserve. */
void sp_pages_finish_leaving(sp_pool_t *pool, sp_range_t *chunk, bool unmapped);

#endif
