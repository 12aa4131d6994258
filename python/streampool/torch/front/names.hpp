/* PyTorch's types by their short names, and the few of ours that every part uses. */
#ifndef SP_TORCH_NAMES_HPP
#define SP_TORCH_NAMES_HPP

#include <c10/cuda/CUDACachingAllocator.h>
#include <c10/cuda/CUDAGuard.h>
#include <torch/headeronly/version.h>

#include <mutex>
#include <vector>

namespace streampool
{

using namespace c10::cuda::CUDACachingAllocator;
using c10::DataPtr;
using c10::DeviceIndex;
using c10::MempoolId_t;
using c10::cuda::CUDAStream;

using Lock = std::lock_guard<std::mutex>;

/* A call stack that PyTorch has gathered for its history, or null. */
using Context = std::shared_ptr<c10::GatheredContext>;

/* The id of all the memory that is in no graph and no MemPool. */
constexpr MempoolId_t no_mempool{0, 0};

struct Request {
    size_t size;
    DeviceIndex device;
    cudaStream_t stream;
    Context context;
};

/* A live block of the pool's that PyTorch has. */
struct Block {
    Request request;
    size_t footprint;                  /* its size in the pool's statistics */
    std::vector<CUDAStream> strangers; /* streams of other devices that use the block */

    /* Its size in PyTorch's statistics. */
    size_t size() const
    {
        constexpr size_t grain = c10::CachingAllocator::kMinBlockSize;
        return (request.size + grain - 1) / grain * grain;
    }
};

inline c10::Device cuda_device(DeviceIndex index)
{
    return {c10::DeviceType::CUDA, index};
}

} // namespace streampool

#endif
