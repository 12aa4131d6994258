/* Uses what Thrust and cuda::mr call. It launches no kernel, so it runs on the simulator too. */
#include <cstdio>
#include <cuda.h>
#include <streampool/thrust.hpp>
#include <thrust/memory.h>
#include <vector>

/* Names the kind of each arena that has live blocks. */
static void print_live(const char *when)
{
    std::vector<streampool_arena_stats_t> arenas(16);
    std::size_t count = 0;
    streampool_list_arenas(arenas.data(), sizeof arenas[0], arenas.size(), &count);
    arenas.resize(count);
    std::printf("%s:", when);
    for (const auto &arena : arenas)
        if (arena.live_bytes)
            std::printf(" %lu bytes in kind %lu", arena.live_bytes, arena.kind);
    std::puts("");
}

template <class Policy> static void borrow(const char *name, const Policy &policy)
{
    auto buffer = thrust::get_temporary_buffer<double>(policy, 128);
    print_live(name);
    thrust::return_temporary_buffer(policy, buffer.first, buffer.second);
}

template <class Allocation> static void print_refusal(Allocation allocation)
{
    try {
        allocation();
    } catch (const streampool::bad_alloc &error) {
        std::printf("%s\n", streampool_status_string(error.status()));
    }
}

int main()
try {
    streampool::device_allocator<double> allocator{streampool::device_allocator<char>{}};
    auto values = allocator.allocate(64);
    print_live("vector");
    allocator.deallocate(values, 64);

    CUstream stream = nullptr;
    cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING);
    borrow("par", streampool::par);
    borrow("stream 0", streampool::par.on(nullptr));
    borrow("moved", streampool::par_nosync.on(cudaStreamLegacy).on(stream));
    print_live("at the end");

    print_refusal([&] { allocator.allocate(std::size_t{1} << 37); });
    print_refusal([&] { allocator.allocate((std::size_t{1} << 61) + 1); }); /* wraps to 8 bytes */
    print_refusal([] { streampool::device_resource{}.allocate_sync(8, 1024); });
    print_refusal([&] { streampool::device_resource{}.allocate(stream, 8, 24); });
} catch (...) {
    return 1;
}
