// What nvcc would declare, so that a clang-tidy older than the CUDA headers can read .cu files.
#pragma clang system_header
#include <stdlib.h>

#include <cuda_runtime.h>

#undef __global__
#undef __device__
#define __global__ __attribute__((global))
#define __device__ __attribute__((device))

extern const __device__ uint3 threadIdx, blockIdx, blockDim, gridDim;
__device__ long long clock64();
__device__ unsigned long long atomicAdd(unsigned long long *address, unsigned long long value);
extern "C" int cudaConfigureCall(dim3 grid, dim3 block, size_t shared = 0, void *stream = nullptr);
extern "C" unsigned __cudaPushCallConfiguration(dim3 grid, dim3 block, size_t shared = 0,
                                                void *stream = nullptr);
template <class T> cudaError_t cudaMemcpyFromSymbol(void *to, const T &symbol, size_t size);

/* What bench/async.cu uses of Thrust, whose own headers need the whole toolkit. */
namespace thrust
{
namespace cuda
{
inline const struct {
    int on(cudaStream_t stream) const;
} par_nosync{};
} // namespace cuda
template <class... Arguments> void tabulate(Arguments...) {}
template <class... Arguments> void sort(Arguments...);
template <class... Arguments> void inclusive_scan(Arguments...);
template <class... Arguments> unsigned long reduce(Arguments...);
} // namespace thrust
