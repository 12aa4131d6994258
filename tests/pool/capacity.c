/* Growth, limits, trim and reclaim. */
#include "pool/private.h"
#include "support/pool.h"

#include <pthread.h>

TEST(freed_blocks_merge_and_split_again)
{
    fix_size("8MiB");
    void *blocks[128];
    for (size_t i = 0; i < 128; i++)
        blocks[i] = allocate(64 * KIB, PER_THREAD);
    for (size_t i = 0; i < 128; i++)
        assert_ok(streampool_free(blocks[i * 37 % 128]));
    assert_ok(streampool_free(allocate(8 * MIB, PER_THREAD)));
    assert_non_null(allocate(3 * MIB, PER_THREAD));
    assert_non_null(allocate(5 * MIB, PER_THREAD));
    assert_int_equal(stats().context_syncs, 0);
}

TEST(neighbours_freed_on_two_streams_serve_their_sum)
{
    fix_size("8MiB");
    actor_t *a = actor_start();
    actor_t *b = actor_start();
    void *left = actor_malloc(a, 4 * MIB);
    void *right = actor_malloc(b, 4 * MIB);
    actor_fill_late(a, left, 4 * MIB, 1);
    actor_fill_late(b, right, 4 * MIB, 2);
    actor_free(a, left);
    actor_free(b, right);

    void *sum = allocate(8 * MIB, PER_THREAD);
    fill(sum, 8 * MIB, 3, PER_THREAD);
    assert_true(holds(sum, 8 * MIB, 3));
    assert_int_equal(stats().slabs_taken, 1);
    actor_exit(a);
    actor_exit(b);
}

TEST(fenced_neighbours_serve_their_sum_even_with_room_to_grow)
{
    assert_ok(streampool_set_option("initial_size", "72MiB"));
    CUstream streams[] = {create_stream(), create_stream(), PER_THREAD};
    void *blocks[] = {allocate(32 * MIB, streams[0]), allocate(32 * MIB, streams[1]),
                      allocate(8 * MIB, streams[2])};
    for (size_t i = 0; i < 3; i++)
        assert_ok(streampool_free_async(blocks[i], streams[i]));
    assert_ok(cuCtxSynchronize());
    assert_non_null(allocate(72 * MIB, PER_THREAD));
    assert_int_equal(stats().slabs_taken, 1);
    assert_int_equal(stats().context_syncs, 0);
}

/* Fills a slab of 96 MiB with three blocks, each freed behind a slow kernel on its own stream. */
static void leave_thirds_pending(void)
{
    assert_ok(streampool_set_option("initial_size", "96MiB"));
    CUstream streams[] = {create_stream(), create_stream(), create_stream()};
    void *blocks[3];
    for (size_t i = 0; i < 3; i++)
        blocks[i] = allocate(32 * MIB, streams[i]);
    for (size_t i = 0; i < 3; i++) {
        slow_kernel(streams[i]);
        fill(blocks[i], 32 * MIB, 1, streams[i]);
        assert_ok(streampool_free_async(blocks[i], streams[i]));
    }
}

TEST(pending_neighbours_serve_their_sum_when_much_is_pending)
{
    leave_thirds_pending();
    void *sum = allocate(96 * MIB, PER_THREAD);
    fill(sum, 96 * MIB, 2, PER_THREAD);
    assert_true(holds(sum, 96 * MIB, 2));
    assert_int_equal(stats().fence_waits, 3);
    assert_int_equal(stats().slabs_taken, 1);
    assert_int_equal(stats().context_syncs, 0);
}

TEST(a_request_that_no_slab_could_hold_waits_for_no_stream)
{
    leave_thirds_pending();
    assert_non_null(allocate(97 * MIB, PER_THREAD));
    assert_int_equal(stats().fence_waits, 0);
}

