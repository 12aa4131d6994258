/* A process's idle memory reaches a neighbour that needs it, wherever that memory lies. */
#include "pool/private.h"
#include "support/graph.h"
#include "support/neighbour.h"

#include <pthread.h>
#include <unistd.h>

#define PER_THREAD CU_STREAM_PER_THREAD

/* Two of these do not fit. */
#define MOST percent(60)

static void take_most(void)
{
    void *block = NULL;
    if (!EXPECT_OK(streampool_malloc(&block, MOST))) {
        print_error("%s\n", streampool_last_error());
        return;
    }
    fill(block, MIB, 9, PER_THREAD);
    EXPECT(holds(block, MIB, 9));
    EXPECT_OK(streampool_free(block) || cuCtxSynchronize());
}

/* The role meets the test when its memory is free, and again when the test has had that memory. */
static void take_most_from(neighbour_t neighbour)
{
    meet(neighbour);
    take_most();
    meet(neighbour);
    finish(neighbour);
}

static void let_the_test_take_it(void)
{
    EXPECT(reserved_bytes() >= MOST);
    meet_the_test();
    meet_the_test();
}

/* ---- Linked ---- */

static void take_turns(void)
{
    void *kept = NULL;
    EXPECT_OK(streampool_malloc(&kept, KIB));
    fill(kept, KIB, 7, PER_THREAD);
    for (int turn = 0; turn < 2; turn++) {
        hoard(MOST);
        let_the_test_take_it();
    }
    EXPECT(holds(kept, KIB, 7));
}

TEST(two_processes_take_turns)
{
    neighbour_t neighbour = start_linked(take_turns);
    for (int turn = 0; turn < 2; turn++) {
        meet(neighbour);
        hoard(MOST);
        meet(neighbour);
    }
    finish(neighbour);
}

static void free_behind_a_kernel(void)
{
    void *block = NULL;
    EXPECT_OK(streampool_malloc(&block, MOST));
    endless_kernel(PER_THREAD);
    fill(block, MIB, 1, PER_THREAD);
    EXPECT_OK(streampool_free(block));
    meet_the_test();
    EXPECT(!test_is_waiting(200) && reserved_bytes() >= MOST);
    end_endless_kernels();
    meet_the_test();
    EXPECT_OK(cuCtxSynchronize());
}

TEST(memory_behind_a_fence_comes_once_its_work_has_finished)
{
    take_most_from(start_linked(free_behind_a_kernel));
}

static void hoard_beside_an_endless_kernel(void)
{
    hoard(MOST);
    endless_kernel(create_stream());
    let_the_test_take_it();
    streampool_stats_t stats;
    EXPECT(!streampool_get_stats(&stats, sizeof stats) && stats.context_syncs == 0);
    end_endless_kernels();
}

TEST(memory_that_is_safe_comes_with_no_wait_for_other_work)
{
    take_most_from(start_linked(hoard_beside_an_endless_kernel));
}

/* No fence follows a detached free, so the block stays in its stream's arena. */
static void leave_most_in_an_arena(void)
{
    void *block = NULL;
    CUstream stream = create_stream();
    EXPECT_OK(streampool_malloc_async(&block, MOST, stream));
    slow_kernel(stream);
    fill(block, MIB, 1, stream);
    EXPECT_OK(streampool_free_detached(block));
    EXPECT(reserved_bytes() >= MOST);
}

