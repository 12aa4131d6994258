/*
 * The pool's dealings with the same user's other processes: it answers their questions
 * (neighbour/protocol.h), and asks for their idle memory before an allocation fails.
 */
#ifndef SP_POOL_GROWTH_NEIGHBOURS_H
#define SP_POOL_GROWTH_NEIGHBOURS_H

#include "pool/ledger/cut.h"

/* A pool's. */
typedef struct sp_neighbours {
    uint64_t last_serial; /* of the batches, when memory was last asked for; guarded by the lock */
    _Atomic uint64_t sent_bytes, received_bytes; /* by peers, for the reports */
} sp_neighbours_t;

/* For after a growth. Opens the process's socket, or a new one if the program has closed that. */
void sp_neighbours_listen(void);

/*
 * For a request that the pool could not serve, with no lock held. Returns whether to try again.
 * `attempt` counts the earlier calls for this request.
 */
bool sp_neighbours_make_room(const sp_refill_t *refill, int attempt);

#endif