TEST(after_a_producer_and_a_consumer_park_a_large_request_succeeds)
{
    enum {
        IN_FLIGHT = 102 /* of 2 MiB on average: 80% of the limit */
    };
    assert_ok(streampool_set_option("max_size", "256MiB"));
    actor_t *producer = actor_start();
    actor_t *consumer = actor_start();
    void *queue[IN_FLIGHT] = {0};
    for (size_t i = 0; i < 4000; i++) {
        actor_free(consumer, queue[i % IN_FLIGHT]);
        queue[i % IN_FLIGHT] = actor_malloc(producer, MIB + i * 7 % 9 * 256 * KIB);
        assert_non_null(queue[i % IN_FLIGHT]);
    }
    for (size_t i = 0; i < IN_FLIGHT; i++)
        actor_free(consumer, queue[i]);
    assert_non_null(allocate(250 * MIB, PER_THREAD));
    assert_in_range(stats().peak_reserved_bytes, 250 * MIB, 256 * MIB);
    actor_exit(producer);
    actor_exit(consumer);
}

TEST(a_producer_far_ahead_of_the_device_does_not_grow_for_ever)
{
    NEEDS_SIMULATOR();
    CUstream producer = create_stream();
    CUstream consumer = create_stream();
    sim_block(consumer);
    for (int i = 0; i < 500; i++)
        assert_ok(streampool_free_async(allocate(8 * MIB, producer), consumer));
    assert_in_range(stats().peak_reserved_bytes, 8 * MIB, 128 * MIB);
}

TEST(uneven_requests_reach_nearly_all_of_the_device)
{
    size_t capacity = device_free_bytes();
    size_t live = 0;
    void *block = NULL;
    for (size_t i = 1;; i++) {
        size_t size = capacity / 1000 * (1 + i * 7 % 23) + i;
        if (streampool_malloc(&block, size))
            break;
        live += size;
    }
    assert_contains(streampool_last_error(), "the device's size");
    assert_contains(streampool_last_error(), "To try: the device is full");
    assert_in_range(live, capacity / 100 * 95, capacity);
}

/* As under a framework's own cache, which frees nothing. */
TEST(a_pool_that_only_fills_up_reserves_no_more_than_the_driver_would)
{
    static const size_t sizes[] = {9 * MIB, 5 * MIB, 100 * MIB + 1, 12 * MIB};
    size_t bare = 0;
    for (size_t i = 0; i < 200; i++) {
        void *block = NULL;
        assert_ok(streampool_malloc_sync(&block, sizes[i / 50]));
        assert_ok(streampool_malloc_sync(&block, KIB));
        assert_ok(streampool_free_sync(block));
        bare += sp_align_up(sizes[i / 50], 2 * MIB);
    }
    assert_in_range(stats().reserved_bytes, 0, bare);
}

/* As cuRAND does under a cache, for each generator that it makes. */
TEST(small_blocks_that_come_and_go_do_not_make_a_filling_pool_larger)
{
    for (size_t filled = 64 * MIB; filled <= 2 * GIB; filled += 64 * MIB) {
        void *block = NULL;
        for (int i = 0; i < 400; i++) {
            assert_ok(streampool_malloc_sync(&block, 192 * KIB));
            assert_ok(streampool_free_sync(block));
        }
        assert_ok(streampool_malloc_sync(&block, 64 * MIB));
        assert_in_range(stats().reserved_bytes, filled, filled + 32 * MIB);
    }
}

TEST(a_freed_neighbour_does_not_drag_the_reserve_behind_a_fence)
{
    NEEDS_SIMULATOR();
    assert_ok(streampool_set_option("initial_size", "4GiB"));
    sim_block(PER_THREAD);
    assert_ok(streampool_free(allocate(32 * MIB, PER_THREAD)));
    assert_non_null(allocate(48 * MIB, PER_THREAD));
    assert_int_equal(stats().pending_bytes, 0);
    sim_resume();
}

TEST(what_is_safe_for_all_is_not_fenced_again_for_a_small_request)
{
    NEEDS_SIMULATOR();
    assert_ok(streampool_free(allocate(GIB, PER_THREAD)));
    sim_block(PER_THREAD);
    assert_non_null(allocate(KIB, PER_THREAD));
    assert_int_equal(stats().pending_bytes, 0);
    sim_resume();
}

