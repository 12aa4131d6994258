/* Ways of freeing that only the preload needs. */
#ifndef SP_POOL_FREE_H
#define SP_POOL_FREE_H

#include "driver/driver.h"

/* cudaFree in the stream mode: after the allocating stream and this thread's default stream. */
SP_PRIVATE_API streampool_status_t sp_free_after_both_streams(void *ptr);

/* cudaFreeAsync: after the whole context if that needs no wait, else after the stream. */
SP_PRIVATE_API streampool_status_t sp_free_without_waiting(void *ptr, CUstream stream);

#endif
