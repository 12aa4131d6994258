// A program that knows nothing of streampool. Prints the microseconds for a warm cudaMallocHost and
// cudaFreeHost of 1 MiB, and then the GB/s of 64 MiB copies from such memory and from malloc's.
#include <algorithm>
#include <array>
#include <chrono>
#include <cstdio>
#include <cstring>
#include <vector>

namespace
{

constexpr size_t MiB = size_t{1} << 20U;

// The median over 5 spells of 100 ms, after one to warm up.
template <class Action> double seconds_for(Action action)
{
    using clock = std::chrono::steady_clock;
    std::array<double, 6> times{};
    for (double &time : times) {
        const auto start = clock::now();
        int count = 0;
        for (; clock::now() - start < std::chrono::milliseconds(100); count++)
            action();
        time = std::chrono::duration<double>(clock::now() - start).count() / count;
    }
    std::sort(times.begin() + 1, times.end());
    return times[3];
}

} // namespace

int main()
{
    constexpr size_t size = 64 * MiB;
    void *device = nullptr;
    void *pinned = nullptr;
    cudaMalloc(&device, size);
    const double pair = seconds_for([&] {
        cudaMallocHost(&pinned, MiB);
        cudaFreeHost(pinned);
    });

    const std::vector<char> pageable(size, 1);
    if (cudaMallocHost(&pinned, size) == cudaSuccess)
        std::memcpy(pinned, pageable.data(), size);
    auto speed = [&](const void *source) {
        return 1e-9 * size /
               seconds_for([&] { cudaMemcpy(device, source, size, cudaMemcpyHostToDevice); });
    };
    std::printf("%.2f | %.1f | %.1f\n", 1e6 * pair, speed(pinned), speed(pageable.data()));
    return cudaGetLastError() == cudaSuccess ? 0 : 1;
}