TEST(small_requests_behind_a_large_pending_range_share_a_fence)
{
    NEEDS_SIMULATOR();
    sim_block(PER_THREAD);
    assert_ok(streampool_free(allocate(100 * MIB, PER_THREAD)));
    for (int i = 0; i < 1000; i++)
        assert_non_null(allocate(KIB, PER_THREAD));
    assert_int_equal(stats().fences_recorded, 2);
    assert_int_equal(stats().slabs_taken, 1);
    sim_resume();
}

TEST(only_a_large_request_past_half_of_a_limit_takes_the_rest)
{
    use_backing("plain");
    assert_ok(streampool_set_option("max_size", "1280MiB"));
    assert_non_null(allocate(600 * MIB, PER_THREAD));
    for (int i = 0; i < 3; i++)
        assert_non_null(allocate(20 * MIB, PER_THREAD));
    assert_int_equal(stats().reserved_bytes, 660 * MIB);
    assert_non_null(allocate(100 * MIB, PER_THREAD));
    assert_int_equal(stats().reserved_bytes, 1280 * MIB);
}

TEST(growth_falls_back_to_the_exact_size)
{
    NEEDS_SIMULATOR();
    CUdeviceptr ballast = 0;
    assert_ok(cuMemAlloc(&ballast, device_free_bytes() - 6 * MIB));
    assert_non_null(allocate(5 * MIB, PER_THREAD));
    assert_int_equal(stats().reserved_bytes, 6 * MIB);
}

TEST(the_limit_is_exact_and_running_out_loses_nothing)
{
    assert_ok(streampool_set_option("max_size", "41MiB"));
    void *first = allocate(40 * MIB, PER_THREAD);
    void *second = allocate(MIB, PER_THREAD);
    void *third = NULL;
    fill(first, 40 * MIB, 7, PER_THREAD);
    assert_int_equal(streampool_malloc(&third, 1), STREAMPOOL_ERROR_OUT_OF_MEMORY);
    assert_contains(streampool_last_error(), "41 MiB live");
    assert_contains(streampool_last_error(), "max_size is 41 MiB");
    assert_null(third);
    assert_int_equal(stats().failed_allocations, 1);
    assert_true(holds(first, 40 * MIB, 7));
    assert_ok(streampool_free(second));
    assert_ok(streampool_malloc(&third, 1));
}

TEST(running_out_says_where_the_memory_is_and_what_to_try)
{
    fix_size("64MiB");
    void *blocks[4];
    for (size_t i = 0; i < 4; i++)
        blocks[i] = allocate(16 * MIB, PER_THREAD);
    assert_ok(streampool_free(blocks[0]));
    assert_ok(streampool_free(blocks[2]));
    assert_int_equal(streampool_malloc(blocks, 20 * MIB), STREAMPOOL_ERROR_OUT_OF_MEMORY);
    assert_contains(streampool_last_error(),
                    "no room for 20 MiB on device 0: 32 MiB live, 32 MiB cached, 0 B pending; the "
                    "largest free block is 16 MiB, the driver has ");
    assert_contains(streampool_last_error(), "max_size is 64 MiB. To try: live blocks split");
    assert_int_equal(streampool_malloc(blocks, 40 * MIB), STREAMPOOL_ERROR_OUT_OF_MEMORY);
    assert_contains(streampool_last_error(), "To try: raise max_size");
}

TEST(running_out_blames_other_users_of_the_device_and_not_a_few_holes)
{
    NEEDS_SIMULATOR();
    use_backing("plain");
    CUdeviceptr others = 0;
    void *block = NULL;
    assert_ok(cuMemAlloc(&others, 79 * GIB));
    while (!streampool_malloc(&block, 5 * MIB))
        continue;
    assert_true(stats().cached_bytes > 5 * MIB);
    assert_contains(streampool_last_error(), "To try: much of the device is in other hands");
}

