/*
 * The surplus is the spent slabs, and the idle ones beyond their allowance (ledger/allowance.h).
 * Returning a slab waits for the device, so the surplus goes back in the program's own cudaFree,
 * where the driver would have waited too. private.h has the calls.
 *
 * Pages have a surplus only when a free leaves more of them idle than the device has left for other
 * allocators. Those go back in that free, if its stream has finished with them. But a program that
 * comes back for that memory would pay for it each time, so then the pool keeps it from there on.
 */
#ifndef SP_POOL_GROWTH_SURPLUS_H
#define SP_POOL_GROWTH_SURPLUS_H

#include "pool/ledger/types.h"

/* Guarded by the pool's lock. */
typedef struct sp_surplus {
    /* These two spare most frees a question to the driver. */
    uint64_t approved;   /* so many spare bytes were within the allowance */
    int64_t approved_at; /* at this time */
    /* When pages last went back: the most that there had been, and the pool's count of growths. */
    uint64_t pages_before, growths_before;
    bool keeps_pages;
} sp_surplus_t;

/* The bytes of pages that the program has asked the pool to keep: see sp_tagged_keep(). */
uint64_t sp_surplus_kept_pages(const sp_pool_t *pool);

/* Hands back the arena's excess after a free on its stream, which the caller can name. */
void sp_surplus_hand_back(sp_arena_t *arena);

#endif
