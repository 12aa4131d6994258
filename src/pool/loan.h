/*
 * Lending blocks to a transfer, which no stream orders. A lent block may be freed in any way, but
 * its bytes stay pending until the loan ends. Call these with no pool locked.
 */
#ifndef SP_POOL_LOAN_H
#define SP_POOL_LOAN_H

#include "pool/export.h"

typedef struct sp_loan {
    sp_use_t *use; /* NULL if there is no loan */
    sp_slab_name_t slab;
} sp_loan_t;

/* Lends the live block around `ptr`, which must hold `size` bytes from there. */
SP_PRIVATE_API streampool_status_t sp_loan_begin(sp_loan_t *loan, const void *ptr, size_t size);

/* Harmless if there is no loan. */
SP_PRIVATE_API void sp_loan_end(sp_loan_t *loan);

/* Names a stream that is not 0 now, so that any thread can allocate for it later. */
SP_PRIVATE_API streampool_status_t sp_recipient_open(CUstream stream, sp_arena_t **recipient);
SP_PRIVATE_API void sp_recipient_close(sp_arena_t *recipient);

/*
 * A block that no stream is using, which counts as allocated on the recipient's stream. Unless it
 * may wait, it takes only what is at hand: see sp_refill_at_hand().
 */
SP_PRIVATE_API streampool_status_t sp_recipient_allocate(sp_arena_t *recipient, size_t size,
                                                         bool may_wait, void **ptr);

/* Waits a while for a freed block's loan to end. Returns whether one did. */
bool sp_loan_await_any(sp_pool_t *pool);

#endif
