/* Allocating and freeing while a graph is captured. */
#include "support/graph.h"

#include <pthread.h>

static void *allocate_and_free(void *victim)
{
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    void *pinned = NULL;
    EXPECT_OK(cuCtxSetCurrent(test_context));
    EXPECT_OK(cuThreadExchangeStreamCaptureMode(&mode));
    EXPECT_OK(cuMemFree(address_of(victim)));
    EXPECT_OK(cuMemFree(address_of(device_alloc(40 * MIB))));
    EXPECT_OK(cuMemAllocHost(&pinned, KIB));
    EXPECT_OK(cuMemFreeHost(pinned));
    return NULL;
}

TEST(a_capture_in_any_mode_survives_another_threads_memory_calls)
{
    for (size_t i = 0; i < SP_COUNT(capture_modes); i++) {
        void *target = device_alloc(MIB);
        void *victim = device_alloc(40 * MIB);
        CUstream stream = create_stream();
        assert_ok(cuCtxSynchronize());
        assert_ok(cuStreamBeginCapture(stream, capture_modes[i]));
        fill(target, MIB, 3, stream);
        on_new_thread(allocate_and_free, victim);
        CUgraphExec graph = end_capture(stream);
        assert_non_null(graph);
        assert_ok(cuGraphLaunch(graph, stream));
        assert_true(holds(target, MIB, 3));
        assert_ok(cuGraphExecDestroy(graph));
    }
}

TEST(the_capturing_thread_may_allocate_only_in_relaxed_mode)
{
    assert_ok(cuMemFree(address_of(device_alloc(MIB))));
    for (size_t i = 0; i < SP_COUNT(capture_modes); i++) {
        bool relaxed = capture_modes[i] == CU_STREAM_CAPTURE_MODE_RELAXED;
        CUstream stream = create_stream();
        CUdeviceptr address = 0;
        assert_ok(cuStreamBeginCapture(stream, capture_modes[i]));
        assert_int_equal(cuMemAlloc(&address, MIB),
                         relaxed ? 0 : CUDA_ERROR_STREAM_CAPTURE_UNSUPPORTED);
        CUgraphExec graph = end_capture(stream);
        assert_int_equal(graph != NULL, relaxed);
        assert_true(!graph || !cuGraphExecDestroy(graph));
        assert_ok(cuMemFree(address));
    }
}

static atomic_bool stop;

static void *churn(void *unused)
{
    EXPECT_OK(cuCtxSetCurrent(test_context));
    for (size_t size = 1; !stop; size = size * 7 % (32 * MIB)) {
        void *block = device_alloc(size);
        fill(block, 1, 1, CU_STREAM_PER_THREAD);
        EXPECT_OK(cuMemFree(address_of(block)));
    }
    return unused;
}

TEST(captures_begin_and_end_beside_a_busy_thread)
{
    void *target = device_alloc(KIB);
    CUstream stream = create_stream();
    pthread_t thread;
    size_t survivors = 0;
    assert_ok(pthread_create(&thread, NULL, churn, NULL));
    for (int round = 0; round < 500; round++) {
        EXPECT_OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_THREAD_LOCAL));
        fill(target, KIB, 1, stream);
        CUgraphExec graph = end_capture(stream);
        survivors += graph && !cuGraphExecDestroy(graph);
    }
    stop = true;
    assert_ok(pthread_join(thread, NULL));
    assert_int_equal(survivors, 500);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(a_capture_in_any_mode_survives_another_threads_memory_calls),
        DEVICE_TEST(the_capturing_thread_may_allocate_only_in_relaxed_mode),
        DEVICE_TEST(captures_begin_and_end_beside_a_busy_thread),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
