/* What the preload and the Python package need of the pinned pool, beside its public calls. */
#ifndef SP_HOST_HOST_H
#define SP_HOST_HOST_H

#include "pool/private.h"

STREAMPOOL_API streampool_status_t streampool_host_free_async_ptsz(void *ptr, CUstream stream);

/* cudaFreeHost. During a capture, it waits or refuses as the driver would. */
SP_PRIVATE_API streampool_status_t sp_host_free_like_driver(void *ptr);

/* Describes the live pinned block that contains `ptr`. */
SP_PRIVATE_API streampool_status_t sp_host_describe(const void *ptr, sp_extent_t *extent);

/* Unpins what has not been used since the last call. */
SP_PRIVATE_API void sp_host_release_idle(void);

/* A number for the calling thread, which no other thread will ever have. */
SP_PRIVATE_API uint64_t sp_host_thread(void);

/*
 * For finalisers: frees without waiting, from any thread and from a host callback. The block
 * follows `stream` in the block's context: the legacy stream, or the default stream of `thread`.
 * With any other stream, or NULL, the block follows all the work in its context.
 */
SP_PRIVATE_API streampool_status_t sp_host_free_detached(void *ptr, CUstream stream,
                                                         uint64_t thread);

/*
 * Whether the cap has room for a block that could do without being pinned. Such blocks leave an
 * eighth of pinned_max_size to those that could not.
 */
SP_PRIVATE_API bool sp_host_can_spare(size_t size);

/* Frees a block that no queued work uses, so that it can be reused at once. Any thread may call. */
SP_PRIVATE_API streampool_status_t sp_host_free_unused(void *ptr);

#endif
