/*
 * Pinned memory that the pool has no room for. The driver pins it for one caller, and gets it back
 * as soon as that caller is done. It counts neither against pinned_max_size nor in the statistics.
 */
#ifndef SP_HOST_OVERFLOW_H
#define SP_HOST_OVERFLOW_H

#include "pool/private.h"

typedef struct sp_overflow sp_overflow_t;

/* `flags` are those of cudaHostAlloc. Ruins no graph capture. */
SP_PRIVATE_API streampool_status_t sp_overflow_pin(void **ptr, size_t size, unsigned flags,
                                                   sp_overflow_t **overflow);

/*
 * Waits for the device and unpins, on any thread. A host callback can do neither, and leaves the
 * memory to sp_overflow_unpin_postponed().
 */
SP_PRIVATE_API streampool_status_t sp_overflow_unpin(sp_overflow_t *overflow);

/* Each pinned allocation and each trim calls this first, with no lock held. */
void sp_overflow_unpin_postponed(void);

#endif