static void launch_and_capture_unannounced(void)
{
    void *result = device_alloc(2 * KIB);
    CUstream capturing = create_stream();
    CUstream busy = create_stream();
    leave_most_in_an_arena();
    EXPECT_OK(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    fill(result, KIB, 5, capturing);
    meet_the_test();
    while (!test_is_waiting(1))
        fill((char *)result + KIB, KIB, 6, busy);
    meet_the_test();
    CUgraphExec graph = end_capture(capturing);
    EXPECT(graph && !cuGraphLaunch(graph, capturing) && holds(result, KIB, 5));
    EXPECT_OK(cuGraphExecDestroy(graph));
}

TEST(an_arenas_memory_comes_from_a_process_that_launches_and_captures_unannounced)
{
    take_most_from(start_linked(launch_and_capture_unannounced));
}

/* A framework's program may order the second stream only before its next allocation. */
static void hold_what_a_second_stream_uses(void)
{
    void *block = NULL;
    CUstream second = create_stream();
    EXPECT_OK(streampool_malloc_async(&block, KIB, second));
    EXPECT_OK(streampool_malloc_async(&block, MOST, CU_STREAM_LEGACY));
    slow_kernel(second);
    fill(block, MIB, 1, second);
    sp_hold_until_next_allocation(block);
    EXPECT_OK(streampool_free_async(block, CU_STREAM_LEGACY));
    let_the_test_take_it();
    EXPECT_OK(cuCtxSynchronize());
}

TEST(a_frameworks_memory_comes_after_the_work_of_every_stream)
{
    take_most_from(start_linked(hold_what_a_second_stream_uses));
}

static void announce_captures(void)
{
    void *block = NULL;
    streampool_stats_t stats;
    EXPECT_OK(streampool_set_option("captures", "announced"));
    EXPECT_OK(streampool_malloc_async(&block, MOST, create_stream()) ||
              streampool_free_detached(block));
    let_the_test_take_it();
    EXPECT(!streampool_get_stats(&stats, sizeof stats) && stats.context_syncs == 0);
}

TEST(a_process_that_announces_its_captures_is_never_held_up)
{
    take_most_from(start_linked(announce_captures));
}

static void leave_a_slab(void)
{
    void *block = NULL;
    EXPECT_OK(streampool_malloc_sync(&block, MOST) || streampool_free_sync(block));
    let_the_test_take_it();
}

TEST(an_idle_slab_comes)
{
    take_most_from(start_linked(leave_a_slab));
}

static void churn_beside_idle_pages(void)
{
    void *blocks[64] = {0};
    hoard(MOST);
    meet_the_test();
    for (size_t i = 0; i % SP_COUNT(blocks) || !test_is_waiting(0); i++) {
        void **block = &blocks[i % SP_COUNT(blocks)];
        EXPECT_OK(streampool_free(*block) || streampool_malloc(block, MIB + i % 7 * MIB));
        fill(*block, 1, 1, PER_THREAD);
    }
    meet_the_test();
}

TEST(memory_comes_from_a_process_that_keeps_allocating)
{
    take_most_from(start_linked(churn_beside_idle_pages));
}

static void *resume_soon(void *unused)
{
    await_waiter();
    meet_the_test();
    usleep(100000);
    sim_resume();
    return unused;
}

/* This free leaves a surplus, and unmaps that itself. */
static void unmap_slowly(void)
{
    void *block = NULL;
    pthread_t thread;
    sim_pause_in("cuMemUnmap");
    EXPECT_OK(streampool_malloc(&block, MOST) || pthread_create(&thread, NULL, resume_soon, NULL) ||
              streampool_free(block) || pthread_join(thread, NULL));
    meet_the_test();
}

TEST(memory_that_is_already_on_its_way_back_is_waited_for)
{
    NEEDS_SIMULATOR();
    take_most_from(start_linked(unmap_slowly));
}

static void destroy_a_graph(void)
{
    void *block = NULL;
    EXPECT_OK(cuStreamBeginCapture(PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL));
    EXPECT_OK(streampool_malloc(&block, MOST));
    fill(block, MIB, 1, PER_THREAD);
    EXPECT_OK(streampool_free(block));
    CUgraphExec graph = end_capture(PER_THREAD);
    EXPECT_OK(cuGraphLaunch(graph, PER_THREAD) || cuCtxSynchronize() || cuGraphExecDestroy(graph));
    let_the_test_take_it();
}

TEST(the_memory_of_a_destroyed_graph_comes)
{
    take_most_from(start_linked(destroy_a_graph));
}

/* Such a context can end at any moment, so only its reserve is in reach. */
static void hoard_in_a_context_of_its_own(void)
{
    void *block = NULL;
    CUcontext context = create_context(0);
    hoard(MOST);
    EXPECT_OK(streampool_malloc(&block, MOST) || streampool_free_sync(block));
    let_the_test_take_it();
    EXPECT_OK(cuCtxDestroy(context));
}

TEST(idle_pages_come_from_a_context_that_is_not_the_primary_one)
{
    take_most_from(start_linked(hoard_in_a_context_of_its_own));
}

static void reset_the_device(void)
{
    void *block = NULL;
    EXPECT_OK(streampool_malloc(&block, MOST) || cuDevicePrimaryCtxReset(0));
    meet_the_test();
    meet_the_test();
}

TEST(the_pages_of_a_reset_device_come)
{
    take_most_from(start_linked(reset_the_device));
}

/* ---- Preloaded ---- */

/* On the simulator too, this call counts as a launch. */
static void launch(CUstream stream)
{
    CUevent event = NULL;
    EXPECT_OK(cuEventCreate(&event, 0) || cuStreamWaitEvent(stream, event, 0) ||
              cuEventDestroy(event));
}

static void keep_launching(void)
{
    CUstream stream = create_stream();
    EXPECT_OK(cuMemFree(address_of(device_alloc(MOST))));
    EXPECT(reserved_bytes() >= MOST);
    meet_the_test();
    while (!test_is_waiting(0)) {
        launch(stream);
        slow_kernel(stream);
        usleep(20000);
        EXPECT_OK(cuStreamSynchronize(stream));
    }
    meet_the_test();
}

TEST(a_slab_comes_from_a_preloaded_process_that_keeps_launching)
{
    take_most_from(start_preloaded(keep_launching));
}

/* A cuMemFree on the pool's thread would hold up the launch that the kernel is waiting for. */
static void wait_for_a_later_launch(void)
{
    CUstream stream = create_stream();
    EXPECT_OK(cuMemFree(address_of(device_alloc(MOST))));
    endless_kernel(create_stream());
    size_t frees = on_simulator() ? sim_calls("cuMemFree") : 0;
    meet_the_test();
    usleep(200000);
    launch(stream);
    EXPECT(!on_simulator() || sim_calls("cuMemFree") == frees);
    end_endless_kernels();
    meet_the_test();
}

TEST(a_preloaded_kernel_that_waits_for_a_later_launch_gets_that_launch)
{
    take_most_from(start_preloaded(wait_for_a_later_launch));
}

static void capture_for_a_while(void)
{
    CUstream stream = create_stream();
    EXPECT_OK(cuMemFree(address_of(device_alloc(MOST))));
    EXPECT_OK(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    meet_the_test();
    usleep(100000);
    CUgraphExec graph = end_capture(stream);
    EXPECT(graph && !cuGraphExecDestroy(graph));
    meet_the_test();
}

TEST(a_preloaded_capture_is_waited_out)
{
    take_most_from(start_preloaded(capture_for_a_while));
}

static void allocate_in_every_way(void)
{
    CUdeviceptr address = 0;
    size_t pitch = 0;
    CUmemGenericAllocationHandle chunk = 0;
    CUmemAllocationProp kind = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    for (int way = 0; way < 4; way++) {
        meet_the_test();
        if (way == 0)
            EXPECT_OK(cuMemAlloc(&address, MOST) || cuMemFree(address));
        else if (way == 1)
            EXPECT_OK(cuMemAllocAsync(&address, MOST, NULL) || cuMemFreeAsync(address, NULL));
        else if (way == 2)
            EXPECT_OK(cuMemCreate(&chunk, MOST, &kind, 0) || cuMemRelease(chunk));
        else
            EXPECT_OK(cuMemAllocPitch(&address, &pitch, MIB, MOST / MIB, 4) || cuMemFree(address));
        meet_the_test();
    }
}

TEST(a_preloaded_process_asks_whether_or_not_the_pool_serves_the_call)
{
    neighbour_t neighbour = start_preloaded(allocate_in_every_way);
    for (int way = 0; way < 4; way++) {
        hoard(MOST);
        meet(neighbour);
        meet(neighbour);
    }
    finish(neighbour);
}

static void make_a_context(void)
{
    CUcontext context = NULL;
    meet_the_test();
    sim_inject("cuDevicePrimaryCtxRetain", 0, 1, CUDA_ERROR_OUT_OF_MEMORY);
    EXPECT_OK(cuCtxSetCurrent(NULL) || cuDevicePrimaryCtxRetain(&context, 0));
}

TEST(a_preloaded_process_asks_for_a_call_that_does_not_say_its_size)
{
    NEEDS_SIMULATOR();
    neighbour_t neighbour = start_preloaded(make_a_context);
    hoard(MOST);
    meet(neighbour);
    finish(neighbour);
    assert_int_equal(reserved_bytes(), 0);
}

int main(int argc, char **argv)
{
    (void)argc;
    neighbours_begin(argv);
    make_the_device_small();
    const struct CMUnitTest tests[] = {
        NEIGHBOUR_TEST(two_processes_take_turns),
        NEIGHBOUR_TEST(memory_behind_a_fence_comes_once_its_work_has_finished),
        NEIGHBOUR_TEST(memory_that_is_safe_comes_with_no_wait_for_other_work),
        NEIGHBOUR_TEST(
            an_arenas_memory_comes_from_a_process_that_launches_and_captures_unannounced),
        NEIGHBOUR_TEST(a_process_that_announces_its_captures_is_never_held_up),
        NEIGHBOUR_TEST(a_frameworks_memory_comes_after_the_work_of_every_stream),
        NEIGHBOUR_TEST(an_idle_slab_comes),
        NEIGHBOUR_TEST(memory_comes_from_a_process_that_keeps_allocating),
        NEIGHBOUR_TEST(memory_that_is_already_on_its_way_back_is_waited_for),
        NEIGHBOUR_TEST(the_memory_of_a_destroyed_graph_comes),
        NEIGHBOUR_TEST(idle_pages_come_from_a_context_that_is_not_the_primary_one),
        NEIGHBOUR_TEST(the_pages_of_a_reset_device_come),
        NEIGHBOUR_TEST(a_slab_comes_from_a_preloaded_process_that_keeps_launching),
        NEIGHBOUR_TEST(a_preloaded_kernel_that_waits_for_a_later_launch_gets_that_launch),
        NEIGHBOUR_TEST(a_preloaded_capture_is_waited_out),
        NEIGHBOUR_TEST(a_preloaded_process_asks_whether_or_not_the_pool_serves_the_call),
        NEIGHBOUR_TEST(a_preloaded_process_asks_for_a_call_that_does_not_say_its_size),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
