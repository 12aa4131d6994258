/* With overflow_size, the blocks that the device cannot hold lie in host memory. */
#include "support/graph.h"
#include "support/pool.h"

static int setup(void **state)
{
    int failed = pool_setup(state);
    assert_ok(streampool_set_option("max_size", "64MiB"));
    assert_ok(streampool_set_option("overflow_size", "128MiB"));
    assert_ok(streampool_set_option("log", "off"));
    return failed;
}

static bool is_on_host(const void *block)
{
    unsigned type = 0;
    EXPECT_OK(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address_of(block)));
    return type == CU_MEMORYTYPE_HOST;
}

static void *fill_the_device(void)
{
    void *block = allocate(64 * MIB, PER_THREAD);
    assert_false(is_on_host(block));
    return block;
}

TEST(without_the_option_the_message_suggests_it)
{
    void *block = NULL;
    assert_ok(streampool_set_option("overflow_size", NULL));
    assert_int_equal(streampool_malloc(&block, 96 * MIB), STREAMPOOL_ERROR_OUT_OF_MEMORY);
    assert_contains(streampool_last_error(), "With overflow_size set");
    assert_int_equal(stats().peak_overflow_bytes, 0);
}

TEST(blocks_past_the_limit_hold_their_bytes_and_are_counted)
{
    void *blocks[10];
    for (size_t i = 0; i < SP_COUNT(blocks); i++) {
        fill(blocks[i] = allocate(16 * MIB, PER_THREAD), 16 * MIB, (unsigned char)i, PER_THREAD);
        assert_int_equal(is_on_host(blocks[i]), i >= 4);
    }
    assert_ok(
        cuMemcpyDtoDAsync(address_of(blocks[0]), address_of(blocks[9]), 16 * MIB, PER_THREAD));
    assert_ok(
        cuMemcpyDtoDAsync(address_of(blocks[9]), address_of(blocks[8]), 16 * MIB, PER_THREAD));
    assert_true(holds(blocks[0], 16 * MIB, 9) && holds(blocks[9], 16 * MIB, 8));
    for (size_t i = 1; i < 9; i++)
        assert_true(holds(blocks[i], 16 * MIB, (unsigned char)i));
    streampool_stats_t now = stats();
    assert_int_equal(now.overflow_bytes, 96 * MIB);
    assert_int_equal(now.live_bytes, 160 * MIB);
    assert_int_equal(now.reserved_bytes, 160 * MIB);
    assert_int_equal(now.failed_allocations, 0);
}

TEST(the_overflow_has_its_limit_too)
{
    void *block = NULL;
    fill_the_device();
    assert_true(is_on_host(allocate(100 * MIB, PER_THREAD)));
    assert_int_equal(streampool_malloc(&block, 30 * MIB), STREAMPOOL_ERROR_OUT_OF_MEMORY);
    assert_contains(streampool_last_error(), "overflow_size had no room either");
    assert_true(is_on_host(allocate(28 * MIB, PER_THREAD)));
}

TEST(scattered_host_memory_serves_one_large_block)
{
    void *blocks[16];
    fill_the_device();
    for (size_t i = 0; i < SP_COUNT(blocks); i++)
        blocks[i] = allocate(8 * MIB, PER_THREAD);
    for (size_t i = 0; i < SP_COUNT(blocks); i += 2)
        assert_ok(streampool_free(blocks[i]));
    assert_true(is_on_host(allocate(64 * MIB, PER_THREAD)));
    assert_int_equal(stats().peak_overflow_bytes, 128 * MIB);
}

TEST(free_host_memory_on_both_sides_of_a_gap_makes_room_at_the_limit)
{
    fill_the_device();
    void *left = allocate(40 * MIB, PER_THREAD);
    void *gap = allocate(2 * MIB, PER_THREAD);
    void *right = allocate(40 * MIB, PER_THREAD);
    allocate(2 * MIB, PER_THREAD);
    assert_ok(streampool_free(gap) || streampool_trim(0));
    assert_ok(streampool_set_option("overflow_size", "82MiB"));
    assert_ok(streampool_free(left) || streampool_free(right));
    assert_true(is_on_host(allocate(60 * MIB, PER_THREAD)));
}

TEST(new_blocks_return_to_the_device_once_it_has_room)
{
    static const size_t sizes[] = {KIB, 4 * MIB};
    for (size_t i = 0; i < SP_COUNT(sizes); i++) {
        void *filler = fill_the_device();
        void *overflowed = allocate(sizes[i], PER_THREAD);
        assert_true(is_on_host(overflowed));
        assert_ok(streampool_free(filler) || streampool_free(overflowed));
        void *next = allocate(sizes[i], PER_THREAD);
        assert_false(is_on_host(next));
        assert_ok(streampool_free(next) || streampool_trim(0));
        assert_int_equal(stats().reserved_bytes, 0);
    }
}

TEST(a_loop_reuses_its_host_memory_in_stream_order)
{
    CUstream streams[] = {create_stream(), create_stream()};
    fill_the_device();
    load_slow_kernel();
    for (unsigned char turn = 0; turn < 6; turn++) {
        CUstream stream = streams[turn % 2];
        void *block = allocate(32 * MIB, stream);
        fill(block, 32 * MIB, turn, stream);
        assert_true(holds(block, 32 * MIB, turn));
        slow_kernel(stream);
        fill(block, 32 * MIB, 99, stream);
        assert_ok(streampool_free_async(block, stream));
    }
    assert_int_equal(stats().peak_overflow_bytes, 32 * MIB);
}

