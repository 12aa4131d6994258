/*
 * The totals say where the pool's bytes are:
 *
 *     reserved, in slabs and on pages = live + in the reserve + cached in arenas + pending
 *
 * Live bytes are not counted. They are what the equation leaves.
 *
 * Everything here needs the pool's lock.
 */
#ifndef SP_POOL_LEDGER_TOTALS_H
#define SP_POOL_LEDGER_TOTALS_H

#include "pool/ledger/types.h"

typedef struct sp_totals {
    uint64_t pending;          /* freed, but not yet safe for any stream that could ask */
    uint64_t cached_in_arenas; /* as of each arena's last accounting */
    uint64_t peak_live;
    uint64_t peak_reserved;
    uint64_t peak_overflow;
    /* How often a slab or some pages were taken, and were given back. Reading needs no lock. */
    _Atomic uint64_t growths, returns;
    uint64_t refills;     /* the clock of quiet.h and of ceiling.h */
    uint64_t allocations; /* by arenas, as of their last accounting; another clock of ceiling.h */
    uint64_t failed_allocations;
} sp_totals_t;

/* Counts bytes as pending, and as pending no more. */
void sp_pending_begin(sp_pool_t *pool, uint64_t bytes);
void sp_pending_end(sp_pool_t *pool, uint64_t bytes);

/* The pending bytes that no sweep releases: those of graphs and loans, and the leaving ones. */
uint64_t sp_pending_held(const sp_pool_t *pool);

/* The other pending bytes, which a sweep would release. */
uint64_t sp_pending_sweepable(const sp_pool_t *pool);

/* All the slabs and chunks, leaving or not; and those that are not leaving. */
uint64_t sp_totals_reserved(const sp_pool_t *pool);
uint64_t sp_totals_staying(const sp_pool_t *pool);

/* The reserved bytes without the overflow, which is what the device and max_size must hold. */
uint64_t sp_totals_on_device(const sp_pool_t *pool);

/* For after the reserved bytes have risen. */
void sp_totals_count_growth(sp_pool_t *pool);

/* The reserve: the free ranges of split slabs and of pages, idle slabs, and whole slabs' rests. */
uint64_t sp_totals_in_reserve(const sp_pool_t *pool);

/* The most that could be free on pages after a sweep. Some pending bytes may lie in slabs. */
uint64_t sp_totals_spare_for_pages(const sp_pool_t *pool);

/* As of each arena's last accounting. */
uint64_t sp_totals_live(const sp_pool_t *pool);

/* Raises the peak of live bytes to what was live when the arenas cached this much. */
void sp_totals_note_peak(sp_pool_t *pool, uint64_t cached_in_arenas);

#endif
