/*
 * Under scrutiny (store/scrutiny.h), a freed block is not reused for a while, so that a stale
 * pointer goes on pointing at no block. The quarantine is one more use of the block, and so adds to
 * whatever else the free must wait for.
 *
 * The quarantine keeps the newest blocks, within a share of the memory. Its bytes count as pending,
 * and a sweep lets them all go. So an allocation never fails while the quarantine has a block.
 *
 * Everything here needs the pool's lock.
 */
#ifndef SP_POOL_LEDGER_QUARANTINE_H
#define SP_POOL_LEDGER_QUARANTINE_H

#include "pool/ledger/types.h"

typedef struct sp_quarantine {
    sp_use_t *oldest, *newest; /* a queue, linked through `next` */
    size_t blocks;
    uint64_t bytes;
} sp_quarantine_t;

/* Takes the use of a block that has just been freed. The uses of older blocks may end. */
void sp_quarantine_add(sp_pool_t *pool, sp_use_t *use);

/* Ends every use in the quarantine. */
void sp_quarantine_lift(sp_pool_t *pool);

#endif
