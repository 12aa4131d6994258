/* Serving cudaMallocAsync and cudaMallocFromPoolAsync, whose promise is the same as our own. */
#ifndef SP_PRELOAD_ASYNC_H
#define SP_PRELOAD_ASYNC_H

#include "pool/private.h"
#include "preload/hooks.h"

/* Frees a tagged block in the order of the stream or, with NULL, as cudaFree would. */
CUresult sp_async_free(void *ptr, sp_tagged_t block, CUstream stream);

#endif
