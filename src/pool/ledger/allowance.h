/*
 * How much memory blocks may cost beyond what the driver's own allocations would.
 *
 * One live block pins its slab, so the free part of a split slab can be of no use to a larger
 * request, to another allocator or to another process: that part is stranded. Only a slab with one
 * block strands nothing. So plain blocks split slabs, or reuse slabs that are too large, only
 * within an allowance: a sixteenth of the memory that the pool could have. Past that, a large block
 * gets a slab of its own size, and small blocks share single pages, just as in the driver.
 *
 * Idle slabs strand nothing in this process, which returns them when it runs short. Other processes
 * cannot ask for them. So idle slabs have an allowance too: an eighth of the device's free memory.
 *
 * While the backing is plain, stream-ordered blocks split any slab.
 *
 * Pages have an allowance too. A chunk takes as long to map whatever its size, so the fine tier
 * starts with wide chunks. One small block can pin such a chunk, so they come to at most a
 * thirty-second of the memory. Past that, each chunk in that tier is a single page.
 *
 * Everything here needs the pool's lock.
 */
#ifndef SP_POOL_LEDGER_ALLOWANCE_H
#define SP_POOL_LEDGER_ALLOWANCE_H

#include "pool/ledger/slab.h"

typedef struct sp_allowance {
    uint64_t capacity;  /* the most that may be reserved, by the device's size and max_size */
    bool limited;       /* max_size is the reason */
    uint64_t step;      /* the slab_size option */
    uint64_t on_device; /* the reserved and the device's free memory together, when last measured */
} sp_allowance_t;

/* Reads the options again. */
void sp_allowance_read_options(sp_pool_t *pool);

/* The most that the pool could reserve, as of the last measuring. */
static inline uint64_t sp_allowance_could_have(const sp_allowance_t *allowance)
{
    return sp_min(allowance->on_device, allowance->capacity);
}

/* How many more bytes the limit and the device would allow. */
uint64_t sp_allowance_room(const sp_pool_t *pool);

/* The overflow_size option, in bytes. Needs no lock. */
uint64_t sp_allowance_for_overflow(const sp_pool_t *pool);

/* Whether this many more bytes may be in wide chunks. */
bool sp_allowance_covers_wide(const sp_pool_t *pool, uint64_t bytes);

/* Whether this many more bytes may be strandable. */
bool sp_allowance_covers(const sp_pool_t *pool, uint64_t bytes);

/* Whether a large plain block should have this idle slab to itself. */
bool sp_allowance_lets_take_whole(const sp_pool_t *pool, sp_shape_t shape, const sp_slab_t *slab);

/* Whether this idle slab may be split for the block. */
bool sp_allowance_lets_split(const sp_pool_t *pool, sp_shape_t shape, const sp_slab_t *slab);

/* The bytes that are idle, or are on their way to that or back to the driver. */
uint64_t sp_allowance_spare_bytes(const sp_pool_t *pool);

/* How many such bytes the pool may keep. */
uint64_t sp_allowance_for_spare_bytes(const sp_pool_t *pool);

#endif
