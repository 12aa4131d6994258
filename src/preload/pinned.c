/* The hooks on pinned host memory. Whatever the pool will not serve goes to the driver. */
#include "host/host.h"
#include "preload/exit.h"
#include "preload/memops.h"
#include "preload/memory.h"
#include "preload/ucx.h"
#include "store/scrutiny.h"

/* compute-sanitizer can be told of no block in pinned memory, but knows the driver's own. */
static bool from_pool(void **ptr, size_t size, unsigned flags)
{
    return sp_memory_may_pool(ptr, size) && !sp_scrutiny_choose() &&
           !streampool_host_malloc(ptr, size, flags);
}

/* Mapping host memory takes some device memory too. */
static bool made_room(CUresult result)
{
    bool on_device = sp_hook_made_room(result, 0);
    return result == CUDA_ERROR_OUT_OF_MEMORY && (!streampool_host_trim() || on_device);
}

HOOK(cuMemHostAlloc)(void **ptr, size_t size, unsigned flags)
{
    SP_HOOK_BEGIN(REAL(cuMemHostAlloc), ptr, size, flags);
    if (!SP_CALLED_BY_UCX() && from_pool(ptr, size, flags))
        return CUDA_SUCCESS;
    CUresult result = REAL(cuMemHostAlloc)(ptr, size, flags);
    return sp_exit_pass(made_room(result) ? REAL(cuMemHostAlloc)(ptr, size, flags) : result);
}

HOOK(cuMemAllocHost_v2)(void **ptr, size_t size)
{
    SP_HOOK_BEGIN(REAL(cuMemAllocHost_v2), ptr, size);
    if (!SP_CALLED_BY_UCX() && from_pool(ptr, size, 0))
        return CUDA_SUCCESS;
    CUresult result = REAL(cuMemAllocHost_v2)(ptr, size);
    return sp_exit_pass(made_room(result) ? REAL(cuMemAllocHost_v2)(ptr, size) : result);
}

HOOK(cuMemFreeHost)(void *ptr)
{
    SP_HOOK_BEGIN(REAL(cuMemFreeHost), ptr);
    sp_memops_forget((uintptr_t)ptr);
    streampool_status_t status = sp_host_free_like_driver(ptr);
    bool foreign = status == STREAMPOOL_ERROR_FOREIGN_POINTER &&
                   streampool_query(ptr, NULL, NULL) == STREAMPOOL_ERROR_FOREIGN_POINTER;
    return sp_exit_pass(!ptr || foreign ? REAL(cuMemFreeHost)(ptr) : sp_hook_result(status));
}
