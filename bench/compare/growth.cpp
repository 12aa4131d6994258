// How long an empty pool takes to grow by 2 GiB, for streampool and for cudaMallocAsync.
#include "peers.hpp"

#include <streampool/streampool.h>

#include <algorithm>
#include <array>
#include <chrono>

namespace
{

constexpr size_t total = size_t{2048} * MiB;

void check_pool(streampool_status_t status)
{
    if (status != STREAMPOOL_SUCCESS)
        throw std::runtime_error(streampool_last_error());
}

struct Ours {
    static void allocate(void **block, size_t size)
    {
        check_pool(streampool_malloc(block, size));
    }
    static void release(void *block)
    {
        check_pool(streampool_free(block));
    }
    static void empty()
    {
        check_pool(streampool_trim(0));
    }
};

struct Async {
    static void allocate(void **block, size_t size)
    {
        check(cudaMallocAsync(block, size, cudaStreamPerThread));
    }
    static void release(void *block)
    {
        check(cudaFreeAsync(block, cudaStreamPerThread));
    }
    static void empty()
    {
        cudaMemPool_t pool{};
        check(cudaDeviceGetDefaultMemPool(&pool, 0));
        check(cudaMemPoolTrimTo(pool, 0));
    }
};

template <class Allocator> double milliseconds_to_grow(size_t size)
{
    std::vector<void *> blocks(total / size);
    const auto start = std::chrono::steady_clock::now();
    for (void *&block : blocks)
        Allocator::allocate(&block, size);
    check(cudaStreamSynchronize(cudaStreamPerThread));
    const auto end = std::chrono::steady_clock::now();
    std::for_each(blocks.begin(), blocks.end(), Allocator::release);
    check(cudaDeviceSynchronize());
    Allocator::empty();
    return std::chrono::duration<double, std::milli>(end - start).count();
}

void compare(const std::vector<std::string> & /*arguments*/)
{
    std::puts("| block, KiB | streampool | cudaMallocAsync | ratio |\n|--:|--:|--:|--:|");
    for (const size_t size : {MiB / 4, 2 * MiB, 16 * MiB, 128 * MiB, 2048 * MiB}) {
        std::array<double, 7> ours{};
        std::array<double, 7> theirs{};
        for (size_t run = 0; run < ours.size(); run++) {
            ours[run] = milliseconds_to_grow<Ours>(size);
            theirs[run] = milliseconds_to_grow<Async>(size);
        }
        std::sort(ours.begin(), ours.end());
        std::sort(theirs.begin(), theirs.end());
        const size_t median = ours.size() / 2;
        std::printf("| %zu | %.1f | %.1f | %.1f |\n", size / 1024, ours[median], theirs[median],
                    ours[median] / theirs[median]);
    }
}

} // namespace

int main(int argc, char **argv)
{
    return run_comparison(argc, argv, "Milliseconds to grow by 2 GiB", compare);
}
