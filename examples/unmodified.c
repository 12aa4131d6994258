/*
 * A driver-API program that knows nothing of streampool. It runs on the simulated driver too.
 *
 *   streampool run --stats -- ./unmodified
 */
#include <cuda.h>
#include <stdio.h>
#include <stdlib.h>

static void check(CUresult result)
{
    const char *name = "an unknown error";
    if (result == CUDA_SUCCESS)
        return;
    cuGetErrorName(result, &name);
    fprintf(stderr, "CUDA failed with %s\n", name);
    exit(1);
}

int main(void)
{
    CUcontext context = NULL;
    check(cuInit(0));
    check(cuDevicePrimaryCtxRetain(&context, 0));
    check(cuCtxSetCurrent(context));

    unsigned long sum = 0;
    for (size_t i = 0; i < 1000; i++) {
        size_t size = (size_t)1024 << i % 13;
        CUdeviceptr block = 0;
        unsigned char last = 0;
        check(cuMemAlloc(&block, size));
        check(cuMemsetD8(block, (unsigned char)i, size));
        check(cuMemcpyDtoH(&last, block + size - 1, 1));
        check(cuMemFree(block));
        sum += last;
    }
    printf("1000 buffers, checksum %lu\n", sum);
    return 0;
}
