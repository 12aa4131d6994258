/*
 * What PyTorch needs of the pool. These functions know nothing of PyTorch's headers, so they come
 * ready built, from python/native/torch.c. All but the free throw a C++ exception on failure.
 */
#ifndef SP_TORCH_HOOKS_H
#define SP_TORCH_HOOKS_H

#include <stdbool.h>
#include <streampool/streampool.h>

#ifdef __cplusplus
extern "C" {
#endif
#pragma GCC visibility push(default)

/* ---- The hooks of a pluggable allocator ---- */

void *sp_torch_allocate(size_t size, int device, struct CUstream_st *stream);

/* The stream is the allocating one, which may be another thread's, or gone. */
void sp_torch_free(void *ptr, size_t size, int device, struct CUstream_st *stream);

/* A tensor that was borrowed from another library may start inside a block, or in none. */
void sp_torch_record_stream(void *ptr, struct CUstream_st *stream);

/* Trims the current context's pool. Programs call this freely, so it does not start CUDA. */
void sp_torch_empty_cache(void);

/* ---- For the allocator of front.hpp, which uses the free and the record above too ---- */

typedef struct sp_torch_block {
    void *ptr;             /* NULL if there is no room, and then the last error says why */
    uint64_t footprint;    /* the block's size in the pool's statistics */
    uint64_t pool_changes; /* how often the pool has taken or returned memory */
} sp_torch_block_t;

/* For a size above 0. */
sp_torch_block_t sp_torch_try_allocate(size_t size, int device, struct CUstream_st *stream);

/* Makes each thread's default stream wait for the work now on all of them, unless one captures. */
void sp_torch_join_default_streams(int device);

size_t sp_torch_device_bytes(int device);

void sp_torch_trim(int device, size_t keep);

/* The most that one allocation could get, if the driver has this much free. */
size_t sp_torch_obtainable(int device, size_t driver_free);

/* Addresses side by side, with memory behind them. */
typedef struct sp_torch_run {
    uint64_t start, end;
} sp_torch_run_t;

/* Fills up to `capacity` runs, and returns how many the pool has. */
size_t sp_torch_list_memory(int device, sp_torch_run_t *runs, size_t capacity);

/* Before any library's allocation fails, the pool calls `relief`, and tries again if that helped.
 */
void sp_torch_set_relief(bool (*relief)(void));

#pragma GCC visibility pop
#ifdef __cplusplus
}
#endif

#endif
