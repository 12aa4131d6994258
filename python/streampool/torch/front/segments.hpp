/* The pool's memory as the segments of PyTorch's snapshots. */
#ifndef SP_TORCH_SEGMENTS_HPP
#define SP_TORCH_SEGMENTS_HPP

#include "memory.hpp"

#include <c10/util/env.h>

#include <map>

namespace streampool
{

/*
 * With either variable, PyTorch registers each segment of a snapshot with NCCL for good. The pool
 * may put other memory at those addresses later, and NCCL would then send the old bytes.
 */
inline bool nccl_registers_segments()
{
    return c10::utils::has_env("TORCH_NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK") ||
           c10::utils::has_env("NCCL_USE_TENSOR_REGISTER_ALLOCATOR_HOOK");
}

/* Lengthens the segment to `end`, with an inactive block. */
inline void pad_segment(SegmentInfo &segment, uintptr_t end)
{
    if (size_t gap = end - segment.address - segment.total_size) {
        segment.blocks.emplace_back().size = gap;
        segment.total_size += gap;
    }
}

inline void append_block(SegmentInfo &segment, const Block &block)
{
    BlockInfo &info = segment.blocks.emplace_back();
    info.size = block.size();
    info.requested_size = block.request.size;
    info.allocated = info.active = true;
    info.context_when_allocated = block.request.context;
    segment.total_size += info.size;
    segment.allocated_size += info.size;
    segment.active_size += info.size;
    segment.requested_size += info.requested_size;
}

/* All streams share the run, so the segment names none. Other libraries' blocks look inactive. */
inline SegmentInfo describe_run(sp_torch_run_t run, DeviceIndex device,
                                const std::map<uintptr_t, Block> &blocks)
{
    SegmentInfo segment;
    segment.device = device;
    segment.address = run.start;
    segment.is_large = true;
    for (auto at = blocks.lower_bound(run.start); at != blocks.end(); ++at) {
        const auto &[address, block] = *at;
        if (address + block.size() > run.end)
            break;
        pad_segment(segment, address);
        append_block(segment, block);
    }
    pad_segment(segment, run.end);
    return segment;
}

} // namespace streampool

#endif
