/*
 * Statistics. Include <streampool/streampool.h> instead of this file.
 *
 * Later releases add fields at the end of these structs, so each call takes the size of the
 * caller's. Blocks count at their rounded size. While other threads allocate, the figures are not
 * those of a single instant. No call here waits for the device.
 */
#ifndef STREAMPOOL_STATS_H
#define STREAMPOOL_STATS_H

#include <stddef.h>
#include <stdint.h>
#include <streampool/status.h>

#ifdef __cplusplus
extern "C" {
#endif

/* One pool. Always, reserved_bytes = live_bytes + cached_bytes + pending_bytes. */
typedef struct streampool_stats {
    uint64_t context_id; /* from cuCtxGetId */
    int64_t device;

    uint64_t live_bytes;     /* allocated and not yet freed */
    uint64_t cached_bytes;   /* free, in an arena or in the shared reserve */
    uint64_t pending_bytes;  /* free, behind a fence or a transfer that has not been seen to end */
    uint64_t reserved_bytes; /* taken from the driver */
    /* Exact with one arena. With more, it can be off by as much as they cache. */
    uint64_t peak_live_bytes;
    uint64_t peak_reserved_bytes;

    uint64_t allocations;
    uint64_t frees;
    uint64_t failed_allocations; /* for want of device memory */
    uint64_t arenas;

    /* Driver calls. */
    uint64_t slabs_taken;     /* how often the pool grew, by a slab or by some pages */
    uint64_t slabs_returned;  /* how often it gave back a slab, or some pages */
    uint64_t fences_recorded; /* cuEventRecord and cuCtxRecordEvent */
    uint64_t fence_queries;   /* cuEventQuery */
    uint64_t fence_waits;     /* cuStreamWaitEvent */
    uint64_t context_syncs;   /* waits on the host for the whole context */

    /* Of the reserved bytes. */
    uint64_t exported_bytes; /* in slabs that UCX may have mapped in other processes */
    uint64_t paged_bytes;    /* on pages; the others are in plain slabs */
    uint64_t overflow_bytes; /* on pages of host memory, by the overflow_size option */
    uint64_t peak_overflow_bytes;
} streampool_stats_t;

typedef enum streampool_arena_kind {
    STREAMPOOL_ARENA_THREAD = 0,   /* a thread's default stream */
    STREAMPOOL_ARENA_STREAM = 1,   /* an explicit stream */
    STREAMPOOL_ARENA_LEGACY = 2,   /* the legacy default stream */
    STREAMPOOL_ARENA_SYNC = 3,     /* streampool_malloc_sync() and the preload; it caches nothing */
    STREAMPOOL_ARENA_DEFERRED = 4, /* frees that wait for the whole context */
    STREAMPOOL_ARENA_CAPTURE = 5   /* the freed memory that one graph holds, as pending bytes */
} streampool_arena_kind_t;

/* One arena. A new thread or stream may inherit an exited thread's, along with its live bytes. */
typedef struct streampool_arena_stats {
    uint64_t kind; /* a streampool_arena_kind_t */
    uint64_t id;   /* the thread's gettid(), the stream's cuStreamGetId(), the capture's id, or 0 */

    uint64_t live_bytes; /* allocated here, and not yet freed anywhere */
    uint64_t cached_bytes;
    uint64_t pending_bytes;  /* handed back, behind this arena's fences */
    uint64_t reserved_bytes; /* the sum of those three */
    uint64_t peak_live_bytes;

    uint64_t allocations;
    uint64_t frees;
    uint64_t refills; /* allocations that the arena could not serve alone */

    /* Driver calls on this arena's stream. */
    uint64_t fences_recorded;
    uint64_t fence_waits;
} streampool_arena_stats_t;

/* The current context's pool: streampool_get_stats(&stats, sizeof stats). */
STREAMPOOL_API streampool_status_t streampool_get_stats(streampool_stats_t *stats, size_t size);

/*
 * Every pool in the process. Fills up to `capacity` elements of `size` bytes, and sets *count to
 * the number of pools, which may be larger. Makes no CUDA call.
 */
STREAMPOOL_API streampool_status_t streampool_list_pools(streampool_stats_t *pools, size_t size,
                                                         size_t capacity, size_t *count);

/* Every arena of the current context's pool and then every graph, in the same manner. */
STREAMPOOL_API streampool_status_t streampool_list_arenas(streampool_arena_stats_t *arenas,
                                                          size_t size, size_t capacity,
                                                          size_t *count);

/* Lowers the peaks of the current context's pool, and of its arenas, to the present values. */
STREAMPOOL_API streampool_status_t streampool_reset_peaks(void);

#ifdef __cplusplus
}
#endif

#endif
