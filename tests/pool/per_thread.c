/* A translation unit in which stream 0 is the per-thread stream, for api.c. */
#define CUDA_API_PER_THREAD_DEFAULT_STREAM 1
#include <streampool/streampool.h>

void *allocate_on_stream_zero_per_thread(size_t size);

void *allocate_on_stream_zero_per_thread(size_t size)
{
    void *block = NULL;
    return streampool_malloc_async(&block, size, NULL) ? NULL : block;
}
