// Thrust with its vectors and its temporary storage from the pool, so that a warm loop never calls
// cudaMalloc or cudaFree.
//
//   nvcc thrust.cu $(pkg-config --cflags --libs streampool) -o thrust && ./thrust
#include <cstdio>
#include <streampool/thrust.hpp>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>

int main()
try {
    cudaStream_t stream = nullptr;
    cudaStreamCreate(&stream);
    int wrong = 0;
    for (long count = 1000; count <= 100000; count += 1000) {
        thrust::device_vector<long, streampool::device_allocator<long>> values(count, 1);
        thrust::inclusive_scan(streampool::par_nosync.on(stream), values.begin(), values.end(),
                               values.begin());
        const long sum = thrust::reduce(streampool::par.on(stream), values.begin(), values.end());
        wrong += sum != count * (count + 1) / 2;
    }
    cudaStreamDestroy(stream);

    streampool_stats_t stats{};
    streampool_get_stats(&stats, sizeof stats);
    std::printf("%d wrong sums, from %lu blocks of the pool\n", wrong, stats.allocations);
    return wrong != 0;
} catch (const std::exception &error) {
    std::fprintf(stderr, "%s\n", error.what());
    return 1;
}
