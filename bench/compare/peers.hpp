// The allocators that streampool is compared with.
#ifndef BENCH_COMPARE_PEERS_HPP
#define BENCH_COMPARE_PEERS_HPP

#include <cuda/stream>
#include <cuda_runtime_api.h>
#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>
#include <rmm/version_config.hpp>

#include <cmath>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

constexpr uint32_t MiB = 1U << 20U;

inline void check(cudaError_t error)
{
    if (error != cudaSuccess)
        throw std::runtime_error(cudaGetErrorString(error));
}

// cudaMallocAsync in the shape of an RMM resource, on a pool that never shrinks.
class AsyncResource
{
  public:
    explicit AsyncResource(size_t bytes)
    {
        uint64_t never = UINT64_MAX;
        check(cudaDeviceGetDefaultMemPool(&pool, 0));
        check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &never));
        if (bytes != 0)
            deallocate(cudaStreamPerThread, allocate(cudaStreamPerThread, bytes, 0), bytes, 0);
        check(cudaDeviceSynchronize());
    }
    AsyncResource(const AsyncResource &) = delete;
    AsyncResource &operator=(const AsyncResource &) = delete;
    ~AsyncResource()
    {
        cudaDeviceSynchronize();
        cudaMemPoolTrimTo(pool, 0);
    }
    static void *allocate(cuda::stream_ref stream, size_t size, size_t /*alignment*/)
    {
        void *block = nullptr;
        check(cudaMallocAsync(&block, size, stream.get()));
        return block;
    }
    static void deallocate(cuda::stream_ref stream, void *block, size_t /*size*/, size_t /*align*/)
    {
        check(cudaFreeAsync(block, stream.get()));
    }

  private:
    cudaMemPool_t pool{};
};

inline thread_local std::string last_error;

template <class Action> bool succeeds(Action action)
{
    try {
        action();
        return true;
    } catch (const std::exception &error) {
        last_error = error.what();
        return false;
    }
}

// A resource behind plain functions, for as long as this lives.
template <class Resource> class Peer
{
  public:
    template <class... Arguments> explicit Peer(Arguments... arguments) : resource(arguments...)
    {
        current = &resource;
    }
    static void *allocate(size_t size, cudaStream_t stream)
    {
        void *block = nullptr;
        succeeds([&] { block = current->allocate(cuda::stream_ref(stream), size, alignment); });
        return block;
    }
    static bool release(void *block, size_t size, cudaStream_t stream)
    {
        return succeeds(
            [&] { current->deallocate(cuda::stream_ref(stream), block, size, alignment); });
    }
    static const char *error()
    {
        return last_error.c_str();
    }

  private:
    static constexpr size_t alignment = 256;
    static inline Resource *current;
    Resource resource;
};

// A time for each peer, which is NaN if it could not finish.
struct PeerTimes {
    double pool, arena, async;

    [[nodiscard]] double fastest() const
    {
        return std::fmin(pool, std::fmin(arena, async));
    }
};

// Calls `measure` with each peer in turn. They start with most of the device, so none has to grow.
template <class Measure> PeerTimes measure_peers(Measure measure)
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    check(cudaMemGetInfo(&free_bytes, &total_bytes));
    const size_t bytes = free_bytes / 10 * 9 / MiB * MiB;
    const rmm::mr::cuda_memory_resource upstream;
    PeerTimes times{};
    times.pool = measure(Peer<rmm::mr::pool_memory_resource>(upstream, bytes));
    times.arena = measure(Peer<rmm::mr::arena_memory_resource>(upstream, bytes));
    times.async = measure(Peer<AsyncResource>(bytes));
    return times;
}

// The same with the peers that can start empty, which RMM's arena cannot.
template <class Measure> void measure_empty_peers(Measure measure)
{
    const rmm::mr::cuda_memory_resource upstream;
    measure(Peer<rmm::mr::pool_memory_resource>(upstream, size_t{0}));
    measure(Peer<AsyncResource>(size_t{0}));
}

// The main function of a comparison: `compare` gets the arguments, and prints a Markdown table.
template <class Compare>
int run_comparison(int argc, char **argv, const char *unit, Compare compare)
{
    const bool finished = succeeds([&] {
        cudaDeviceProp device{};
        check(cudaGetDeviceProperties(&device, 0));
        std::printf("%s, RMM %d.%02d. %s.\n\n", device.name, RMM_VERSION_MAJOR, RMM_VERSION_MINOR,
                    unit);
        compare(std::vector<std::string>(argv + 1, argv + argc));
    });
    if (!finished)
        std::fprintf(stderr, "compare: %s\n", last_error.c_str());
    return finished ? 0 : 1;
}

#endif
