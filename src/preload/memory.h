/* What the hooks on device memory and on pinned memory share. */
#ifndef SP_PRELOAD_MEMORY_H
#define SP_PRELOAD_MEMORY_H

#include "preload/hooks.h"

/* Whether the pool may serve an allocation now. If so, notes that it is in use. */
bool sp_memory_may_pool(const void *output, size_t size);

#endif
