// A runtime-API program that knows nothing of streampool. nvcc links the runtime statically.
//
//   nvcc runtime.cu -o runtime && streampool run --stats -- ./runtime
#include <cstdio>

__global__ void count_up(int *values)
{
    values[blockIdx.x] = static_cast<int>(blockIdx.x);
}

int main()
{
    long sum = 0;
    for (int count = 1; count <= 1000; count++) {
        int *values = nullptr;
        int last = 0;
        cudaMalloc(&values, count * sizeof(int));
        count_up<<<count, 1>>>(values);
        cudaMemcpy(&last, values + count - 1, sizeof last, cudaMemcpyDeviceToHost);
        cudaFree(values);
        sum += last;
    }
    const cudaError_t error = cudaGetLastError();
    std::printf("sum %ld: %s\n", sum, cudaGetErrorString(error));
    return error == cudaSuccess ? 0 : 1;
}
