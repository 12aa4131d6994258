/* What the hooks on device memory and on pinned memory share. */
#ifndef SP_PRELOAD_MEMORY_H
#define SP_PRELOAD_MEMORY_H

#include "preload/hooks.h"

/* Whether the pool may serve an allocation now. If so, notes that it is in use. */
bool sp_memory_may_pool(const void *output, size_t size);

/*
 * During a capture we may not wait for the context, and whether a free is allowed at all depends on
 * the capture's mode and the thread's. So this frees a tiny real allocation, and the driver waits
 * or refuses by its own rules. Otherwise it does nothing.
 */
CUresult sp_memory_rehearse_free(void);

#endif
