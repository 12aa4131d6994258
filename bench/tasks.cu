// A threaded program that knows nothing of streampool. Each of 8 threads loops: cudaMalloc of 4 KiB
// to 16 MiB, a kernel of 10 to 90 microseconds on its own default stream, cudaFree. With "async" it
// is the same program rewritten for cudaMallocAsync. Prints the median microseconds for a task.
#include <algorithm>
#include <array>
#include <chrono>
#include <cmath>
#include <cstdint>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <random>
#include <thread>

namespace
{

constexpr int tasks = 1000; // for each thread, in each repeat

__global__ void work(char *buffer, size_t size, long long cycles)
{
    const long long start = clock64();
    buffer[size - 1 - threadIdx.x] = 1;
    while (clock64() - start < cycles) {
    }
}

void check(cudaError_t error)
{
    if (error == cudaSuccess)
        return;
    std::fprintf(stderr, "tasks: %s\n", cudaGetErrorString(error));
    std::_Exit(1);
}

void run_tasks(unsigned seed, bool async, double cycles_per_microsecond)
{
    std::mt19937 random(seed);
    std::uniform_real_distribution<double> uniform;
    for (int task = 0; task < tasks; task++) {
        const auto size = static_cast<size_t>(4096 * std::pow(4096, uniform(random)));
        const auto cycles =
            static_cast<long long>((10 + 80 * uniform(random)) * cycles_per_microsecond);
        char *buffer = nullptr;
        check(async ? cudaMallocAsync(&buffer, size, cudaStreamPerThread)
                    : cudaMalloc(&buffer, size));
        work<<<1, 32, 0, cudaStreamPerThread>>>(buffer, size, cycles);
        check(async ? cudaFreeAsync(buffer, cudaStreamPerThread) : cudaFree(buffer));
    }
    check(cudaStreamSynchronize(cudaStreamPerThread));
}

double microseconds_per_task(bool async, double cycles_per_microsecond)
{
    const auto start = std::chrono::steady_clock::now();
    std::array<std::thread, 8> threads;
    unsigned seed = 0;
    for (std::thread &thread : threads)
        thread = std::thread(run_tasks, seed++, async, cycles_per_microsecond);
    for (std::thread &thread : threads)
        thread.join();
    const std::chrono::duration<double, std::micro> time = std::chrono::steady_clock::now() - start;
    return time.count() / tasks;
}

} // namespace

int main(int argc, char **argv)
{
    const bool async = argc > 1 && std::strcmp(argv[1], "async") == 0;
    int kilohertz = 0;
    check(cudaDeviceGetAttribute(&kilohertz, cudaDevAttrClockRate, 0));
    if (async) {
        cudaMemPool_t pool = nullptr;
        uint64_t never = UINT64_MAX;
        check(cudaDeviceGetDefaultMemPool(&pool, 0));
        check(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrReleaseThreshold, &never));
    }
    microseconds_per_task(async, kilohertz / 1e3); // warm-up
    std::array<double, 5> times{};
    for (double &time : times)
        time = microseconds_per_task(async, kilohertz / 1e3);
    std::sort(times.begin(), times.end());
    std::printf("%.1f\n", times[times.size() / 2]);
}
