/* What the hooks on device memory and on pinned memory share. */
#ifndef SP_PRELOAD_MEMORY_H
#define SP_PRELOAD_MEMORY_H

#include "preload/hooks.h"

/* Why the pool may serve no allocation just now, or NULL. */
const char *sp_memory_obstacle(void);

/* For each allocation that the pool takes on. */
void sp_memory_note_use(void);

/* Whether the pool may serve this call, in the current context. If so, notes the use. */
bool sp_memory_may_pool(const void *output, size_t size);

#endif