TEST(running_out_blames_a_process_that_maps_a_freed_slab)
{
    sp_loan_t loan;
    assert_ok(streampool_set_option("initial_size", "32MiB"));
    assert_ok(streampool_set_option("max_size", "64MiB"));
    void *block = allocate(30 * MIB, PER_THREAD);
    assert_ok(sp_loan_begin(&loan, block, 1));
    assert_true(loan.in_initial_slab);
    sp_loan_pin_slab(&loan);
    sp_loan_end(&loan);
    assert_ok(streampool_free(block));
    assert_int_equal(streampool_malloc(&block, 48 * MIB), STREAMPOOL_ERROR_OUT_OF_MEMORY);
    assert_contains(streampool_last_error(), "To try: peers may still map");
}

TEST(blocks_for_any_stream_of_ever_new_sizes_do_not_pile_up)
{
    size_t total = device_free_bytes();
    for (size_t size = total / 100; size < total / 10; size += size / 4) {
        void *block = NULL;
        assert_ok(streampool_malloc_sync(&block, size) || streampool_drop(block));
    }
    assert_in_range(stats().peak_reserved_bytes, 1, total / 4);
}

TEST(a_block_for_any_stream_may_be_cut_up_by_the_stream_that_frees_it)
{
    use_backing("plain");
    assert_ok(streampool_free(allocate(KIB, PER_THREAD)) || streampool_trim(0));
    void *blocks[2];
    assert_ok(streampool_malloc_sync(&blocks[0], 3 * MIB) ||
              streampool_malloc_sync(&blocks[1], 4608));
    assert_ok(streampool_free(blocks[0]) || streampool_free(blocks[1]));
    assert_ptr_not_equal(allocate(5 * KIB, PER_THREAD), blocks[1]);
    assert_non_null(allocate(2 * MIB, PER_THREAD));
    assert_int_equal(stats().slabs_taken, 3);
}

TEST(a_share_is_of_the_device)
{
    size_t total = 0;
    void *block = NULL;
    assert_ok(cuDeviceTotalMem(&total, 0));
    assert_ok(streampool_set_option("max_size", "1%"));
    assert_int_equal(streampool_malloc(&block, total / 99), STREAMPOOL_ERROR_OUT_OF_MEMORY);
    assert_ok(streampool_malloc(&block, total / 101));
}

TEST(trim_returns_idle_slabs_and_keeps_the_initial_one)
{
    use_backing("plain");
    assert_ok(streampool_set_option("initial_size", "64MiB"));
    actor_t *parked = actor_start();
    actor_free(parked, actor_malloc(parked, KIB));
    assert_int_equal(stats().reserved_bytes, 64 * MIB);
    void *blocks[3];
    for (size_t i = 0; i < 3; i++)
        blocks[i] = allocate(100 * MIB, PER_THREAD);
    assert_ok(streampool_free(blocks[0]));
    assert_ok(streampool_free(blocks[2]));

    assert_ok(streampool_trim(200 * MIB));
    assert_int_equal(stats().reserved_bytes, 264 * MIB);
    size_t before = device_free_bytes();
    assert_ok(streampool_trim(0));
    assert_int_equal(stats().reserved_bytes, 164 * MIB);
    assert_int_equal(device_free_bytes(), before + 100 * MIB);
    assert_ok(streampool_free(blocks[1]));
    assert_ok(streampool_trim(0));
    assert_int_equal(stats().reserved_bytes, 64 * MIB);
    actor_exit(parked);
}

TEST(an_initial_size_that_does_not_fit_is_passed_over)
{
    use_backing("plain");
    assert_ok(streampool_set_option("log", "off"));
    assert_ok(streampool_set_option("initial_size", "10TiB"));
    assert_non_null(allocate(KIB, PER_THREAD));
    assert_int_equal(stats().reserved_bytes, 16 * MIB);
}

