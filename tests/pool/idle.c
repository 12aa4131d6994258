/* The idle thread in a linked program, where the pool sees neither captures nor launches. */
#include "support/pool.h"

#include <unistd.h>

/* The thread polls fences only in a primary context. */
static int setup(void **state)
{
    int failed = pool_setup(state) || streampool_set_option("idle_time", "20ms") ||
                 cuCtxDestroy(test_context) || cuDevicePrimaryCtxRetain(&test_context, 0) ||
                 cuCtxPushCurrent(test_context);
    load_slow_kernel();
    return failed;
}

static int teardown(void **state)
{
    EXPECT_OK(cuDevicePrimaryCtxReset(0) || cuCtxPopCurrent(NULL));
    test_context = create_context(0);
    return pool_teardown(state);
}

static bool reserved_falls_to(uint64_t most)
{
    for (int tries = 0; tries < 2000 && stats().reserved_bytes > most; tries++)
        usleep(10000);
    return stats().reserved_bytes <= most;
}

TEST(idle_pages_go_back_while_a_kernel_runs_and_a_graph_is_captured)
{
    CUstream capturing = NULL;
    CUgraph graph = NULL;
    void *kept = allocate(MIB, PER_THREAD);
    fill(kept, MIB, 7, PER_THREAD);
    assert_ok(cuStreamCreate(&capturing, CU_STREAM_DEFAULT));
    endless_kernel(create_stream());
    assert_ok(streampool_free(allocate(GIB, PER_THREAD)));
    assert_ok(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_true(reserved_falls_to(2 * MIB));
    assert_ok(cuStreamEndCapture(capturing, &graph) || cuGraphDestroy(graph));
    end_endless_kernels();
    assert_true(holds(kept, MIB, 7));
    assert_int_equal(stats().context_syncs, 0);
}

TEST(pages_with_queued_work_stay)
{
    void *block = allocate(256 * MIB, PER_THREAD);
    endless_kernel(PER_THREAD);
    fill(block, KIB, 1, PER_THREAD);
    assert_ok(streampool_free(block));
    usleep(200000);
    assert_int_equal(stats().reserved_bytes, 256 * MIB);
    end_endless_kernels();
    assert_true(reserved_falls_to(0));
}

TEST(a_busy_pool_gives_back_what_it_does_not_touch)
{
    assert_ok(streampool_free(allocate(GIB, PER_THREAD)));
    for (int tries = 0; tries < 20000 && stats().reserved_bytes > 128 * MIB; tries++) {
        assert_ok(streampool_free(allocate(40 * MIB, PER_THREAD)));
        usleep(1000);
    }
    assert_in_range(stats().reserved_bytes, 0, 128 * MIB);
}

TEST(the_pages_of_a_reset_device_go_back_with_no_further_call)
{
    void *block = allocate(GIB, PER_THREAD);
    unsigned type = 0;
    assert_ok(cuDevicePrimaryCtxReset(0));
    int tries = 0;
    while (!cuPointerGetAttribute(&type, CU_POINTER_ATTRIBUTE_MEMORY_TYPE, address_of(block)) &&
           tries++ < 2000)
        usleep(10000);
    assert_in_range(tries, 0, 2000);
}

#define IDLE_TEST(name) cmocka_unit_test_setup_teardown(name, setup, teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        IDLE_TEST(idle_pages_go_back_while_a_kernel_runs_and_a_graph_is_captured),
        IDLE_TEST(pages_with_queued_work_stay),
        IDLE_TEST(a_busy_pool_gives_back_what_it_does_not_touch),
        IDLE_TEST(the_pages_of_a_reset_device_go_back_with_no_further_call),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
