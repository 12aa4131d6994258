/*
 * Allocates from streampool on this thread's default stream, with CUDA's driver API for the work.
 *
 *   cc linked.c $(pkg-config --cflags --libs streampool) -I/usr/local/cuda/include -lcuda
 */
#include <cuda.h>
#include <stdio.h>
#include <streampool/streampool.h>

enum {
    SIZE = 4096
};

int main(void)
{
    for (unsigned char round = 1; round <= 100; round++) {
        void *block = NULL;
        if (streampool_malloc(&block, SIZE)) { /* the first call starts CUDA */
            fprintf(stderr, "%s\n", streampool_last_error());
            return 1;
        }
        unsigned char copy[SIZE] = {0};
        cuMemsetD8Async((CUdeviceptr)block, round, SIZE, CU_STREAM_PER_THREAD);
        cuMemcpyDtoHAsync(copy, (CUdeviceptr)block, SIZE, CU_STREAM_PER_THREAD);
        streampool_free(block); /* no need to wait: the free is in stream order */

        cuStreamSynchronize(CU_STREAM_PER_THREAD);
        for (size_t i = 0; i < SIZE; i++)
            if (copy[i] != round)
                return 1;
    }
    streampool_stats_t stats;
    if (streampool_get_stats(&stats, sizeof stats))
        return 1;
    printf("every byte is right: %llu allocations took %llu slab from the driver\n",
           (unsigned long long)stats.allocations, (unsigned long long)stats.slabs_taken);
    return 0;
}
