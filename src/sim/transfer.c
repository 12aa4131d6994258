/* Fills and copies: the work that stands in for kernels. */
#include "sim/internal.h"

typedef enum direction {
    TO_DEVICE = 1,
    FROM_DEVICE = 2
} direction_t;

/* As with pageable memory in the driver, a copy to or from the host has finished on return. */
static CUresult transfer(CUstream handle, work_t work, unsigned directions)
{
    stream_t *stream = NULL;
    SIM_TRY(stream_find(handle, &stream));
    if (!work.size)
        return CUDA_SUCCESS;
    SIM_TRY(queue_advance(stream));
    CUresult result = CUDA_SUCCESS;
    if (directions & FROM_DEVICE)
        result = checker_access(stream, (uintptr_t)work.source, work.size, false);
    if (!result && (directions & TO_DEVICE))
        result = checker_access(stream, (uintptr_t)work.destination, work.size, true);
    SIM_TRY(queue_submit(stream, result ? (work_t){0} : work));
    bool on_host = work.source && directions != (TO_DEVICE | FROM_DEVICE);
    return !result && on_host ? queue_wait(&stream->clock) : result;
}

CUresult cuMemsetD8Async(CUdeviceptr to, unsigned char byte, size_t size, CUstream stream)
{
    SIM_ENTER();
    return transfer(stream, (work_t){sp_as_pointer(to), NULL, size, byte}, TO_DEVICE);
}

CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    SIM_ENTER();
    return transfer(stream, (work_t){sp_as_pointer(to), sp_as_pointer(from), size, 0},
                    TO_DEVICE | FROM_DEVICE);
}

CUresult cuMemcpyHtoDAsync_v2(CUdeviceptr to, const void *from, size_t size, CUstream stream)
{
    SIM_ENTER();
    return transfer(stream, (work_t){sp_as_pointer(to), from, size, 0}, TO_DEVICE);
}

CUresult cuMemcpyDtoHAsync_v2(void *to, CUdeviceptr from, size_t size, CUstream stream)
{
    SIM_ENTER();
    return transfer(stream, (work_t){to, sp_as_pointer(from), size, 0}, FROM_DEVICE);
}

CUresult cuMemsetD8_v2(CUdeviceptr to, unsigned char byte, size_t size)
{
    return cuMemsetD8Async(to, byte, size, CU_STREAM_LEGACY);
}

CUresult cuMemcpyHtoD_v2(CUdeviceptr to, const void *from, size_t size)
{
    return cuMemcpyHtoDAsync_v2(to, from, size, CU_STREAM_LEGACY);
}

CUresult cuMemcpyDtoH_v2(void *to, CUdeviceptr from, size_t size)
{
    return cuMemcpyDtoHAsync_v2(to, from, size, CU_STREAM_LEGACY);
}

void sim_touch(CUdeviceptr address, size_t size, CUstream handle)
{
    SIM_LOCK();
    stream_t *stream = NULL;
    if (!stream_find(handle, &stream) && !queue_mark(stream))
        checker_access(stream, address, size, true);
}
