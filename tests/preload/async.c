/* That the pool really serves cuMemAllocAsync. tests/conformance has what a program may rely on. */
#include "driver/async.h"
#include "driver/dlsym.h"
#include "support/device.h"

#include <streampool/streampool.h>
#include <unistd.h>

#define STREAM CU_STREAM_PER_THREAD

static streampool_stats_t stats(void)
{
    streampool_stats_t result = {0};
    EXPECT_OK(streampool_get_stats(&result, sizeof result));
    return result;
}

static CUmemoryPool standard(void)
{
    CUmemoryPool pool = NULL;
    EXPECT_OK(cuDeviceGetDefaultMemPool(&pool, 0));
    return pool;
}

static void set_threshold(cuuint64_t bytes)
{
    EXPECT_OK(cuMemPoolSetAttribute(standard(), CU_MEMPOOL_ATTR_RELEASE_THRESHOLD, &bytes));
}

static int teardown(void **state)
{
    set_threshold(0);
    for (size_t i = 0; streampool_option_name(i); i++)
        EXPECT_OK(streampool_set_option(streampool_option_name(i), NULL));
    return device_teardown(state);
}

/* Returns whether the block was ours. */
static bool allocate_and_free(size_t size, CUmemoryPool pool, CUstream stream)
{
    CUdeviceptr address = 0;
    EXPECT_OK(cuMemAllocFromPoolAsync(&address, size, pool, stream));
    bool is_ours = !streampool_query(sp_as_pointer(address), NULL, NULL);
    EXPECT_OK(cuMemFreeAsync(address, stream));
    return is_ours;
}

TEST(every_kind_of_stream_is_served_from_pages_with_no_wait)
{
    const CUstream streams[] = {NULL, CU_STREAM_LEGACY, STREAM, create_stream()};
    for (size_t i = 0; i < 1000; i++)
        assert_true(allocate_and_free(KIB, standard(), streams[i % SP_COUNT(streams)]));
    assert_true(stats().frees == 1000 && stats().context_syncs == 0);
    assert_int_equal(stats().paged_bytes, stats().reserved_bytes);
}

/* Allocates on the default stream until that is quick, and returns the block that keeps coming. */
static CUdeviceptr favourite_block(void)
{
    CUdeviceptr address = 0;
    for (int warm_up = 0; warm_up < 2000; warm_up++)
        EXPECT_OK(cuMemAllocAsync(&address, KIB, STREAM) || cuMemFreeAsync(address, STREAM));
    return address;
}

TEST(a_warm_pair_makes_no_driver_call)
{
    NEEDS_SIMULATOR();
    favourite_block();
    size_t before = sim_thread_calls();
    favourite_block();
    assert_int_equal(sim_thread_calls(), before);
}

TEST(every_change_of_context_is_followed)
{
    CUdeviceptr here = favourite_block();
    CUcontext other = create_context(0);
    CUdeviceptr there = favourite_block();
    assert_int_not_equal(here, there);
    assert_ok(cuCtxSetCurrent(test_context));
    assert_int_equal(favourite_block(), here);
    assert_ok(cuCtxPushCurrent(other));
    assert_int_equal(favourite_block(), there);
    assert_ok(cuCtxPopCurrent(NULL));
    assert_int_equal(favourite_block(), here);
    assert_ok(cuCtxDestroy(other));
    assert_int_equal(favourite_block(), here);
    while (cuCtxPopCurrent(NULL) == CUDA_SUCCESS)
        continue;
    assert_int_equal(cuMemAllocAsync(&there, KIB, STREAM), CUDA_ERROR_INVALID_CONTEXT);
    assert_ok(cuCtxSetCurrent(test_context));
}

TEST(a_change_that_gets_past_the_hooks_is_followed_too)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD);
    CUresult (*set_unseen)(CUcontext) = SP_FIND_REAL_DLSYM()(driver, "cuCtxSetCurrent");
    CUcontext other = create_context(0);
    CUdeviceptr there = favourite_block();
    assert_ok(set_unseen(test_context));
    assert_int_not_equal(favourite_block(), there);
    assert_ok(cuCtxDestroy(other) || dlclose(driver));
}

TEST(max_size_holds)
{
    assert_ok(streampool_set_option("max_size", "64MiB"));
    assert_int_equal(cuMemAllocAsync(&(CUdeviceptr){0}, 65 * MIB, STREAM),
                     CUDA_ERROR_OUT_OF_MEMORY);
    assert_true(allocate_and_free(64 * MIB, standard(), STREAM));
}

