/* The library that is built at first use, against the installed PyTorch. Python calls these. */
#include "front.hpp"

namespace
{

void put_in(streampool::Relay *ours)
{
    c10::cuda::CUDACachingAllocator::allocator = ours;
    /* For torch.accelerator. The native allocator's priority differs between releases. */
    c10::SetAllocator(c10::DeviceType::CUDA, ours, UINT8_MAX);
}

template <typename Kind> bool current_is()
{
    return dynamic_cast<Kind *>(c10::cuda::CUDACachingAllocator::get());
}

} // namespace

#pragma GCC visibility push(default)

/* Call this before PyTorch starts CUDA, while the native allocator is the current one. */
extern "C" void sp_torch_install_front()
{
    put_in(new streampool::Front(*c10::cuda::CUDACachingAllocator::get()));
}

/* A program can still put a pluggable allocator in our place. */
extern "C" bool sp_torch_front_is_current()
{
    return current_is<streampool::Front>();
}

extern "C" void sp_torch_install_receiver()
{
    if (!current_is<streampool::Receiver>())
        put_in(new streampool::Receiver(*c10::cuda::CUDACachingAllocator::get()));
}

#pragma GCC visibility pop