static int free_one_block(size_t size, void *block)
{
    (void)size;
    streampool_set_oom_handler(NULL, NULL);
    return streampool_free(block) == STREAMPOOL_SUCCESS;
}

TEST(the_out_of_memory_handler_comes_first)
{
    streampool_set_oom_handler(free_one_block, fill_the_device());
    assert_false(is_on_host(allocate(32 * MIB, PER_THREAD)));
}

TEST(plain_and_aligned_blocks_overflow_too)
{
    void *plain = NULL;
    void *aligned = NULL;
    fill_the_device();
    assert_ok(streampool_malloc_sync(&plain, 3 * MIB + 1));
    assert_ok(streampool_malloc_aligned(&aligned, KIB, 8 * MIB, PER_THREAD));
    assert_true(is_on_host(plain) && is_on_host(aligned));
    assert_int_equal(address_of(plain) % (2 * MIB), 0);
    assert_int_equal(address_of(aligned) % (8 * MIB), 0);
    assert_ok(streampool_free_sync(plain) || streampool_free(aligned) || streampool_trim(0));
    assert_int_equal(stats().overflow_bytes, 0);
    assert_ok(streampool_malloc_sync(&plain, 129 * KIB)); /* which has no size class */
    assert_int_equal(stats().live_bytes, 64 * MIB + 129 * KIB);
}

TEST(a_block_larger_than_the_device_overflows_from_a_full_device)
{
    NEEDS_SIMULATOR();
    sim_set_memory(32 * MIB);
    assert_ok(streampool_set_option("max_size", NULL));
    create_context(0);
    for (int block = 0; block < 40; block++)
        assert_non_null(allocate(MIB, PER_THREAD));
    assert_true(is_on_host(allocate(100 * MIB, PER_THREAD)));
    sim_set_memory(80 * GIB);
}

TEST(a_capture_can_overflow)
{
    CUstream stream = create_stream();
    CUgraph graph = NULL;
    CUgraphExec executable = NULL;
    fill_the_device();
    assert_ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    void *block = allocate(16 * MIB, stream);
    fill(block, 16 * MIB, 7, stream);
    assert_ok(cuStreamEndCapture(stream, &graph) || cuGraphInstantiate(&executable, graph, 0));
    assert_ok(cuGraphLaunch(executable, stream));
    assert_true(is_on_host(block) && holds(block, 16 * MIB, 7));
    assert_ok(cuGraphExecDestroy(executable) || cuGraphDestroy(graph) || streampool_free(block));
}

TEST(a_graph_reuses_the_host_memory_that_it_frees)
{
    CUstream stream = create_stream();
    fill_the_device();
    assert_ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    for (unsigned char turn = 0; turn < 8; turn++) {
        void *block = allocate(48 * MIB, stream);
        fill(block, KIB, turn, stream);
        assert_ok(streampool_free_async(block, stream));
    }
    CUgraphExec graph = end_capture(stream);
    assert_int_equal(stats().peak_overflow_bytes, 48 * MIB);
    slow_kernel(stream);
    assert_ok(cuGraphLaunch(graph, stream) || cuGraphExecDestroy(graph));
    assert_true(is_on_host(allocate(128 * MIB, PER_THREAD)));
}

TEST(a_trimmed_pool_can_overflow_from_a_device_that_others_have_filled)
{
    NEEDS_SIMULATOR();
    CUdeviceptr taken = 0;
    sim_set_memory(64 * MIB);
    assert_ok(streampool_free(allocate(MIB, PER_THREAD)) || streampool_trim(0));
    CUcontext other = create_context(0);
    while (cuMemAlloc(&taken, 2 * MIB) == CUDA_SUCCESS)
        continue;
    assert_ok(cuCtxSetCurrent(test_context));
    assert_true(is_on_host(allocate(4 * MIB, PER_THREAD)));
    assert_ok(cuCtxDestroy(other));
    sim_set_memory(80 * GIB);
}

TEST(a_context_that_ends_takes_its_overflow_along)
{
    CUcontext doomed = create_context(0);
    void *block = allocate(100 * MIB, PER_THREAD);
    unsigned type = 0;
    assert_ok(cuCtxDestroy(doomed) || streampool_trim(0));
    assert_int_equal(streampool_free(block), STREAMPOOL_ERROR_FOREIGN_POINTER);
    assert_true(cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address_of(block)));
}

#define OVERFLOW_TEST(name) cmocka_unit_test_setup_teardown(name, setup, pool_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        OVERFLOW_TEST(without_the_option_the_message_suggests_it),
        OVERFLOW_TEST(blocks_past_the_limit_hold_their_bytes_and_are_counted),
        OVERFLOW_TEST(the_overflow_has_its_limit_too),
        OVERFLOW_TEST(scattered_host_memory_serves_one_large_block),
        OVERFLOW_TEST(free_host_memory_on_both_sides_of_a_gap_makes_room_at_the_limit),
        OVERFLOW_TEST(new_blocks_return_to_the_device_once_it_has_room),
        OVERFLOW_TEST(a_loop_reuses_its_host_memory_in_stream_order),
        OVERFLOW_TEST(the_out_of_memory_handler_comes_first),
        OVERFLOW_TEST(plain_and_aligned_blocks_overflow_too),
        OVERFLOW_TEST(a_block_larger_than_the_device_overflows_from_a_full_device),
        OVERFLOW_TEST(a_capture_can_overflow),
        OVERFLOW_TEST(a_graph_reuses_the_host_memory_that_it_frees),
        OVERFLOW_TEST(a_trimmed_pool_can_overflow_from_a_device_that_others_have_filled),
        OVERFLOW_TEST(a_context_that_ends_takes_its_overflow_along),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
