/* The hooks on device memory. */
#include "base/log.h"
#include "pool/pool.h"
#include "pool/reclaim.h"
#include "preload/hooks.h"
#include "preload/tally.h"

#include <streampool/streampool.h>

/* What the driver would have said. Frameworks empty their caches only on its exact code. */
static CUresult as_result(streampool_status_t status)
{
    switch (status) {
    case STREAMPOOL_SUCCESS:
        return CUDA_SUCCESS;
    case STREAMPOOL_ERROR_OUT_OF_MEMORY:
    case STREAMPOOL_ERROR_SIZE_OVERFLOW:
    case STREAMPOOL_ERROR_HOST_MEMORY:
        return CUDA_ERROR_OUT_OF_MEMORY;
    case STREAMPOOL_ERROR_CUDA:
        return (CUresult)streampool_last_cuda_error();
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuMemAlloc_v2(CUdeviceptr *address, size_t size)
{
    SP_HOOK_NEEDS(driver);
    /* The driver refuses these in its own words. The runtime reads them to set up a context. */
    unsigned long long context_id = 0;
    if (!address || !size || driver->context_id(NULL, &context_id))
        return driver->alloc(address, size);

    sp_tally_interception();
    void *block = NULL;
    streampool_status_t status = streampool_malloc_sync(&block, size);
    if (!status)
        *address = (uintptr_t)block;
    return as_result(status);
}

/*
 * Returns false if the address is not the pool's. No other address may reach the driver's free,
 * which would take a whole slab.
 */
static bool free_if_ours(CUdeviceptr address, CUresult *result)
{
    streampool_status_t status =
        address ? streampool_free_sync(sp_as_pointer(address)) : STREAMPOOL_ERROR_FOREIGN_POINTER;
    *result = as_result(status);
    return status != STREAMPOOL_ERROR_FOREIGN_POINTER;
}

CUresult cuMemFree_v2(CUdeviceptr address)
{
    SP_HOOK_NEEDS(driver);
    CUresult result;
    return free_if_ours(address, &result) ? result : driver->free(address);
}

CUresult cuMemFreeAsync(CUdeviceptr address, CUstream stream)
{
    SP_HOOK_NEEDS(driver);
    CUresult result;
    return free_if_ours(address, &result) ? result : driver->free_async(address, stream);
}

CUresult cuMemFreeAsync_ptsz(CUdeviceptr address, CUstream stream)
{
    SP_HOOK_NEEDS(driver);
    CUresult result;
    return free_if_ours(address, &result) ? result : driver->free_async_ptsz(address, stream);
}

/* The driver's handle would open at the start of the slab, and the importer would not know. */
CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    SP_HOOK_NEEDS(driver);
    if (streampool_query(sp_as_pointer(address), NULL, NULL) == STREAMPOOL_ERROR_FOREIGN_POINTER)
        return driver->ipc_export(handle, address);
    sp_log(SP_LOG_WARN, "pooled memory cannot be shared by CUDA IPC; run without the preload");
    return CUDA_ERROR_NOT_SUPPORTED;
}

CUresult cuCtxDestroy_v2(CUcontext context)
{
    SP_HOOK_NEEDS(driver);
    sp_pool_forget_context(context);
    return driver->context_destroy(context);
}

CUresult cuCtxEnablePeerAccess(CUcontext peer, unsigned flags)
{
    SP_HOOK_NEEDS(driver);
    CUresult result = driver->enable_peer(peer, flags);
    return result ? result : as_result(sp_reclaim_add_peer(peer));
}
