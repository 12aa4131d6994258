/* The pinned pool. */
#include "host/host.h"
#include "host/excess.h"
#include "support/pool.h"

#include <pthread.h>
#include <stdlib.h>

static streampool_host_stats_t host_stats(void)
{
    streampool_host_stats_t result = {0};
    EXPECT_OK(streampool_host_get_stats(&result, sizeof result));
    return result;
}

static SP_NOINLINE unsigned char *pin(size_t size)
{
    void *block = NULL;
    EXPECT_OK(streampool_host_malloc(&block, size, 0));
    return block;
}

TEST(a_warm_pair_pins_nothing_and_trim_unpins_all)
{
    uint64_t before = host_stats().pins;
    for (int i = 0; i < 100; i++)
        assert_ok(streampool_host_free_sync(pin(MIB)));
    assert_int_equal(host_stats().pins, before + 1);
    assert_in_range(host_stats().pinned_bytes, MIB, 2 * MIB);
    assert_ok(streampool_host_trim());
    assert_int_equal(host_stats().pinned_bytes, 0);
    memset(pin(MIB), 1, MIB);
}

TEST(rounds_of_small_blocks_pin_nothing_after_the_first)
{
    uint64_t pins = 0;
    for (int round = 0; round < 10; round++) {
        void *blocks[128];
        for (size_t i = 0; i < SP_COUNT(blocks); i++)
            blocks[i] = pin(16 * KIB);
        for (size_t i = 0; i < SP_COUNT(blocks); i++)
            assert_ok(streampool_host_free_sync(blocks[i]));
        pins = round ? pins : host_stats().pins;
    }
    assert_int_equal(host_stats().pins, pins);
}

TEST(a_block_is_reused_only_after_its_stream_has_passed_the_free)
{
    assert_ok(streampool_set_option("pinned_max_size", "4MiB"));
    void *device = device_alloc(2 * MIB);
    CUstream stream = create_stream();
    unsigned char *first = pin(2 * MIB);
    assert_ok(streampool_host_free_sync(memset(pin(2 * MIB), 0, 1)));
    memset(first, 1, 2 * MIB);
    slow_kernel(stream);
    assert_ok(cuMemcpyHtoDAsync(address_of(device), first, 2 * MIB, stream));
    assert_ok(streampool_host_free_async(first, stream));
    assert_int_equal(host_stats().pending_bytes, 2 * MIB);

    memset(pin(2 * MIB), 2, 2 * MIB);
    assert_int_equal(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
    assert_ptr_equal(memset(pin(2 * MIB), 3, 2 * MIB), first); /* at the cap, so it waited */
    assert_true(holds(device, 2 * MIB, 1));

    void *refused = NULL;
    assert_int_equal(streampool_host_malloc(&refused, 1, 0), STREAMPOOL_ERROR_OUT_OF_MEMORY);
    assert_contains(streampool_last_error(), "pinned_max_size is 4 MiB");
}

TEST(a_free_can_follow_a_stream_of_another_context)
{
    assert_ok(streampool_set_option("pinned_max_size", "2MiB"));
    unsigned char *block = memset(pin(2 * MIB), 1, 2 * MIB);
    CUcontext other = create_context(0);
    void *device = device_alloc(2 * MIB);
    CUstream stream = create_stream();
    slow_kernel(stream);
    assert_ok(cuMemcpyHtoDAsync(address_of(device), block, 2 * MIB, stream));
    assert_ok(streampool_host_free_async(block, stream));

    assert_ok(cuCtxSetCurrent(test_context));
    assert_ptr_equal(memset(pin(2 * MIB), 2, 2 * MIB), block);
    assert_ok(cuCtxSetCurrent(other));
    assert_true(holds(device, 2 * MIB, 1));
    assert_ok(cuCtxDestroy(other));
}

/* That context has no memory of ours, so nothing shows that it has gone. */
TEST(a_free_outlives_the_context_of_its_stream)
{
    void *block = pin(MIB);
    CUcontext doomed = create_context(0);
    assert_ok(streampool_host_free_async(block, create_stream()));
    assert_ok(cuCtxDestroy(doomed));

    assert_ok(streampool_host_trim());
    assert_int_equal(host_stats().pending_bytes, 0);
    assert_int_equal(host_stats().pinned_bytes, 0);
}

TEST(empty_regions_make_way_at_the_cap)
{
    assert_ok(streampool_set_option("pinned_max_size", "16MiB"));
    for (size_t size = 2 * MIB; size <= 16 * MIB; size += 2 * MIB) {
        assert_ok(streampool_host_free_async(memset(pin(size), 1, size), NULL));
        assert_in_range(host_stats().pinned_bytes, size, 16 * MIB);
    }
}

TEST(a_large_request_does_not_burden_later_ones)
{
    void *refused = NULL;
    assert_ok(streampool_set_option("pinned_max_size", "62MiB"));
    assert_int_equal(streampool_host_malloc(&refused, 61 * MIB, 0), STREAMPOOL_ERROR_OUT_OF_MEMORY);
    assert_ok(streampool_host_free_sync(pin(56 * MIB)));
    assert_ok(streampool_host_trim());
    assert_non_null(pin(4 * MIB));
    assert_int_equal(host_stats().pinned_bytes, 4 * MIB);
}

TEST(bad_input_gets_its_status)
{
    void *block = NULL;
    unsigned char *live = pin(4 * KIB);
    unsigned char *freed = pin(4 * KIB);
    assert_ok(streampool_host_free_sync(freed));
    assert_int_equal(streampool_host_free_sync(freed), STREAMPOOL_ERROR_ALREADY_FREED);
    assert_int_equal(streampool_host_free_sync(live + 1), STREAMPOOL_ERROR_INTERIOR_POINTER);
    assert_int_equal(streampool_host_free_async(&block, NULL), STREAMPOOL_ERROR_FOREIGN_POINTER);
    assert_int_equal(streampool_free(live), STREAMPOOL_ERROR_FOREIGN_POINTER);
    assert_int_equal(streampool_host_malloc(&block, 1, 8), STREAMPOOL_ERROR_INVALID_ARGUMENT);
    assert_int_equal(streampool_host_malloc(&block, SIZE_MAX, 0), STREAMPOOL_ERROR_SIZE_OVERFLOW);
    assert_int_equal(host_stats().live_bytes, 4 * KIB);
}

static void *churn(void *argument)
{
    unsigned char mark = *(unsigned char *)argument;
    unsigned short seed[3] = {mark};
    unsigned char *blocks[16] = {NULL};
    size_t sizes[16] = {0};
    EXPECT_OK(cuCtxSetCurrent(test_context));
    for (size_t step = 0; step < 1000 + SP_COUNT(blocks); step++) {
        size_t i = step < 1000 ? (size_t)nrand48(seed) % SP_COUNT(blocks) : step - 1000;
        EXPECT(!blocks[i] ||
               (blocks[i][0] == mark && !memcmp(blocks[i], blocks[i] + 1, sizes[i] - 1)));
        EXPECT_OK(streampool_host_free_async(blocks[i], CU_STREAM_PER_THREAD));
        sizes[i] = 1 + (size_t)nrand48(seed) % ((size_t)64 << nrand48(seed) % 15);
        if (step < 1000 && (blocks[i] = pin(sizes[i])))
            memset(blocks[i], mark, sizes[i]);
        if (step % 400 == 0)
            EXPECT_OK(streampool_host_trim());
    }
    return NULL;
}

TEST(threads_never_share_a_byte)
{
    unsigned char marks[] = {1, 2, 3, 4};
    pthread_t threads[SP_COUNT(marks)];
    for (size_t i = 0; i < SP_COUNT(marks); i++)
        assert_ok(pthread_create(&threads[i], NULL, churn, &marks[i]));
    for (size_t i = 0; i < SP_COUNT(marks); i++)
        assert_ok(pthread_join(threads[i], NULL));
    assert_ok(streampool_host_trim());
    assert_int_equal(host_stats().pinned_bytes + host_stats().live_bytes, 0);
}

static void unpin_excess(void *excess)
{
    EXPECT_OK(sp_excess_unpin(excess));
}

TEST(excess_that_a_callback_drops_goes_back_with_the_next_trim)
{
    void *block = NULL;
    sp_excess_t *excess = NULL;
    CUmemorytype type = 0;
    CUstream stream = create_stream();
    assert_ok(sp_excess_pin(&block, MIB, 0, &excess));
    assert_int_equal(host_stats().pinned_bytes, 0);
    assert_ok(cuLaunchHostFunc(stream, unpin_excess, excess) || cuStreamSynchronize(stream));
    assert_ok(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address_of(block)));
    assert_ok(streampool_host_trim());
    assert_true(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address_of(block)));
}

