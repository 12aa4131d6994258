/* Host memory for the pool's own records, kept apart from the host program's heap. */
#ifndef SP_BASE_META_H
#define SP_BASE_META_H

#include "base/compiler.h"

/* Zeroed memory, or NULL. A size that is a multiple of SP_CACHE_LINE is aligned to it. */
void *sp_meta_alloc(size_t size);

void sp_meta_free(void *memory);

/* The allocator behind these calls, with its version. */
SP_PRIVATE_API const char *sp_meta_allocator(void);

#endif
