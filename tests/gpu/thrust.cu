// Threads run Thrust's algorithms on streams of their own, with our policies and with Thrust's.
#include <atomic>
#include <cstdio>
#include <streampool/thrust.hpp>
#include <thread>
#include <thrust/device_vector.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>
#include <vector>

constexpr int THREADS = 8;
constexpr int ROUNDS = 40;

struct scatter {
    __device__ unsigned operator()(unsigned index) const
    {
        return index * 2654435761U;
    }
};

// The sum of a scan depends on the order, so a key that the sort misplaced changes the result.
template <class Vector, class Policy> static unsigned digest(const Policy &policy, int count)
{
    Vector keys(count / 2);
    keys.resize(count);
    thrust::tabulate(policy, keys.begin(), keys.end(), scatter{});
    thrust::sort(policy, keys.begin(), keys.end());
    thrust::inclusive_scan(policy, keys.begin(), keys.end(), keys.begin());
    return thrust::reduce(policy, keys.begin(), keys.end());
}

static int count_differences(int thread)
{
    using pooled = thrust::device_vector<unsigned, streampool::device_allocator<unsigned>>;
    cudaStream_t stream = nullptr;
    cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking);
    int differences = 0;
    for (int round = 0; round < ROUNDS; round++) {
        const int count = 1000 + (round * THREADS + thread) * 7919 % 1000000;
        const unsigned expected =
            digest<thrust::device_vector<unsigned>>(thrust::cuda::par.on(stream), count);
        differences += digest<pooled>(streampool::par.on(stream), count) != expected;
        differences += digest<pooled>(streampool::par_nosync.on(stream), count) != expected;
        differences += digest<pooled>(streampool::par, count) != expected;
    }
    cudaStreamDestroy(stream);
    return differences;
}

int main()
{
    std::atomic<int> differences{0};
    std::vector<std::thread> threads;
    for (int thread = 0; thread < THREADS; thread++)
        threads.emplace_back([&, thread] { differences += count_differences(thread); });
    for (std::thread &thread : threads)
        thread.join();

    streampool_stats_t stats{};
    streampool_get_stats(&stats, sizeof stats);
    std::printf("%d differences, %lu blocks for each digest, %lu bytes left\n", differences.load(),
                stats.allocations / (3 * THREADS * ROUNDS), stats.live_bytes);
}
