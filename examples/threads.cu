// Threads allocate, launch and free on their own default streams, and never wait for each other.
//
//   nvcc --default-stream per-thread threads.cu $(pkg-config --cflags --libs streampool)
#include <streampool/streampool.h>

#include <cstdio>
#include <future>
#include <vector>

__global__ void fill(int *values, int value)
{
    values[threadIdx.x] = value;
}

static bool work(int id)
{
    for (int task = 0; task < 1000; task++) {
        void *block = nullptr;
        if (streampool_malloc(&block, 256 * sizeof(int)) != STREAMPOOL_SUCCESS) {
            std::fprintf(stderr, "%s\n", streampool_last_error());
            return false;
        }
        int result = -1;
        fill<<<1, 256>>>(static_cast<int *>(block), id);
        cudaMemcpyAsync(&result, block, sizeof result, cudaMemcpyDeviceToHost);
        streampool_free(block);
        if (cudaStreamSynchronize(cudaStreamPerThread) != cudaSuccess || result != id)
            return false;
    }
    return true;
}

int main()
{
    std::vector<std::future<bool>> workers(8);
    int id = 0;
    for (auto &worker : workers)
        worker = std::async(std::launch::async, work, id++);
    bool right = true;
    for (auto &worker : workers)
        right = worker.get() && right;
    std::puts(right ? "every result is right" : "something failed");
    return right ? 0 : 1;
}