TEST(excess_that_the_driver_refuses_is_out_of_memory)
{
    NEEDS_SIMULATOR();
    void *block = NULL;
    sp_excess_t *excess = NULL;
    sim_inject("cuMemHostAlloc", 0, 1, CUDA_ERROR_OUT_OF_MEMORY);
    assert_int_equal(sp_excess_pin(&block, MIB, 0, &excess), STREAMPOOL_ERROR_OUT_OF_MEMORY);
    assert_contains(streampool_last_error(), "cannot pin 1 MiB");
    assert_null(excess);
}

TEST(an_unused_block_is_reused_at_once_and_spare_room_ends_before_the_cap)
{
    assert_ok(streampool_set_option("pinned_max_size", "8MiB"));
    void *block = pin(4 * MIB);
    assert_true(sp_host_can_spare(3 * MIB));
    assert_false(sp_host_can_spare(3 * MIB + 1));
    assert_ok(sp_host_free_unused(block));
    assert_int_equal(host_stats().pending_bytes, 0);
    assert_ptr_equal(pin(4 * MIB), block);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POOL_TEST(a_warm_pair_pins_nothing_and_trim_unpins_all),
        POOL_TEST(rounds_of_small_blocks_pin_nothing_after_the_first),
        POOL_TEST(a_block_is_reused_only_after_its_stream_has_passed_the_free),
        POOL_TEST(a_free_can_follow_a_stream_of_another_context),
        POOL_TEST(a_free_outlives_the_context_of_its_stream),
        POOL_TEST(empty_regions_make_way_at_the_cap),
        POOL_TEST(a_large_request_does_not_burden_later_ones),
        POOL_TEST(bad_input_gets_its_status),
        POOL_TEST(threads_never_share_a_byte),
        POOL_TEST(excess_that_a_callback_drops_goes_back_with_the_next_trim),
        POOL_TEST(excess_that_the_driver_refuses_is_out_of_memory),
        POOL_TEST(an_unused_block_is_reused_at_once_and_spare_room_ends_before_the_cap),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
