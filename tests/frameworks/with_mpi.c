/* Two ranks exchange parts of device buffers of several sizes, and check every byte. */
#include <cuda.h>
#include <mpi.h>
#include <stdio.h>
#include <stdlib.h>

#define OFFSET 4096

static size_t count_wrong(int rank, size_t size)
{
    CUdeviceptr out = 0;
    CUdeviceptr in = 0;
    unsigned char *copy = malloc(OFFSET + size);
    size_t wrong = !copy || cuMemAlloc(&out, OFFSET + size) || cuMemAlloc(&in, OFFSET + size) ||
                   cuMemsetD8(out, 9, OFFSET) || cuMemsetD8(out + OFFSET, 1 + rank, size) ||
                   cuMemsetD8(in, 0, OFFSET + size) || cuCtxSynchronize();
    // NOLINTBEGIN(performance-no-int-to-ptr): device addresses
    wrong =
        wrong ||
        MPI_Sendrecv((char *)out + OFFSET, (int)size, MPI_BYTE, 1 - rank, 0, (char *)in + OFFSET,
                     (int)size, MPI_BYTE, 1 - rank, 0, MPI_COMM_WORLD, MPI_STATUS_IGNORE) ||
        cuMemcpyDtoH(copy, in, OFFSET + size) || cuMemFree(out) || cuMemFree(in);
    // NOLINTEND(performance-no-int-to-ptr)
    for (size_t i = 0; !wrong && i < OFFSET + size; i++)
        wrong = copy[i] != (i < OFFSET ? 0 : 2 - rank);
    free(copy);
    return wrong;
}

int main(void)
{
    CUcontext context = NULL;
    int rank = 0;
    if (cuInit(0) || cuDevicePrimaryCtxRetain(&context, 0) || cuCtxSetCurrent(context) ||
        MPI_Init(NULL, NULL) || MPI_Comm_rank(MPI_COMM_WORLD, &rank))
        return 1;
    size_t wrong = 0;
    for (int round = 0; round < 3; round++)
        for (size_t size = 16; size <= 64 << 20; size *= 4)
            wrong += count_wrong(rank, size);
    printf("%zu wrong\n", wrong);
    return MPI_Finalize() || wrong;
}
