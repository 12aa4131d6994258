#include "preload/async.h"

#include "base/option.h"
#include "preload/exit.h"
#include "preload/memory.h"
#include "preload/standins.h"
#include "preload/tally.h"
#include "preload/ucx.h"

#include <stdlib.h>

typedef struct request {
    CUdeviceptr *address;
    size_t size;
    CUmemoryPool pool; /* or NULL for the current one */
    CUstream stream;   /* NULL only if the program has named a pool of NULL */
    const void *caller;
} request_t;

/* ---- From our pages ---- */

/* The charge comes second, so that a failed allocation leaves the peaks as they were. */
static CUresult allocate(const request_t *request, sp_origin_t *origin, sp_standin_t *standin)
{
    void *block = NULL;
    sp_memory_note_use();
    if (!sp_meter_has_room(&standin->meter, request->size))
        return CUDA_ERROR_OUT_OF_MEMORY;
    streampool_status_t status =
        sp_tagged_allocate(&block, request->size, origin, request->stream, standin->tag);
    if (status)
        return sp_hook_result(status);
    if (!sp_meter_charge(&standin->meter, request->size)) {
        streampool_free_async(block, request->stream); /* another thread has taken the room */
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *request->address = (uintptr_t)block;
    return CUDA_SUCCESS;
}

static bool decline(const char *reason)
{
    sp_tally_declined(reason);
    return false;
}

/* Returns whether we answer the request, and then sets the answer. The driver refuses bad calls. */
static bool serve(const request_t *request, CUresult *result)
{
    if (!request->address || !request->size || !request->stream || sp_ucx_owns(request->caller))
        return false;
    if (sp_option_number(SP_OPTION_MALLOC_ASYNC) == SP_MALLOC_ASYNC_DRIVER)
        return decline("the malloc_async option says so");
    const char *obstacle = sp_memory_obstacle();
    if (obstacle)
        return decline(obstacle);
    sp_tagged_source_t source = sp_tagged_source(request->stream);
    if (!source.origin || source.obstacle)
        return source.origin && decline(source.obstacle);
    sp_standin_t *standin = sp_standin_find(request->pool, source.device);
    if (!standin)
        return decline("the pool is not an ordinary one of the stream's device");
    if (!SP_LOAD(standin->reuses_freely))
        return decline("the program has restricted the pool's reuse");
    *result = allocate(request, source.origin, standin);
    if (SP_LIKELY(*result != CUDA_ERROR_OUT_OF_MEMORY))
        return true;
    /* The driver may have refused to map pages, or its pools may hold what we had left to it. */
    if ((source = sp_tagged_source(request->stream)).obstacle)
        return decline(source.obstacle);
    if (source.origin && sp_standin_trim_drivers_pools(source.device))
        *result = allocate(request, source.origin, standin);
    return true;
}

/* ---- From the driver ---- */

static bool is_in_current_context(CUstream stream)
{
    CUcontext current = NULL;
    CUcontext context = NULL;
    return !sp_stream_is_explicit(stream) ||
           (!sp_real.driver->context_get(&current) &&
            !sp_real.driver->stream_context(stream, &context) && context == current);
}

/* What a request needs beyond the free memory of the device's current pool, or else 0. */
static size_t beyond_drivers_pool(const request_t *request)
{
    const sp_driver_t *driver = sp_real.driver;
    CUdevice device = 0;
    CUmemoryPool pool = NULL;
    cuuint64_t reserved = 0;
    cuuint64_t used = 0;
    if (!driver->async_pool || !is_in_current_context(request->stream) ||
        driver->context_device(&device) || driver->async_pool(&pool, device) ||
        (request->pool && request->pool != pool) ||
        REAL(cuMemPoolGetAttribute)(pool, CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT, &reserved) ||
        REAL(cuMemPoolGetAttribute)(pool, CU_MEMPOOL_ATTR_USED_MEM_CURRENT, &used))
        return 0;
    return sp_less(request->size, sp_less(reserved, used));
}

static bool made_room(CUresult result, const request_t *request)
{
    return result == CUDA_ERROR_OUT_OF_MEMORY &&
           sp_hook_made_room(result, beyond_drivers_pool(request));
}

/* ---- The hooks ---- */

#define ALLOCATE(real, from, on, ...)                                                              \
    SP_HOOK_BEGIN(real, __VA_ARGS__);                                                              \
    request_t request = {address, size, from, on, __builtin_return_address(0)};                    \
    CUresult result = CUDA_SUCCESS;                                                                \
    if (SP_LIKELY(serve(&request, &result)))                                                       \
        return result;                                                                             \
    result = (real)(__VA_ARGS__);                                                                  \
    return sp_exit_pass(made_room(result, &request) ? (real)(__VA_ARGS__) : result)

HOOK(cuMemAllocAsync)(CUdeviceptr *address, size_t size, CUstream stream)
{
    ALLOCATE(REAL(cuMemAllocAsync), NULL, sp_or_legacy(stream), address, size, stream);
}

HOOK(cuMemAllocAsync_ptsz)(CUdeviceptr *address, size_t size, CUstream stream)
{
    ALLOCATE(REAL(cuMemAllocAsync_ptsz), NULL, sp_or_per_thread(stream), address, size, stream);
}

HOOK(cuMemAllocFromPoolAsync)(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream)
{
    ALLOCATE(REAL(cuMemAllocFromPoolAsync), pool, pool ? sp_or_legacy(stream) : NULL, address, size,
             pool, stream);
}

HOOK(cuMemAllocFromPoolAsync_ptsz)
(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream stream)
{
    ALLOCATE(REAL(cuMemAllocFromPoolAsync_ptsz), pool, pool ? sp_or_per_thread(stream) : NULL,
             address, size, pool, stream);
}

/* ---- Freeing ---- */

/* No arena is left to hold a survivor, so the caller waits for the stream. */
static CUresult free_survivor(void *ptr, CUstream stream)
{
    CUresult result = stream ? sp_real.driver->stream_sync(stream) : CUDA_SUCCESS;
    return result ? result : sp_hook_result(sp_tagged_free_survivor(ptr));
}

static void end_loan(void *loan)
{
    sp_loan_end(loan);
    free(loan);
}

/*
 * For a stream of another context than the block's. A wait on the device would hold up the block's
 * own context, so the block is lent to the stream until a host function there ends the loan.
 */
static CUresult free_from_afar(void *ptr, CUstream stream)
{
    sp_loan_t *loan = calloc(1, sizeof *loan);
    CUresult result = loan ? sp_hook_result(sp_loan_begin(loan, ptr, 1)) : CUDA_ERROR_OUT_OF_MEMORY;
    if (!result)
        result = hook_cuLaunchHostFunc((uintptr_t)stream, (uintptr_t)end_loan, (uintptr_t)loan);
    if (result && loan)
        end_loan(loan);
    // NOLINTNEXTLINE(clang-analyzer-unix.Malloc): the host function has the loan
    return result ? result : sp_hook_result(streampool_free_detached(ptr));
}

/* As with the driver, a graph cannot free the block. */
CUresult sp_async_free(void *ptr, sp_tagged_t block, CUstream stream)
{
    bool capturing = false;
    if (stream && sp_gate_sees_a_capture() && !sp_stream_ask_capture(stream, &capturing) &&
        capturing)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = CUDA_SUCCESS;
    if (SP_UNLIKELY(block.is_survivor))
        result = free_survivor(ptr, stream);
    else if (SP_UNLIKELY(!stream))
        result = sp_hook_result(sp_tagged_free_unused(ptr, block.pool));
    else if (SP_UNLIKELY(sp_tagged_is_foreign_to(block.pool, stream)))
        result = free_from_afar(ptr, stream);
    else
        result = sp_hook_result(streampool_free_async(ptr, stream));
    if (!result) {
        sp_meter_refund(&sp_standin_of_tag(block.tag)->meter, block.size);
        sp_tally_free();
    }
    return sp_exit_pass(result);
}
