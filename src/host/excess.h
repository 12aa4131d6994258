/*
 * Pinned memory that the pool has no room for. The driver pins it for one caller, and gets it back
 * as soon as that caller is done. It counts neither against pinned_max_size nor in the statistics.
 */
#ifndef SP_HOST_EXCESS_H
#define SP_HOST_EXCESS_H

#include "pool/private.h"

typedef struct sp_excess sp_excess_t;

/* `flags` are those of cudaHostAlloc. Ruins no graph capture. */
SP_PRIVATE_API streampool_status_t sp_excess_pin(void **ptr, size_t size, unsigned flags,
                                                 sp_excess_t **excess);

/*
 * Waits for the device and unpins, on any thread. A host callback can do neither, and leaves the
 * memory to sp_excess_unpin_postponed().
 */
SP_PRIVATE_API streampool_status_t sp_excess_unpin(sp_excess_t *excess);

/* Each pinned allocation and each trim calls this first, with no lock held. */
void sp_excess_unpin_postponed(void);

#endif
