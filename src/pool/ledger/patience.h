/*
 * How long a pool's pages may lie idle before the idle thread gives them back.
 *
 * At first that is idle_time. But a program that pauses between its jobs would then map the same
 * pages again for each job. So a pool that soon takes back what it gave becomes patient, and is
 * looked at only a tenth as often. The patience ends when pages that went stay away that long.
 *
 * Everything here needs the pool's lock.
 */
#ifndef SP_POOL_LEDGER_PATIENCE_H
#define SP_POOL_LEDGER_PATIENCE_H

#include "pool/ledger/types.h"

typedef struct sp_patience {
    uint64_t halfway;    /* the pool's pages with half of the last return taken back, or 0 */
    unsigned looks_away; /* since that return */
    unsigned looks_passed;
    bool is_patient;
} sp_patience_t;

/* Counts one idle_time. Returns whether the idle thread should give memory back now. */
bool sp_patience_has_run_out(sp_pool_t *pool);

/* For after that thread gave back what it could of a pool which had this many bytes of pages. */
void sp_patience_note_return(sp_pool_t *pool, uint64_t pages_before);

#endif
