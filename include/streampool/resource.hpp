/*
 * The pool as a memory resource of cuda::mr. It needs C++17 and the CUDA toolkit's headers.
 *
 *     streampool::device_resource resource;
 *     void *block = resource.allocate(stream, bytes);
 *     resource.deallocate(stream, block, bytes);
 *
 * Order, threads and contexts are as streampool.h says.
 */
#ifndef STREAMPOOL_RESOURCE_HPP
#define STREAMPOOL_RESOURCE_HPP

/* Without this, <cuda/memory_resource> is empty in CUDA 13.0. */
#ifndef LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#define LIBCUDACXX_ENABLE_EXPERIMENTAL_MEMORY_RESOURCE
#endif

#include <cstddef>
#include <cuda/memory_resource>
#include <cuda/version>
#include <new>
#include <stdexcept>
#include <streampool/streampool.h>

/*
 * What stream 0 means depends on the translation unit. Code that takes a stream has a namespace for
 * each meaning, so that the linker cannot give one unit the inline functions of another.
 */
#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM)
#define STREAMPOOL_STREAM_NAMESPACE per_thread_stream
#else
#define STREAMPOOL_STREAM_NAMESPACE legacy_stream
#endif

namespace streampool
{

/* A failed allocation. what() is the pool's own account of the failure. */
class bad_alloc : public std::bad_alloc
{
  public:
    // NOLINTNEXTLINE(bugprone-throw-keyword-missing): message_ only holds the text
    bad_alloc(streampool_status_t status, const char *message) : status_(status), message_(message)
    {
    }

    streampool_status_t status() const noexcept
    {
        return status_;
    }

    const char *what() const noexcept override
    {
        return message_.what();
    }

  private:
    streampool_status_t status_;
    std::runtime_error message_; /* a string that can be copied without throwing */
};

namespace detail
{

constexpr bool is_out_of_memory(streampool_status_t status)
{
    return status == STREAMPOOL_ERROR_OUT_OF_MEMORY || status == STREAMPOOL_ERROR_SIZE_OVERFLOW;
}

[[noreturn]] inline void throw_bad_alloc(streampool_status_t status, const char *message)
{
    throw bad_alloc(status, message);
}

} // namespace detail

inline namespace STREAMPOOL_STREAM_NAMESPACE
{

/*
 * A resource has no state: every instance draws on the pool of the stream's context. `Throw` turns
 * a failed allocation into the exception that the resource's users catch.
 */
template <void (*Throw)(streampool_status_t, const char *)> class basic_resource
{
  public:
    void *allocate(cuda::stream_ref stream, std::size_t bytes,
                   std::size_t alignment = STREAMPOOL_ALIGNMENT)
    {
        void *block = nullptr;
        check(streampool_malloc_aligned(&block, bytes, alignment, stream.get()));
        return block;
    }

    /*
     * A buffer remembers the handle of the per-thread stream, which names another stream on the
     * thread that destroys the buffer. So that case follows the allocating stream too.
     */
    void deallocate(cuda::stream_ref stream, void *block, std::size_t /* bytes */,
                    std::size_t /* alignment */ = STREAMPOOL_ALIGNMENT) noexcept
    {
        if (is_per_thread(stream.get()))
            streampool_drop(block);
        else
            streampool_free_async(block, stream.get());
    }

    /* As cudaMalloc: any stream may use the block at once. */
    void *allocate_sync(std::size_t bytes, std::size_t alignment = STREAMPOOL_ALIGNMENT)
    {
        if (!alignment || STREAMPOOL_ALIGNMENT % alignment)
            Throw(STREAMPOOL_ERROR_INVALID_ARGUMENT,
                  "with no stream, an alignment must be a power of two up to 512");
        void *block = nullptr;
        check(streampool_malloc_sync(&block, bytes));
        return block;
    }

    /* As cudaFree: waits for the block's context. */
    void deallocate_sync(void *block, std::size_t /* bytes */,
                         std::size_t /* alignment */ = STREAMPOOL_ALIGNMENT) noexcept
    {
        streampool_free_sync(block);
    }

#if CCCL_VERSION < 3001000
    /* The same four calls, by the names that cuda::mr has for them in CUDA 13.0. */
    void *allocate_async(std::size_t bytes, std::size_t alignment, cuda::stream_ref stream)
    {
        return allocate(stream, bytes, alignment);
    }

    void deallocate_async(void *block, std::size_t bytes, std::size_t alignment,
                          cuda::stream_ref stream) noexcept
    {
        deallocate(stream, block, bytes, alignment);
    }

    void *allocate(std::size_t bytes, std::size_t alignment)
    {
        return allocate_sync(bytes, alignment);
    }

    void deallocate(void *block, std::size_t bytes, std::size_t alignment) noexcept
    {
        deallocate_sync(block, bytes, alignment);
    }
#endif

    bool operator==(const basic_resource &) const noexcept
    {
        return true;
    }

    bool operator!=(const basic_resource &) const noexcept
    {
        return false;
    }

    friend void get_property(const basic_resource &, cuda::mr::device_accessible) noexcept {}

  private:
    static bool is_per_thread(CUstream_st *stream)
    {
#if defined(CUDA_API_PER_THREAD_DEFAULT_STREAM)
        if (!stream)
            return true;
#endif
        return stream == STREAMPOOL_STREAM_PER_THREAD;
    }

    static void check(streampool_status_t status)
    {
        if (status)
            Throw(status, streampool_last_error());
    }
};

/* Throws streampool::bad_alloc. */
using device_resource = basic_resource<detail::throw_bad_alloc>;

static_assert(cuda::mr::resource_with<device_resource, cuda::mr::device_accessible>);

} // namespace STREAMPOOL_STREAM_NAMESPACE
} // namespace streampool

#endif
