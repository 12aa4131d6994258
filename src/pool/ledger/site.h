/*
 * Choosing where to map new chunks for a refill. The best site needs the fewest new bytes, because
 * the free memory on both sides of it becomes part of the block.
 *
 * There is one exception. Some programs replace a large block with a slightly larger one again and
 * again, as a language model does with its cache. Between neighbours, each such block would need
 * many new chunks. So a block that has outgrown a free range is mapped apart, far from any other
 * chunk, where its successors need only one more page at a time.
 *
 * Everything here needs the pool's lock.
 */
#ifndef SP_POOL_LEDGER_SITE_H
#define SP_POOL_LEDGER_SITE_H

#include "pool/ledger/cut.h"

typedef struct sp_site {
    sp_range_t *vacant; /* NULL if no space has room */
    uint64_t needed;    /* the whole pages of that range which must be mapped */
    bool at_its_end;    /* those are its last pages, and not its first */
    uint64_t gap;       /* if not, the bytes of the range that lie before those pages */
    sp_run_t block;     /* where the block would then lie */
} sp_site_t;

/* A site that stands `alone` relies on no free memory, which another thread could take meanwhile.
 */
sp_site_t sp_site_choose(const sp_refill_t *refill, bool alone);

/* Makes `size` bytes of the site, which include the needed ones, a coming range. NULL on failure.
 */
sp_range_t *sp_site_take(sp_site_t site, uint64_t size);

#endif