TEST(even_the_initial_slab_goes_before_running_out)
{
    assert_ok(streampool_set_option("initial_size", "64MiB"));
    assert_ok(streampool_set_option("max_size", "100MiB"));
    assert_ok(streampool_free(allocate(KIB, PER_THREAD)));
    assert_non_null(allocate(100 * MIB, PER_THREAD));
    assert_int_equal(stats().slabs_returned, 1);
}

static int free_the_victim(size_t size, void *victim)
{
    void *block = *(void **)victim;
    *(void **)victim = NULL;
    return EXPECT(size == 6 * MIB) && block && EXPECT_OK(streampool_free(block));
}

TEST(the_handler_can_make_room)
{
    fix_size("8MiB");
    void *victim = allocate(4 * MIB, PER_THREAD);
    void *block = NULL;
    streampool_set_oom_handler(free_the_victim, &victim);
    assert_ok(streampool_malloc(&block, 6 * MIB));
    assert_null(victim);
    assert_int_equal(streampool_malloc(&block, 6 * MIB), STREAMPOOL_ERROR_OUT_OF_MEMORY);
}

static void *frameworks_cache;

static bool empty_the_frameworks_cache(void)
{
    return free_the_victim(6 * MIB, &frameworks_cache);
}

TEST(a_framework_can_make_room_and_sees_the_pool_change)
{
    assert_ok(streampool_set_option("max_size", "8MiB"));
    frameworks_cache = allocate(4 * MIB, PER_THREAD);
    assert_int_equal(sp_block_weigh(frameworks_cache).size, 4 * MIB);
    sp_shortage_set_relief(empty_the_frameworks_cache);
    sp_weight_t after = sp_block_weigh(allocate(6 * MIB, PER_THREAD));
    sp_shortage_set_relief(NULL);
    assert_null(frameworks_cache);
    assert_int_equal(after.size, stats().live_bytes);
    assert_int_equal(after.pool_changes, stats().slabs_taken + stats().slabs_returned);
}

/* Uses so many streams that the thread forgets the one that is allocating. */
static int free_late_on_a_new_stream(size_t size, void *victim)
{
    void *block = *(void **)victim;
    *(void **)victim = NULL;
    CUstream last = NULL;
    for (int i = 0; block && i < 200; i++) {
        streampool_binding_t *binding = NULL;
        EXPECT_OK(streampool_bind(&binding, last = create_stream()));
        EXPECT_OK(streampool_unbind(binding));
    }
    streampool_arena_stats_t arenas[256];
    size_t count = 0;
    size_t waiting = 0;
    EXPECT_OK(streampool_list_arenas(arenas, sizeof *arenas, SP_COUNT(arenas), &count));
    for (size_t i = 0; i < count; i++)
        waiting += arenas[i].kind == STREAMPOOL_ARENA_STREAM && arenas[i].refills;
    EXPECT(waiting == 1);
    slow_kernel(last);
    fill(block, size, 1, last);
    return EXPECT_OK(streampool_free_async(block, last));
}

TEST(the_handler_can_use_other_streams)
{
    fix_size("8MiB");
    void *victim = allocate(8 * MIB, PER_THREAD);
    CUstream stream = create_stream();
    streampool_set_oom_handler(free_late_on_a_new_stream, &victim);
    void *block = allocate(8 * MIB, stream);
    fill(block, 8 * MIB, 2, stream);
    assert_true(holds(block, 8 * MIB, 2));
}

static void *trim(void *unused)
{
    EXPECT_OK(cuCtxSetCurrent(test_context));
    EXPECT_OK(streampool_trim(0));
    return unused;
}

TEST(other_threads_go_on_while_one_waits_for_the_device)
{
    NEEDS_SIMULATOR();
    pthread_t thread;
    sim_block(create_stream());
    assert_ok(pthread_create(&thread, NULL, trim, NULL));
    await_waiter();
    void *block = allocate(24 * MIB, PER_THREAD);
    sim_stall(PER_THREAD);
    assert_ok(streampool_free(block));
    sim_resume();
    assert_ok(pthread_join(thread, NULL));
    assert_int_equal(stats().pending_bytes, 24 * MIB);
}

