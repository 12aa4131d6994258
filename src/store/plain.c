#include "store/plain.h"

#include "base/lock.h"
#include "base/log.h"
#include "base/size.h"
#include "store/heaps.h"
#include "store/regions.h"
#include "store/scrutiny.h"
#include "trace/step.h"

static CUresult acquire(CUdeviceptr *start, uint64_t size)
{
    sp_assert_may_call_driver();
    if (sp_scrutiny())
        sp_heaps_end_vanished();
    return sp_cuda.alloc(start, size);
}

static CUresult release(CUdeviceptr start)
{
    sp_assert_may_call_driver();
    if (sp_scrutiny())
        sp_heaps_forget(start);
    return sp_cuda.free(start);
}

static streampool_status_t allocate(uint64_t size, sp_plain_t *plain)
{
    CUdeviceptr start = 0;
    unsigned long long buffer_id = 0;
    CUresult result = acquire(&start, size);
    if (result == CUDA_ERROR_OUT_OF_MEMORY)
        return STREAMPOOL_ERROR_OUT_OF_MEMORY;
    if (result)
        return sp_driver_status(result, "cuMemAlloc");
    if ((result = sp_buffer_id(start, &buffer_id))) {
        sp_cuda.free(start);
        return sp_driver_status(result, "cuPointerGetAttribute");
    }
    *plain = (sp_plain_t){start, size, buffer_id};
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_plain_take(uint64_t size, sp_plain_t *plain)
{
    sp_step_t step = sp_step_begin(SP_OP_TAKE_SLAB);
    streampool_status_t status = allocate(size, plain);
    sp_step_end(step, status ? 0 : size);
    if (!status)
        sp_log(SP_LOG_DEBUG, "took a slab of %s at %p", SP_SIZE(size), sp_as_pointer(plain->start));
    return status;
}

streampool_status_t sp_plain_return(const sp_plain_t *plain)
{
    sp_step_t step = sp_step_begin(SP_OP_RETURN_SLAB);
    CUresult result = release(plain->start);
    sp_step_end(step, result ? 0 : plain->size);
    if (!result && sp_scrutiny() == SP_SCRUTINY_REGIONS)
        sp_regions_forget_slab(plain);
    if (!result)
        sp_log(SP_LOG_DEBUG, "returned a slab of %s", SP_SIZE(plain->size));
    return sp_driver_status(result, "cuMemFree");
}

streampool_status_t sp_plain_measure(uint64_t *free_bytes)
{
    size_t total = 0;
    sp_assert_may_call_driver();
    return sp_driver_status(sp_cuda.memory_info(free_bytes, &total), "cuMemGetInfo");
}

/* compute-sanitizer takes no heap for a leak. */
static void excuse_scrap(CUdeviceptr address)
{
    if (sp_scrutiny())
        sp_heaps_add(address, 1);
}

CUresult sp_plain_take_scrap(CUdeviceptr *address)
{
    CUresult result = acquire(address, 1);
    if (!result)
        excuse_scrap(*address);
    return result;
}

CUresult sp_plain_return_scrap(CUdeviceptr address)
{
    return release(address);
}

streampool_status_t sp_plain_take_witness(sp_plain_t *plain)
{
    streampool_status_t status = allocate(1, plain);
    if (!status)
        excuse_scrap(plain->start);
    return status;
}

streampool_status_t sp_plain_export(const sp_plain_t *plain, CUipcMemHandle *handle)
{
    return sp_driver_status(sp_cuda.ipc_export(handle, plain->start), "cuIpcGetMemHandle");
}

streampool_status_t sp_plain_import(CUipcMemHandle handle, unsigned flags, sp_plain_t *plain)
{
    CUdeviceptr start = 0;
    unsigned long long buffer_id = 0;
    CUresult result = sp_cuda.ipc_open(&start, handle, flags);
    if (!result && (result = sp_buffer_id(start, &buffer_id)))
        sp_cuda.ipc_close(start);
    if (!result)
        *plain = (sp_plain_t){.start = start, .buffer_id = buffer_id};
    return sp_driver_status(result, "cuIpcOpenMemHandle");
}

streampool_status_t sp_plain_close(const sp_plain_t *plain)
{
    return sp_driver_status(sp_cuda.ipc_close(plain->start), "cuIpcCloseMemHandle");
}
