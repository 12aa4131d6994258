/*
 * Thrust's vectors and temporary storage, from the pool. It needs C++17 and the CUDA toolkit's
 * headers. A failed allocation throws streampool::bad_alloc.
 *
 *     thrust::device_vector<int, streampool::device_allocator<int>> keys(count);
 *     thrust::sort(streampool::par.on(stream), keys.begin(), keys.end());
 */
#ifndef STREAMPOOL_THRUST_HPP
#define STREAMPOOL_THRUST_HPP

#include <streampool/resource.hpp>

#include <cstdint>
#include <cuda/std/utility>
#include <thrust/device_malloc_allocator.h>
#include <thrust/system/cuda/execution_policy.h>

namespace streampool
{
namespace detail
{

/* A product that would overflow becomes a size that the pool refuses. */
template <class T> constexpr std::size_t bytes_of(std::size_t count)
{
    return count > SIZE_MAX / sizeof(T) ? SIZE_MAX : count * sizeof(T);
}

} // namespace detail

/*
 * Orders work as Thrust's own allocator does: any stream may use a vector, and freeing one waits
 * for the device. It takes no stream, because a vector fills and copies itself on the default
 * stream, whichever stream its memory is ordered on.
 */
template <class T> struct device_allocator : thrust::device_malloc_allocator<T> {
    template <class U> struct rebind {
        using other = device_allocator<U>;
    };

    device_allocator() = default;
    template <class U> device_allocator(const device_allocator<U> &) noexcept {}

    thrust::device_ptr<T> allocate(std::size_t count)
    {
        void *block = device_resource{}.allocate_sync(detail::bytes_of<T>(count), alignof(T));
        return thrust::device_ptr<T>(static_cast<T *>(block));
    }

    void deallocate(thrust::device_ptr<T> block, std::size_t /* count */) noexcept
    {
        streampool_free_sync(block.get());
    }
};

inline namespace STREAMPOOL_STREAM_NAMESPACE
{

/* One of Thrust's policies, whose temporary storage is ordered on the stream that it runs on. */
template <template <class> class Base> struct policy : Base<policy<Base>> {
};

/* Thrust finds these two by the type of the policy. */
template <class T, template <class> class Base>
cuda::std::pair<T *, std::ptrdiff_t> get_temporary_buffer(policy<Base> &system,
                                                          std::ptrdiff_t count)
{
    const cuda::stream_ref stream{thrust::cuda_cub::stream(system)};
    const std::size_t bytes = detail::bytes_of<T>(static_cast<std::size_t>(count));
    return {static_cast<T *>(device_resource{}.allocate(stream, bytes, alignof(T))), count};
}

template <class Pointer, template <class> class Base>
void return_temporary_buffer(policy<Base> &system, Pointer block, std::ptrdiff_t /* count */)
{
    streampool_free_async(thrust::raw_pointer_cast(block), thrust::cuda_cub::stream(system));
}

/* These stand in for thrust::cuda::par and par_nosync, with or without .on(stream). */
// NOLINTBEGIN(cert-err58-cpp): the constructors only store the default stream's handle
inline const policy<thrust::cuda_cub::execute_on_stream_base> par{};
inline const policy<thrust::cuda_cub::execute_on_stream_nosync_base> par_nosync{};
// NOLINTEND(cert-err58-cpp)

} // namespace STREAMPOOL_STREAM_NAMESPACE
} // namespace streampool

#endif
