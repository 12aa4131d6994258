/* The hooks on device memory. */
#include "preload/memory.h"

#include "base/log.h"
#include "base/option.h"
#include "host/host.h"
#include "pool/private.h"
#include "preload/async.h"
#include "preload/exit.h"
#include "preload/memops.h"
#include "preload/tally.h"
#include "preload/ucx.h"

static atomic_bool has_green_contexts;

/* ---- Allocating ---- */

/* Memory outlives the green context that allocated it, which a pool cannot follow. */
HOOK(cuGreenCtxCreate)(void *green, void *resources, CUdevice device, unsigned flags)
{
    SP_HOOK_BEGIN(REAL(cuGreenCtxCreate), green, resources, device, flags);
    if (!atomic_exchange(&has_green_contexts, true))
        sp_log(SP_LOG_INFO, "the program uses green contexts, so nothing more will be pooled");
    CUresult result = REAL(cuGreenCtxCreate)(green, resources, device, flags);
    return sp_hook_made_room(result, 0) ? REAL(cuGreenCtxCreate)(green, resources, device, flags)
                                        : result;
}

/* The driver knows best which allocations a capture forbids. */
const char *sp_memory_obstacle(void)
{
    if (sp_gate_sees_a_capture())
        return "a graph was being captured";
    if (SP_LOAD(has_green_contexts))
        return "the program uses green contexts";
    return sp_exit_has_begun() ? "the process was exiting" : NULL;
}

void sp_memory_note_use(void)
{
    sp_exit_watch();
    sp_tally_interception();
    sp_idle_start(sp_host_release_idle);
}

/* The driver refuses a bad call in its own words, which the runtime reads to set up a context. */
bool sp_memory_may_pool(const void *output, size_t size)
{
    unsigned long long context_id = 0;
    if (!output || !size || sp_real.driver->context_id(NULL, &context_id) || sp_memory_obstacle())
        return false;
    sp_memory_note_use();
    return true;
}

static CUresult from_pool(CUdeviceptr *address, size_t size, bool in_stream_order)
{
    void *block = NULL;
    streampool_status_t status =
        (in_stream_order ? sp_allocate_plain_in_order : streampool_malloc_sync)(&block, size);
    if (!status)
        *address = (uintptr_t)block;
    return sp_hook_result(status);
}

HOOK(cuMemAlloc_v2)(CUdeviceptr *address, size_t size)
{
    SP_HOOK_BEGIN(REAL(cuMemAlloc_v2), address, size);
    bool for_ucx = SP_CALLED_BY_UCX();
    if (!for_ucx && sp_memory_may_pool(address, size))
        return from_pool(address, size, sp_option_number(SP_OPTION_FREE) == SP_FREE_STREAM);

    CUresult result = REAL(cuMemAlloc_v2)(address, size);
    if (sp_hook_made_room(result, size))
        result = REAL(cuMemAlloc_v2)(address, size);
    /* The capture allows the call, and the only room left is between our blocks. */
    if (result == CUDA_ERROR_OUT_OF_MEMORY && !for_ucx && !SP_LOAD(has_green_contexts))
        result = from_pool(address, size, false);
    return sp_exit_pass(result);
}

HOOK(cuMemGetInfo_v2)(size_t *free_bytes, size_t *total_bytes)
{
    SP_HOOK_BEGIN(REAL(cuMemGetInfo_v2), free_bytes, total_bytes);
    CUresult result = REAL(cuMemGetInfo_v2)(free_bytes, total_bytes);
    if (!result && free_bytes && !SP_LOAD(has_green_contexts))
        *free_bytes = sp_reclaim_obtainable(*free_bytes);
    return result;
}

/* ---- Freeing ---- */

/* No address of ours may reach the driver's free, which would take a whole slab or region. */
static bool is_foreign(streampool_status_t status, void *ptr)
{
    sp_extent_t extent;
    return status == STREAMPOOL_ERROR_FOREIGN_POINTER && sp_host_describe(ptr, &extent) == status;
}

static streampool_status_t free_in_mode(void *ptr, sp_free_mode_t mode)
{
    sp_after_t after = {.context =
                            mode == SP_FREE_SYNC ? SP_CONTEXT_WAIT_LIKE_DRIVER : SP_CONTEXT_DEFER};
    sp_pool_t *pool = sp_surplus_foresee(ptr);
    streampool_status_t status =
        mode == SP_FREE_STREAM ? streampool_drop(ptr) : sp_free(ptr, after);
    if (!status)
        sp_surplus_return(pool);
    return status;
}

HOOK(cuMemFree_v2)(CUdeviceptr address)
{
    SP_HOOK_BEGIN(REAL(cuMemFree_v2), address);
    void *ptr = sp_as_pointer(address);
    sp_tagged_t tagged = sp_tagged_find(ptr);
    if (tagged.tag)
        return sp_async_free(ptr, tagged, NULL);
    sp_memops_forget(address);
    streampool_status_t status =
        free_in_mode(ptr, (sp_free_mode_t)sp_option_number(SP_OPTION_FREE));
    if (ptr && !status)
        sp_tally_free();
    return sp_exit_pass(!ptr || is_foreign(status, ptr) ? REAL(cuMemFree_v2)(address)
                                                        : sp_hook_result(status));
}

static CUresult free_async(CUresult (*real)(CUdeviceptr, CUstream), CUdeviceptr address,
                           CUstream stream)
{
    void *ptr = sp_as_pointer(address);
    sp_tagged_t tagged = sp_tagged_find(ptr);
    if (SP_LIKELY(tagged.tag))
        return sp_async_free(ptr, tagged, sp_or_legacy(stream));
    sp_memops_forget(address);
    streampool_status_t status =
        sp_free(ptr, (sp_after_t){.stream = sp_or_legacy(stream), .context = SP_CONTEXT_DEFER});
    if (ptr && !status)
        sp_tally_free();
    return sp_exit_pass(!ptr || is_foreign(status, ptr) ? real(address, stream)
                                                        : sp_hook_result(status));
}

HOOK(cuMemFreeAsync)(CUdeviceptr address, CUstream stream)
{
    SP_HOOK_BEGIN(REAL(cuMemFreeAsync), address, stream);
    return free_async(REAL(cuMemFreeAsync), address, stream);
}

HOOK(cuMemFreeAsync_ptsz)(CUdeviceptr address, CUstream stream)
{
    SP_HOOK_BEGIN(REAL(cuMemFreeAsync_ptsz), address, stream);
    return free_async(REAL(cuMemFreeAsync_ptsz), address, sp_or_per_thread(stream));
}
