/*
 * streampool: a stream-ordered GPU memory pool. For C and C++, with or without CUDA's headers.
 *
 * Order. These calls order work as cudaMallocAsync and cudaFreeAsync do. A block may be used by
 * work that follows its allocation in stream order. Its free must follow, in stream order, its
 * allocation and every use that was not declared with streampool_record_use().
 *
 * Threads. Every call is thread-safe, and any thread may free any block. The driver can drop a
 * thread's default stream while the destructors of its pthread keys run: those may free blocks,
 * but should queue no work on that stream.
 *
 * Contexts. Each CUDA context has a pool. A thread with no current context is given the primary
 * context of device 0, as the runtime would give it. Blocks die with their context.
 *
 * Blocking. streampool_free_sync() and streampool_trim() wait for the device, and so does a
 * detached free of a block from streampool_malloc_sync(). An allocation waits if it is about to run
 * out of memory, or to grow the pool while more than the deferred_size option awaits a whole
 * context, or while many streams that have gone quiet hold much memory. streampool_malloc_sync()
 * also waits to return idle slabs that have piled up. No wait ruins a graph capture.
 *
 * Graphs and callbacks. Any stream may be capturing a graph: see capture.h. Any free may be made in
 * a stream's host callback, where it never waits.
 *
 * Blocks lie on mapped chunks, or in larger CUDA allocations called slabs. Without the preload,
 * CUDA's own calls such as cudaFree and cudaIpcGetMemHandle fail or act on the whole slab: never
 * pass them a block. ipc.h has calls that carry the offset.
 */
#ifndef STREAMPOOL_STREAMPOOL_H
#define STREAMPOOL_STREAMPOOL_H

#include <stddef.h>
#include <streampool/capture.h>
#include <streampool/host.h>
#include <streampool/ipc.h>
#include <streampool/options.h>
#include <streampool/stats.h>
#include <streampool/status.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Every block is aligned to this many bytes at least. */
#define STREAMPOOL_ALIGNMENT 512

/* cudaStream_t and CUstream both point to this. */
struct CUstream_st;

/* CUDA's own names for the two default streams, for code that lacks its headers. */
#define STREAMPOOL_STREAM_LEGACY ((struct CUstream_st *)0x1)
#define STREAMPOOL_STREAM_PER_THREAD ((struct CUstream_st *)0x2)

/* Stream 0 means what it means to CUDA in the caller's translation unit. */
#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM)
#define streampool_malloc_async streampool_malloc_async_ptsz
#define streampool_malloc_aligned streampool_malloc_aligned_ptsz
#define streampool_free_async streampool_free_async_ptsz
#define streampool_record_use streampool_record_use_ptsz
#define streampool_bind streampool_bind_ptsz
#endif

/* The library's version, such as "0.2.0". */
STREAMPOOL_API const char *streampool_version(void);

/* ---- Allocating. A size of 0 succeeds and gives NULL. ---- */

/* Allocates on this thread's default stream (cudaStreamPerThread). */
STREAMPOOL_API streampool_status_t streampool_malloc(void **ptr, size_t size);

/* Allocates on `stream`, from the pool of the stream's context. */
STREAMPOOL_API streampool_status_t streampool_malloc_async(void **ptr, size_t size,
                                                           struct CUstream_st *stream);

/* The same, with an alignment that is a power of two. */
STREAMPOOL_API streampool_status_t streampool_malloc_aligned(void **ptr, size_t size,
                                                             size_t alignment,
                                                             struct CUstream_st *stream);

/* Allocates a block that any stream may use at once, as cudaMalloc does. */
STREAMPOOL_API streampool_status_t streampool_malloc_sync(void **ptr, size_t size);

/*
 * ---- Freeing. Any of these frees a block from any of the calls above. ----
 * Freeing NULL succeeds and does nothing, and so does a free after the driver has shut down.
 */

/*
 * Frees on this thread's default stream in the block's context. If another context's stream used
 * the block last, pass that stream to streampool_free_async() instead.
 */
STREAMPOOL_API streampool_status_t streampool_free(void *ptr);

/* Frees on `stream`, which may belong to another context than the block. */
STREAMPOOL_API streampool_status_t streampool_free_async(void *ptr, struct CUstream_st *stream);

/* Waits for all work in the block's context and then frees, as cudaFree does. */
STREAMPOOL_API streampool_status_t streampool_free_sync(void *ptr);

/*
 * For finalisers, which run on threads that never used the block: frees it after the work queued
 * on the stream that allocated it and on every recorded stream. Those may be gone by now. For a
 * block from streampool_malloc_sync(), this is streampool_free_sync().
 */
STREAMPOOL_API streampool_status_t streampool_free_detached(void *ptr);

/*
 * For garbage collectors, which run on threads that may or may not have used the block: frees it as
 * streampool_free_detached() does, and also after this thread's default stream. A block from
 * streampool_malloc_sync() is freed after all the work in its context. The call waits for that work
 * only before CUDA 12.5, or if the preload has seen another context get peer access.
 */
STREAMPOOL_API streampool_status_t streampool_drop(void *ptr);

/*
 * Declares that `stream`, of the block's context, also uses the block. Whichever way the block is
 * freed, it is not reused before the work queued on `stream` until that free has finished. The
 * pool learns of that at a later call on `stream`, at its thread's exit, or when it reclaims.
 */
STREAMPOOL_API streampool_status_t streampool_record_use(void *ptr, struct CUstream_st *stream);

/* ---- Bound streams. ---- */

/*
 * A call on an explicit stream must ask the driver which stream it is, and that contends across
 * threads. A binding asks once. Threads may share it, and it shares the stream's arena.
 */
typedef struct streampool_binding streampool_binding_t;

/* The stream must outlive the binding. A per-thread default stream cannot be bound. */
STREAMPOOL_API streampool_status_t streampool_bind(streampool_binding_t **binding,
                                                   struct CUstream_st *stream);

/* Ends the binding, and hands the stream's cached memory back. Its blocks stay valid. */
STREAMPOOL_API streampool_status_t streampool_unbind(streampool_binding_t *binding);

STREAMPOOL_API streampool_status_t streampool_malloc_bound(void **ptr, size_t size,
                                                           streampool_binding_t *binding);
STREAMPOOL_API streampool_status_t streampool_free_bound(void *ptr, streampool_binding_t *binding);

/* ---- The pool as a whole. ---- */

/*
 * Finds the live block that contains `ptr`, and the size that was asked for. Either output may be
 * NULL. Fails with STREAMPOOL_ERROR_FOREIGN_POINTER or STREAMPOOL_ERROR_ALREADY_FREED.
 */
STREAMPOOL_API streampool_status_t streampool_query(const void *ptr, void **base, size_t *size);

/*
 * Waits for the current context, empties every arena, and returns idle memory to the driver while
 * at least `keep` bytes stay reserved. The slab made for the initial_size option always stays.
 * So does a slab that UCX may have mapped elsewhere; exported_bytes in the statistics counts those.
 */
STREAMPOOL_API streampool_status_t streampool_trim(size_t keep);

/*
 * Called, with no lock held, before an allocation fails for want of device memory. It may free
 * blocks. If it returns non-zero the allocation is tried again.
 */
typedef int (*streampool_oom_handler_t)(size_t size, void *data);

/* Sets the process's handler. NULL removes it. */
STREAMPOOL_API void streampool_set_oom_handler(streampool_oom_handler_t handler, void *data);

#ifdef __cplusplus
}
#endif

#endif