TEST(the_option_and_a_plain_backing_leave_the_calls_to_the_driver)
{
    assert_ok(streampool_set_option("malloc_async", "driver"));
    assert_false(allocate_and_free(KIB, standard(), STREAM));
    assert_ok(streampool_set_option("malloc_async", "pool") ||
              streampool_set_option("backing", "plain"));
    assert_false(allocate_and_free(KIB, standard(), STREAM));
}

TEST(an_initial_slab_does_too)
{
    assert_ok(streampool_set_option("initial_size", "8MiB"));
    assert_false(allocate_and_free(KIB, standard(), STREAM));
}

TEST(what_the_driver_kept_of_such_calls_is_there_for_ours)
{
    size_t most = device_free_bytes() / 3 * 2;
    set_threshold(UINT64_MAX);
    assert_ok(streampool_set_option("malloc_async", "driver"));
    assert_false(allocate_and_free(most, standard(), STREAM));
    assert_ok(cuCtxSynchronize() || streampool_set_option("malloc_async", "pool"));
    assert_true(allocate_and_free(most, standard(), STREAM));
}

TEST(a_full_pool_puts_no_block_in_a_slab)
{
    assert_ok(streampool_set_option("max_size", "2MiB"));
    device_alloc(KIB);
    assert_int_equal(cuMemAllocAsync(&(CUdeviceptr){0}, KIB, STREAM), CUDA_ERROR_OUT_OF_MEMORY);
}

TEST(no_free_waits_for_another_device)
{
    NEEDS_SIMULATOR();
    CUdeviceptr blocks[2] = {0};
    assert_ok(cuMemAllocAsync(&blocks[0], KIB, STREAM) || cuMemAllocAsync(&blocks[1], KIB, STREAM));
    CUcontext other = create_context(1);
    CUstream far = create_stream();
    assert_ok(cuCtxEnablePeerAccess(test_context, 0));
    endless_kernel(far);
    fill(sp_as_pointer(blocks[0]), KIB, 1, far);
    assert_ok(cuCtxPopCurrent(NULL) || cuMemFreeAsync(blocks[0], far) || cuMemFree(blocks[1]));
    for (size_t i = 0; i < SP_COUNT(blocks); i++) {
        assert_ok(cuMemAllocAsync(&blocks[i], KIB, STREAM));
        fill(sp_as_pointer(blocks[i]), KIB, 2, STREAM);
    }
    assert_ok(cuCtxSynchronize() || cuMemFree(blocks[0]) || cuMemFree(blocks[1]));
    end_endless_kernels();
    assert_ok(cuStreamSynchronize(far) || streampool_trim(0) || cuCtxDestroy(other));
    assert_int_equal(stats().reserved_bytes, 0);
}

TEST(special_pools_are_left_to_the_driver)
{
    sp_async_pool_properties_t exportable = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                             CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR,
                                             .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemoryPool pool = NULL;
    assert_ok(cuMemPoolCreate(&pool, (const CUmemPoolProps *)&exportable));
    assert_false(allocate_and_free(KIB, pool, STREAM));
    assert_ok(cuMemPoolDestroy(pool));
    for (int allowed = 0; allowed <= 1; allowed++) {
        assert_ok(cuMemPoolSetAttribute(
            standard(), CU_MEMPOOL_ATTR_REUSE_ALLOW_INTERNAL_DEPENDENCIES, &allowed));
        assert_int_equal(allocate_and_free(KIB, standard(), STREAM), allowed);
    }
}

TEST(a_pool_for_decompression_is_special_only_on_a_device_that_can_decompress)
{
    NEEDS_SIMULATOR();
    for (int device = 0; device <= 1; device++) {
        sp_async_pool_properties_t asked = {CU_MEM_ALLOCATION_TYPE_PINNED,
                                            .location = {CU_MEM_LOCATION_TYPE_DEVICE, device},
                                            .usage = SP_USAGE_DECOMPRESSION};
        CUmemoryPool pool = NULL;
        CUcontext context = create_context(device);
        assert_ok(cuMemPoolCreate(&pool, (const CUmemPoolProps *)&asked));
        assert_int_equal(allocate_and_free(KIB, pool, STREAM), device == 0);
        assert_ok(cuMemPoolDestroy(pool) || cuCtxDestroy(context));
    }
}

TEST(a_stream_of_another_device_is_served_by_that_devices_pool)
{
    NEEDS_SIMULATOR();
    CUdeviceptr address = 0;
    int device = 0;
    CUcontext other = create_context(1);
    CUstream stream = create_stream();
    assert_ok(cuCtxPopCurrent(NULL) || cuMemAllocAsync(&address, KIB, stream));
    assert_ok(cuPointerGetAttribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL, address));
    assert_true(device == 1 && !streampool_query(sp_as_pointer(address), NULL, NULL));
    assert_ok(cuMemFreeAsync(address, STREAM));
    assert_false(allocate_and_free(KIB, standard(), stream));
    assert_ok(cuCtxDestroy(other));
}

