/*
 * Whether a pool's context still exists.
 *
 * A linked program can destroy a context without telling us, and the driver can crash on the handle
 * of a destroyed context. But a context's plain memory vanishes with the context, and a question
 * about an address is always safe. So the pool's oldest slab is the witness. Pages do not vanish,
 * so a pool that has any keeps one byte of plain memory as its witness.
 *
 * Call these with no pool locked.
 */
#ifndef SP_POOL_CONTEXT_WITNESS_H
#define SP_POOL_CONTEXT_WITNESS_H

#include "pool/ledger/types.h"

/* Changed under the pool's lock, by a thread that has the turn to grow. */
typedef struct sp_witness {
    sp_plain_t of_pages; /* or zeros */
} sp_witness_t;

/* For when pages are mapped, and for once all have gone. The pool is entered. */
streampool_status_t sp_witness_provide(sp_pool_t *pool);
void sp_witness_dismiss(sp_pool_t *pool);

/*
 * Retires the pool if the witness has vanished. An error from the driver leaves the question open,
 * so the context may then be neither used nor forgotten.
 */
CUresult sp_witness_ask(sp_pool_t *pool);

/* Succeeds only if the context's handle is safe to use, as far as the witness can tell. */
streampool_status_t sp_witness_vouch(sp_pool_t *pool);

/* Whether the pool has memory that could bear witness. */
bool sp_witness_exists(sp_pool_t *pool);

#endif
