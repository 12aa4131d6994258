/* The passthrough option, for the linked calls. The driver's own answers are the judge. */
#include "support/graph.h"
#include "support/pool.h"

#include <stdlib.h>
#include <streampool/host.h>

static const size_t sizes[] = {1, 512, 1000, 5000, MIB - 1, MIB + 1, 33 * MIB};

/* The size of the driver's allocation that starts at the block, or 0 if there is none. */
static size_t drivers_size(const void *block)
{
    CUdeviceptr start = 0;
    size_t size = 0;
    bool found =
        !cuPointerGetAttribute(&start, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, address_of(block)) &&
        !cuPointerGetAttribute(&size, CU_POINTER_ATTRIBUTE_RANGE_SIZE, address_of(block));
    return found && start == address_of(block) ? size : 0;
}

TEST(each_block_is_an_allocation_of_its_own_size_that_its_free_returns)
{
    streampool_status_t (*const frees[])(void *) = {streampool_free, streampool_drop,
                                                    streampool_free_detached, streampool_free_sync};
    const CUstream streams[] = {PER_THREAD, CU_STREAM_LEGACY, create_stream(), NULL};
    assert_ok(streampool_set_option("initial_size", "64MiB"));
    void *neighbour = allocate(100, PER_THREAD);
    for (size_t i = 0; i < 1100; i++) { /* enough for a thread to earn the fast path */
        void *block = NULL;
        size_t size = sizes[i % SP_COUNT(sizes)];
        CUstream stream = streams[i < 200 ? i / SP_COUNT(frees) % SP_COUNT(streams) : 0];
        assert_ok(stream ? streampool_malloc_async(&block, size, stream)
                         : streampool_malloc_sync(&block, size));
        assert_int_equal(drivers_size(block), size);
        assert_int_equal(stats().reserved_bytes, stats().live_bytes);
        fill(block, 1, 1, stream ? stream : PER_THREAD);
        assert_ok(frees[stream == streams[2] ? 2 : i % SP_COUNT(frees)](block));
        assert_int_equal(drivers_size(block), 0);
    }
    assert_ok(streampool_free(neighbour));
    assert_int_equal(stats().reserved_bytes, 0);
}

TEST(an_aligned_block_shares_its_allocation_with_no_other)
{
    void *aligned = NULL;
    assert_ok(streampool_malloc_aligned(&aligned, 100, 4 * MIB, PER_THREAD));
    assert_int_equal(address_of(aligned) % (4 * MIB), 0);
    fill(aligned, 100, 1, PER_THREAD);
    assert_int_equal(drivers_size(allocate(100, PER_THREAD)), 100);
    assert_ok(streampool_free(aligned));
    assert_int_equal(stats().reserved_bytes, 512);
}

TEST(the_limit_still_holds)
{
    void *block = NULL;
    assert_ok(streampool_set_option("max_size", "8MiB"));
    allocate(8 * MIB, PER_THREAD);
    assert_int_equal(streampool_malloc(&block, 1), STREAMPOOL_ERROR_OUT_OF_MEMORY);
}

TEST(a_block_past_the_limit_can_still_overflow)
{
    assert_ok(streampool_set_option("max_size", "8MiB"));
    assert_ok(streampool_set_option("overflow_size", "8MiB"));
    assert_ok(streampool_set_option("log", "off"));
    allocate(8 * MIB, PER_THREAD);
    for (unsigned char turn = 0; turn < 3; turn++) {
        void *block = allocate(5 * MIB + 1, PER_THREAD);
        fill(block, 5 * MIB + 1, turn, PER_THREAD);
        assert_true(holds(block, 5 * MIB + 1, turn));
        assert_in_range(stats().overflow_bytes, 6 * MIB, 8 * MIB);
        assert_ok(streampool_free(block));
        assert_int_equal(stats().overflow_bytes, 0);
    }
}

TEST(a_graph_keeps_each_of_its_blocks_until_it_is_gone)
{
    assert_ok(cuStreamBeginCapture(PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL));
    void *first = allocate(1000, PER_THREAD);
    fill(first, 1000, 1, PER_THREAD);
    assert_ok(streampool_free(first));
    void *second = allocate(1024, PER_THREAD);
    assert_ok(streampool_free(second));
    CUgraphExec graph = end_capture(PER_THREAD);
    assert_true(graph && drivers_size(first) == 1000 && drivers_size(second) == 1024);
    assert_ok(cuGraphLaunch(graph, PER_THREAD));
    assert_ok(cuGraphExecDestroy(graph));
    assert_ok(streampool_free(allocate(1, PER_THREAD)));
    assert_int_equal(stats().reserved_bytes, 0);
}

static void free_block(void *block)
{
    EXPECT_OK(streampool_free(block));
}

TEST(a_block_freed_in_a_host_callback_goes_back_with_the_next_free)
{
    assert_ok(cuLaunchHostFunc(PER_THREAD, free_block, allocate(MIB, PER_THREAD)));
    assert_ok(cuStreamSynchronize(PER_THREAD));
    void *next = allocate(1000, PER_THREAD);
    assert_int_equal(drivers_size(next), 1000);
    assert_ok(streampool_free(next));
    assert_int_equal(stats().reserved_bytes, 0);
}

TEST(pinned_blocks_are_not_pooled_either)
{
    for (size_t i = 0; i < SP_COUNT(sizes); i++) {
        void *block = NULL;
        assert_ok(streampool_host_malloc(&block, sizes[i], 0));
        assert_int_equal(drivers_size(block), sizes[i]);
        assert_ok(streampool_host_free_async(block, PER_THREAD));
        assert_int_equal(drivers_size(block), 0);
    }
}

int main(void)
{
    setenv("STREAMPOOL_PASSTHROUGH", "on", 1);
    const struct CMUnitTest tests[] = {
        POOL_TEST(each_block_is_an_allocation_of_its_own_size_that_its_free_returns),
        POOL_TEST(an_aligned_block_shares_its_allocation_with_no_other),
        POOL_TEST(the_limit_still_holds),
        POOL_TEST(a_block_past_the_limit_can_still_overflow),
        POOL_TEST(a_graph_keeps_each_of_its_blocks_until_it_is_gone),
        POOL_TEST(a_block_freed_in_a_host_callback_goes_back_with_the_next_free),
        POOL_TEST(pinned_blocks_are_not_pooled_either),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