TEST(a_synchronise_gives_large_freed_memory_back_and_keeps_a_little)
{
    size_t total = device_free_bytes();
    allocate_and_free(GIB, standard(), STREAM);
    assert_ok(cuStreamSynchronize(STREAM));
    assert_int_equal(stats().reserved_bytes, GIB);
    allocate_and_free(total / 3, standard(), STREAM);
    assert_ok(cuStreamSynchronize(STREAM));
    assert_in_range(stats().reserved_bytes, 0, total / 7);
}

TEST(a_threshold_keeps_pages_until_a_trim_or_a_shortage)
{
    size_t most = device_free_bytes() / 3 * 2;
    assert_ok(streampool_set_option("idle_time", "10ms"));
    set_threshold(UINT64_MAX);
    allocate_and_free(most, standard(), STREAM);
    assert_ok(cuCtxSynchronize());
    usleep(200000);
    assert_true(stats().paged_bytes >= most);
    assert_ok(cuMemFree(address_of(device_alloc(most))));
    allocate_and_free(MIB, standard(), STREAM); /* which stays in the stream's arena */
    assert_ok(cuCtxSynchronize() || cuMemPoolTrimTo(standard(), 0));
    assert_int_equal(stats().paged_bytes, 0);
}

TEST(the_last_survivor_takes_its_contexts_pages_along)
{
    NEEDS_SIMULATOR();
    CUdeviceptr address = 0;
    size_t before = device_free_bytes();
    CUcontext maker = create_context(0);
    assert_ok(cuMemAllocAsync(&address, KIB, STREAM));
    allocate_and_free(GIB, standard(), STREAM);
    assert_ok(cuCtxDestroy(maker));
    assert_int_equal(device_free_bytes(), before - 2 * MIB);
    assert_ok(cuMemFree(address));
    assert_int_equal(device_free_bytes(), before);
    assert_int_equal(cuMemFree(address), CUDA_ERROR_INVALID_VALUE);
}

TEST(a_thread_that_allocated_before_a_reset_gets_good_memory_after_it)
{
    CUcontext primary = NULL;
    for (unsigned char round = 1; round <= 2; round++) {
        void *block = NULL;
        assert_ok(cuDevicePrimaryCtxRetain(&primary, 0) || cuCtxPushCurrent(primary));
        for (int i = 0; i < 1000; i++) /* enough to get onto the fast path */
            assert_true(allocate_and_free(KIB, standard(), STREAM));
        assert_ok(streampool_malloc(&block, KIB));
        fill(block, KIB, round, STREAM);
        assert_true(holds(block, KIB, round) && stats().allocations == 1001);
        assert_ok(cuDevicePrimaryCtxReset(0) || cuCtxPopCurrent(NULL));
    }
}

#define ASYNC_TEST(name) cmocka_unit_test_setup_teardown(name, device_setup, teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        ASYNC_TEST(every_kind_of_stream_is_served_from_pages_with_no_wait),
        ASYNC_TEST(a_warm_pair_makes_no_driver_call),
        ASYNC_TEST(every_change_of_context_is_followed),
        ASYNC_TEST(a_change_that_gets_past_the_hooks_is_followed_too),
        ASYNC_TEST(max_size_holds),
        ASYNC_TEST(the_option_and_a_plain_backing_leave_the_calls_to_the_driver),
        ASYNC_TEST(an_initial_slab_does_too),
        ASYNC_TEST(what_the_driver_kept_of_such_calls_is_there_for_ours),
        ASYNC_TEST(a_full_pool_puts_no_block_in_a_slab),
        ASYNC_TEST(no_free_waits_for_another_device),
        ASYNC_TEST(special_pools_are_left_to_the_driver),
        ASYNC_TEST(a_pool_for_decompression_is_special_only_on_a_device_that_can_decompress),
        ASYNC_TEST(a_stream_of_another_device_is_served_by_that_devices_pool),
        ASYNC_TEST(a_synchronise_gives_large_freed_memory_back_and_keeps_a_little),
        ASYNC_TEST(a_threshold_keeps_pages_until_a_trim_or_a_shortage),
        ASYNC_TEST(the_last_survivor_takes_its_contexts_pages_along),
        ASYNC_TEST(a_thread_that_allocated_before_a_reset_gets_good_memory_after_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
