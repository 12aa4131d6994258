/*
 * The ceiling says when a pool should exchange idle chunks for new ones, and not just map more.
 *
 * Exchanging keeps the pool small, but calls the driver again each time that the program comes
 * round. So while the program's demand is rising, the ceiling stays a little above the most that
 * has been live, and more so with many busy streams, which would all queue for each exchange. Once
 * the demand has been steady for nearly as long as it took to rise, and while the pool has room,
 * the ceiling gives way, up to twice that much, or a little less for several busy streams, whose
 * peak is overestimated. A small pool gets twice arena_size above its peak. The clock is the pool's
 * count of refills.
 *
 * The ceiling starts higher in two cases. Whoever sets max_size has put that much memory aside. And
 * a program that pauses between its jobs loses its idle pages in each pause, so that its demand
 * would be rising for ever: the ceiling remembers whether an earlier job had to exchange much,
 * until the pool has no page left.
 *
 * Everything here needs the pool's lock.
 */
#ifndef SP_POOL_LEDGER_CEILING_H
#define SP_POOL_LEDGER_CEILING_H

#include "pool/ledger/types.h"

typedef struct sp_ceiling {
    uint64_t peak;        /* of the live bytes on pages, with the block that was being sought */
    uint64_t most_mapped; /* there is nothing to gain below this */
    uint64_t exchanged;   /* bytes that were unmapped to make room for others */
    bool was_too_low;     /* before some restart, more was exchanged than the peak */
    uint64_t started_at, rose_at;
    /* A leap is a rise well past the mark. These two times are counts of allocations. */
    uint64_t mark, marked_at, leapt_at;
} sp_ceiling_t;

/* For before pages are mapped for a block of `span` bytes. */
void sp_ceiling_note_demand(sp_pool_t *pool, uint64_t span);

/*
 * Whether several streams are busy, and have made very many allocations since the demand last
 * leapt. The sum of their demands sets small records for ever, which must not count as rising.
 */
bool sp_ceiling_is_long_steady(const sp_pool_t *pool);

bool sp_ceiling_gives_way(const sp_pool_t *pool);

/* How many bytes of idle chunks should go if `size` more are mapped, for the ceiling or the room.
 */
uint64_t sp_ceiling_excess(const sp_pool_t *pool, uint64_t size);

void sp_ceiling_note_exchange(sp_pool_t *pool, uint64_t bytes);

/* For after idle pages were given back for good: the demand starts anew. */
void sp_ceiling_restart(sp_pool_t *pool);

#endif
