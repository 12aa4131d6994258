// Churn on streampool, RMM's pool, RMM's arena and cudaMallocAsync, in one process and through one
// harness. Prints a Markdown table. Arguments name the groups of cases to run; the default is all.
#include "cli/churn.h"

#include <cuda/stream>
#include <cuda_runtime_api.h>
#include <rmm/mr/arena_memory_resource.hpp>
#include <rmm/mr/cuda_memory_resource.hpp>
#include <rmm/mr/pool_memory_resource.hpp>
#include <rmm/version_config.hpp>

#include <algorithm>
#include <atomic>
#include <cmath>
#include <cstdio>
#include <stdexcept>
#include <string>
#include <vector>

namespace
{

constexpr uint32_t MiB = 1U << 20U;
constexpr size_t alignment = 256;

struct Case {
    std::string group;
    churn_config_t config;
    std::vector<churn_stream_t> streams; // streampool runs on each; the peers on the first
};

std::vector<Case> all_cases()
{
    std::vector<Case> cases;
    auto add = [&](const char *group, unsigned threads, unsigned live, uint32_t smallest,
                   uint32_t largest, double remote, std::vector<churn_stream_t> streams) {
        cases.push_back(
            {group, {threads, live, smallest, largest, remote, 0.1, 5}, std::move(streams)});
    };
    for (unsigned live : {100U, 4000U})
        for (unsigned threads : {1U, 4U, 16U})
            add("small", threads, live, 256, MiB, 0, {CHURN_PER_THREAD});
    for (unsigned live : {8U, 100U})
        for (unsigned threads : {1U, 16U})
            add("large", threads, live, MiB, 64 * MiB, 0, {CHURN_PER_THREAD});
    for (unsigned live : {100U, 4000U})
        for (unsigned threads : {2U, 16U})
            add("remote", threads, live, 256, MiB, 1.0 / 3, {CHURN_PER_THREAD});
    for (unsigned live : {100U, 4000U})
        for (unsigned threads : {1U, 16U})
            add("explicit", threads, live, 256, MiB, 0, {CHURN_RAW, CHURN_BOUND});
    return cases;
}

void check(cudaError_t error)
{
    if (error != cudaSuccess)
        throw std::runtime_error(cudaGetErrorString(error));
}

// cudaMallocAsync in the shape of an RMM resource, on a pool that is full and never shrinks.
class AsyncResource
{
  public:
    explicit AsyncResource(size_t bytes)
    {
        uint64_t never = UINT64_MAX;
        check(cudaDeviceGetDefaultMemPool(&pool, 0));
        check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &never));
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

thread_local std::string last_error;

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

// Adapts a resource to the harness. Streams outlive the run, since RMM keeps their handles.
template <class Resource> struct Peer {
    static inline Resource *resource;
    static inline std::vector<cudaStream_t> streams;
    static inline std::atomic<size_t> attached;

    static bool attach(void * /*shared*/, void **lane)
    {
        *lane = streams.empty() ? cudaStreamPerThread : streams[attached++];
        return succeeds([] { check(cudaSetDevice(0)); });
    }
    static void *allocate(void *lane, size_t size)
    {
        void *block = nullptr;
        succeeds([&] {
            block = resource->allocate(cuda::stream_ref(cudaStream_t(lane)), size, alignment);
        });
        return block;
    }
    static bool release(void *lane, void *block, size_t size)
    {
        return succeeds([&] {
            resource->deallocate(cuda::stream_ref(cudaStream_t(lane)), block, size, alignment);
        });
    }

    // Nanoseconds for a pair, or NaN after saying why the peer could not finish.
    template <class... Arguments>
    static double measure(const char *name, const Case &test, Arguments... arguments)
    {
        streams.resize(test.streams[0] == CHURN_PER_THREAD ? 0 : test.config.threads);
        for (cudaStream_t &stream : streams)
            check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        attached = 0;
        churn_result_t result;
        bool finished = false;
        {
            Resource instance(arguments...);
            resource = &instance;
            const churn_allocator_t allocator = {
                attach, [](void *) {}, allocate, release, [] { return last_error.c_str(); },
                nullptr};
            finished = churn_run(&test.config, &allocator, &result);
            resource = nullptr;
        }
        for (cudaStream_t stream : streams)
            check(cudaStreamDestroy(stream));
        if (!finished)
            std::fprintf(stderr, "%s failed: %s\n", name, result.error);
        return finished ? result.median_ns : NAN;
    }
};

// The peers start with most of the device, so that none of them has to grow.
size_t peer_pool_size()
{
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    check(cudaMemGetInfo(&free_bytes, &total_bytes));
    return free_bytes / 10 * 9 / MiB * MiB;
}

void run(const Case &test)
{
    using rmm::mr::arena_memory_resource;
    using rmm::mr::pool_memory_resource;
    const rmm::mr::cuda_memory_resource upstream;
    const size_t bytes = peer_pool_size();
    const double pool = Peer<pool_memory_resource>::measure("RMM pool", test, upstream, bytes);
    const double arena = Peer<arena_memory_resource>::measure("RMM arena", test, upstream, bytes);
    const double async = Peer<AsyncResource>::measure("cudaMallocAsync", test, bytes);
    const double fastest = std::fmin(pool, std::fmin(arena, async));

    for (churn_stream_t stream : test.streams) {
        churn_result_t ours;
        uint64_t reserved = 0;
        if (!churn_run_streampool(&test.config, stream, &ours, &reserved))
            throw std::runtime_error(ours.error);
        const char *label = stream == CHURN_RAW     ? "raw"
                            : stream == CHURN_BOUND ? "bound"
                                                    : test.group.c_str();
        std::printf("| %s | %u | %u | %.0f | %.0f | %.0f | %.0f | %.1f | %.0f | %.0f |\n", label,
                    test.config.live, test.config.threads, ours.median_ns, pool, arena, async,
                    fastest / ours.median_ns, double(ours.live_bytes) / MiB,
                    double(reserved) / MiB);
        std::fflush(stdout);
    }
}

void run_groups(const std::vector<std::string> &groups)
{
    const std::vector<Case> cases = all_cases();
    for (const std::string &group : groups)
        if (std::none_of(cases.begin(), cases.end(),
                         [&](auto &test) { return test.group == group; }))
            throw std::runtime_error("the groups are small, large, remote and explicit");
    cudaDeviceProp device{};
    check(cudaGetDeviceProperties(&device, 0));
    std::printf("%s, RMM %d.%02d. Nanoseconds for a free and an allocation.\n\n"
                "| case | blocks | threads | streampool | RMM pool | RMM arena | cudaMallocAsync "
                "| times faster | live MiB | reserved MiB |\n"
                "|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|\n",
                device.name, RMM_VERSION_MAJOR, RMM_VERSION_MINOR);
    for (const Case &test : cases)
        if (groups.empty() || std::count(groups.begin(), groups.end(), test.group))
            run(test);
}

} // namespace

int main(int argc, char **argv)
{
    if (succeeds([&] { run_groups({argv + 1, argv + argc}); }))
        return 0;
    std::fprintf(stderr, "compare: %s\n", last_error.c_str());
    return 1;
}