TEST(driver_failures_are_reported_and_lose_nothing)
{
    NEEDS_SIMULATOR();
    use_backing("plain");
    void *block = NULL;
    sim_inject("cuMemAlloc", 0, 1, CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_int_equal(streampool_malloc(&block, MIB), STREAMPOOL_ERROR_CUDA);
    assert_int_equal(streampool_last_cuda_error(), CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_contains(streampool_last_error(), "cuMemAlloc failed with CUDA_ERROR_ILLEGAL_ADDRESS");
    assert_ok(streampool_malloc(&block, MIB));

    sim_inject("cuMemFree", 0, 1, CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_int_equal(streampool_free_sync(block), STREAMPOOL_ERROR_CUDA);
    assert_ok(streampool_set_option("captures", "announced"));
    sim_inject("cuEventSynchronize", 0, 2, CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_int_equal(streampool_free_sync(block), STREAMPOOL_ERROR_CUDA);
    assert_ok(streampool_free(block));
    assert_int_equal(streampool_trim(0), STREAMPOOL_ERROR_CUDA);
    sim_inject("cuMemFree", 0, 1, CUDA_ERROR_ILLEGAL_ADDRESS);
    assert_int_equal(streampool_trim(0), STREAMPOOL_ERROR_CUDA);
    assert_ok(streampool_trim(0));
    assert_int_equal(stats().reserved_bytes, 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POOL_TEST(freed_blocks_merge_and_split_again),
        POOL_TEST(neighbours_freed_on_two_streams_serve_their_sum),
        POOL_TEST(fenced_neighbours_serve_their_sum_even_with_room_to_grow),
        POOL_TEST(pending_neighbours_serve_their_sum_when_much_is_pending),
        POOL_TEST(a_request_that_no_slab_could_hold_waits_for_no_stream),
        POOL_TEST(after_a_producer_and_a_consumer_park_a_large_request_succeeds),
        POOL_TEST(a_producer_far_ahead_of_the_device_does_not_grow_for_ever),
        POOL_TEST(uneven_requests_reach_nearly_all_of_the_device),
        POOL_TEST(a_pool_that_only_fills_up_reserves_no_more_than_the_driver_would),
        POOL_TEST(small_blocks_that_come_and_go_do_not_make_a_filling_pool_larger),
        POOL_TEST(a_freed_neighbour_does_not_drag_the_reserve_behind_a_fence),
        POOL_TEST(what_is_safe_for_all_is_not_fenced_again_for_a_small_request),
        POOL_TEST(small_requests_behind_a_large_pending_range_share_a_fence),
        POOL_TEST(only_a_large_request_past_half_of_a_limit_takes_the_rest),
        POOL_TEST(growth_falls_back_to_the_exact_size),
        POOL_TEST(the_limit_is_exact_and_running_out_loses_nothing),
        POOL_TEST(running_out_says_where_the_memory_is_and_what_to_try),
        POOL_TEST(running_out_blames_other_users_of_the_device_and_not_a_few_holes),
        POOL_TEST(running_out_blames_a_process_that_maps_a_freed_slab),
        POOL_TEST(blocks_for_any_stream_of_ever_new_sizes_do_not_pile_up),
        POOL_TEST(a_block_for_any_stream_may_be_cut_up_by_the_stream_that_frees_it),
        POOL_TEST(a_share_is_of_the_device),
        POOL_TEST(trim_returns_idle_slabs_and_keeps_the_initial_one),
        POOL_TEST(an_initial_size_that_does_not_fit_is_passed_over),
        POOL_TEST(even_the_initial_slab_goes_before_running_out),
        POOL_TEST(the_handler_can_make_room),
        POOL_TEST(a_framework_can_make_room_and_sees_the_pool_change),
        POOL_TEST(the_handler_can_use_other_streams),
        POOL_TEST(other_threads_go_on_while_one_waits_for_the_device),
        POOL_TEST(driver_failures_are_reported_and_lose_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
