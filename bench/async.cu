// Threaded programs on cudaMallocAsync that know nothing of streampool.
//
//   async churn|thrust THREADS keep|release
//
// In "churn", each thread keeps 100 blocks of 256 B to 1 MiB, and a step replaces a random one. In
// "thrust", a step sorts, scans and sums up to a million numbers with par_nosync. The pool's
// release threshold is at its maximum for "keep", and else at the default of 0. Prints the
// nanoseconds for a step, as the median of 5 spells of 100 ms after a warm-up, and a digest of the
// results.
#ifndef __clang_analyzer__ // which cannot parse Thrust: see scripts/lib/cuda_for_tidy.h
#include <thrust/execution_policy.h>
#include <thrust/reduce.h>
#include <thrust/scan.h>
#include <thrust/sort.h>
#include <thrust/tabulate.h>
#endif

#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <future>
#include <random>
#include <string>
#include <vector>

namespace
{

using Clock = std::chrono::steady_clock;
constexpr std::chrono::milliseconds spell(100);

void check(cudaError_t error)
{
    if (error == cudaSuccess)
        return;
    std::fprintf(stderr, "async: %s\n", cudaGetErrorString(error));
    std::_Exit(1);
}

// Log-uniform sizes, each with a slot, drawn beforehand.
struct Step {
    size_t slot, size;
};

std::vector<Step> draw_steps(unsigned seed, size_t count, double smallest, double largest)
{
    std::mt19937 random(seed);
    std::uniform_real_distribution<double> uniform;
    std::vector<Step> steps(count);
    for (Step &step : steps)
        step = {random() % 100,
                static_cast<size_t>(smallest * std::pow(largest / smallest, uniform(random)))};
    return steps;
}

struct Result {
    double nanoseconds;
    uint64_t digest;
};

// Calls `take` with one step after another, and reads the clock after each `batch` of them.
template <class Take> double time_steps(const std::vector<Step> &steps, size_t batch, Take take)
{
    std::array<double, 6> times{};
    size_t position = 0;
    for (double &time : times) {
        const size_t first = position;
        const auto start = Clock::now();
        while (Clock::now() - start < spell)
            for (size_t i = 0; i < batch; i++)
                take(steps[position++ % steps.size()]);
        time = std::chrono::duration<double, std::nano>(Clock::now() - start).count() /
               static_cast<double>(position - first);
    }
    std::sort(times.begin() + 1, times.end());
    return times[3];
}

Result churn(unsigned seed)
{
    std::array<void *, 100> blocks{};
    const double time = time_steps(draw_steps(seed, 1U << 17U, 256, 1U << 20U), 64, [&](Step step) {
        check(cudaFreeAsync(blocks[step.slot], cudaStreamPerThread));
        check(cudaMallocAsync(&blocks[step.slot], step.size, cudaStreamPerThread));
    });
    for (void *block : blocks)
        check(cudaFreeAsync(block, cudaStreamPerThread));
    return {time, 0};
}

struct Scramble {
    __host__ __device__ uint32_t operator()(uint32_t index) const
    {
        return index * 2654435761U;
    }
};

uint64_t sort_scan_and_sum(size_t count)
{
    const auto policy = thrust::cuda::par_nosync.on(cudaStreamPerThread);
    uint32_t *numbers = nullptr;
    check(cudaMallocAsync(&numbers, count * sizeof *numbers, cudaStreamPerThread));
    thrust::tabulate(policy, numbers, numbers + count, Scramble());
    thrust::sort(policy, numbers, numbers + count);
    thrust::inclusive_scan(policy, numbers, numbers + count, numbers);
    const uint64_t sum = thrust::reduce(policy, numbers, numbers + count, uint64_t{0});
    check(cudaFreeAsync(numbers, cudaStreamPerThread));
    return sum;
}

// Every round of the steps must give the same sums as the first.
Result run_thrust(unsigned seed)
{
    const std::vector<Step> steps = draw_steps(seed, 16, 1000, 1000000);
    std::vector<uint64_t> sums;
    uint64_t digest = 0;
    for (const Step &step : steps)
        digest += sums.emplace_back(sort_scan_and_sum(step.size));
    size_t position = 0;
    const double time = time_steps(steps, steps.size(), [&](Step step) {
        digest += sort_scan_and_sum(step.size) ^ sums[position++ % sums.size()];
    });
    return {time, digest};
}

} // namespace

int main(int argc, char **argv)
{
    const std::vector<std::string> words(argv + 1, argv + argc);
    const long threads = words.size() == 3 ? std::strtol(argv[2], nullptr, 10) : 0;
    if (threads < 1 || threads > 1024) {
        std::fputs("usage: async churn|thrust THREADS keep|release\n", stderr);
        return 2;
    }
    cudaMemPool_t pool = nullptr;
    uint64_t threshold = words[2] == "keep" ? UINT64_MAX : 0;
    check(cudaDeviceGetDefaultMemPool(&pool, 0));
    check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &threshold));

    std::vector<std::future<Result>> results(threads);
    unsigned seed = 0;
    for (auto &result : results)
        result = std::async(std::launch::async, words[0] == "thrust" ? run_thrust : churn, seed++);
    Result all{};
    for (auto &result : results) {
        const Result one = result.get();
        all = {all.nanoseconds + one.nanoseconds, all.digest + one.digest};
    }
    std::printf("%.0f %llx\n", all.nanoseconds / static_cast<double>(threads),
                static_cast<unsigned long long>(all.digest));
}
