// A function that takes any resource of cuda::mr, and a caller that gives it the pool.
//
//   nvcc resource.cu $(pkg-config --cflags --libs streampool) -o resource && ./resource
#include <cstdio>
#include <streampool/resource.hpp>

// CUDA 13.1 renamed the references and their calls.
#if CCCL_VERSION < 3001000
using any_resource = cuda::mr::async_resource_ref<cuda::mr::device_accessible>;
#define ALLOCATE(stream, ...) allocate_async(__VA_ARGS__, stream)
#define DEALLOCATE(stream, ...) deallocate_async(__VA_ARGS__, stream)
#else
using any_resource = cuda::mr::resource_ref<cuda::mr::device_accessible>;
#define ALLOCATE allocate
#define DEALLOCATE deallocate
#endif

__global__ void square(int *values)
{
    values[blockIdx.x] = static_cast<int>(blockIdx.x * blockIdx.x);
}

// Knows nothing of streampool.
static int last_square(any_resource resource, cudaStream_t stream, int count)
{
    const size_t bytes = count * sizeof(int);
    auto *values = static_cast<int *>(resource.ALLOCATE(stream, bytes, alignof(int)));
    int last = -1;
    square<<<count, 1, 0, stream>>>(values);
    cudaMemcpyAsync(&last, values + count - 1, sizeof last, cudaMemcpyDeviceToHost, stream);
    resource.DEALLOCATE(stream, values, bytes, alignof(int));
    cudaStreamSynchronize(stream);
    return last;
}

int main()
try {
    streampool::device_resource pool;
    cudaStream_t stream = nullptr;
    cudaStreamCreate(&stream);
    int wrong = 0;
    for (int count = 1; count <= 1000; count++)
        wrong += last_square(pool, stream, count) != (count - 1) * (count - 1);
    cudaStreamDestroy(stream);

    streampool_stats_t stats{};
    streampool_get_stats(&stats, sizeof stats);
    std::printf("%d wrong squares, from %lu blocks of the pool\n", wrong, stats.allocations);
    return wrong != 0;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
