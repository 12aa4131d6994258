/* A driver whose fences do nothing, for STREAMPOOL_DRIVER. All else comes from the one it links. */
#pragma GCC visibility push(default)
#include <cuda.h>
#pragma GCC visibility pop

CUresult cuEventRecord(CUevent event, CUstream stream)
{
    (void)event, (void)stream;
    return CUDA_SUCCESS;
}
