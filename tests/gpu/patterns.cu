// Many threads allocate and free near the limit, never waiting, while slow kernels write a pattern
// into every word of every block and verify it just before the free. Blocks that overlap, or that
// are reused too early, give wrong words, and a kernel faults on a chunk that is unmapped too
// early. Prints their number, and fails unless it is 0.
#include "kernels.cu" // NOLINT(bugprone-suspicious-include): the soak loads them as PTX

#include <streampool/streampool.h>

#include <array>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <mutex>
#include <random>
#include <thread>
#include <vector>

namespace
{

constexpr int threads = 16;
constexpr int generations = 3;
constexpr int steps = 1500;

void check(int status)
{
    if (status == 0)
        return;
    std::fprintf(stderr, "a call failed with %d: %s\n", status, streampool_last_error());
    std::_Exit(2);
}

struct Block {
    uint32_t *words = nullptr;
    size_t count = 0;
    uint32_t key = 0;
    cudaEvent_t written = nullptr;
};

std::mutex mailbox_lock;
std::array<Block, 16> mailbox;

class Worker
{
  public:
    explicit Worker(unsigned seed) : random(seed)
    {
        check(cudaStreamCreateWithFlags(&side, cudaStreamNonBlocking));
        if (seed % 4 >= 2)
            check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
        if (seed % 4 == 3)
            check(streampool_bind(&binding, stream));
    }
    Worker(const Worker &) = delete;
    Worker &operator=(const Worker &) = delete;

    ~Worker()
    {
        if (binding != nullptr)
            check(streampool_unbind(binding));
        if (stream != cudaStreamPerThread)
            check(cudaStreamDestroy(stream));
        check(cudaStreamDestroy(side));
    }

    void run()
    {
        std::array<Block, 6> blocks;
        for (int step = 0; step < steps; step++) {
            Block &block = blocks[random() % blocks.size()];
            dispose(block);
            block = create();
        }
        for (const Block &block : blocks)
            dispose(block);
    }

    void verify_and_free(const Block &block)
    {
        if (block.words == nullptr)
            return;
        cudaStream_t reader = random() % 8 == 0 ? side : stream;
        check(cudaStreamWaitEvent(stream, block.written));
        if (reader == side) {
            check(streampool_record_use(block.words, side));
            check(cudaStreamWaitEvent(side, block.written));
        }
        check(cudaEventDestroy(block.written));
        verify_pattern<<<8, 256, 0, reader>>>(block.words, block.count, block.key, delay());
        check(binding != nullptr ? streampool_free_bound(block.words, binding)
                                 : streampool_free_async(block.words, stream));
    }

  private:
    // Up to a few milliseconds, now and then.
    long long delay()
    {
        return static_cast<long long>(random() % (random() % 16 == 0 ? 5000000 : 200000));
    }

    streampool_status_t allocate(void **memory, size_t words)
    {
        const size_t size = words * sizeof(uint32_t);
        return binding != nullptr ? streampool_malloc_bound(memory, size, binding)
                                  : streampool_malloc_async(memory, size, stream);
    }

    Block create()
    {
        Block block;
        block.count = 1 + random() % (size_t{64} << random() % 18);
        block.key = static_cast<uint32_t>(random());
        void *memory = nullptr;
        streampool_status_t status = STREAMPOOL_SUCCESS;
        while ((status = allocate(&memory, block.count)) == STREAMPOOL_ERROR_OUT_OF_MEMORY)
            block.count = (block.count + 1) / 2; // the live blocks may fill the limit
        check(status);
        block.words = static_cast<uint32_t *>(memory);
        write_pattern<<<8, 256, 0, stream>>>(block.words, block.count, block.key, delay());
        check(cudaEventCreateWithFlags(&block.written, cudaEventDisableTiming));
        check(cudaEventRecord(block.written, stream));
        return block;
    }

    // A third of the blocks are swapped for one that another thread left.
    void dispose(Block block)
    {
        if (random() % 3 == 0) {
            const std::lock_guard<std::mutex> guard(mailbox_lock);
            std::swap(block, mailbox[random() % mailbox.size()]);
        }
        verify_and_free(block);
    }

    std::mt19937_64 random;
    cudaStream_t stream = cudaStreamPerThread;
    cudaStream_t side = nullptr;
    streampool_binding_t *binding = nullptr;
};

} // namespace

int main()
{
    check(streampool_set_option("max_size", "352MiB"));
    for (unsigned generation = 0; generation < generations; generation++) {
        std::vector<std::thread> team(threads);
        unsigned seed = generation * threads;
        for (std::thread &thread : team)
            thread = std::thread([own = seed++] { Worker(own).run(); });
        for (std::thread &thread : team)
            thread.join();
    }
    for (const Block &block : mailbox)
        Worker(0).verify_and_free(block);

    unsigned long long wrong = 0;
    unsigned long long verified = 0;
    streampool_stats_t stats;
    check(cudaDeviceSynchronize());
    check(cudaMemcpyFromSymbol(&wrong, wrong_words, sizeof wrong));
    check(cudaMemcpyFromSymbol(&verified, verified_blocks, sizeof verified));
    check(streampool_get_stats(&stats, sizeof stats));
    std::printf("%llu wrong words in %llu blocks; %zu fences, %zu waits, %zu sweeps, %zu refused; "
                "memory went back %zu times\n",
                wrong, verified, stats.fences_recorded, stats.fence_waits, stats.context_syncs,
                stats.failed_allocations, stats.slabs_returned);
    return wrong == 0 && verified == stats.allocations && stats.live_bytes == 0 ? 0 : 1;
}
