/*
 * Bytes reach a new owner only after every earlier use. In each scene a late write of OLD is still
 * queued when its block is freed, the pool is too small to avoid reusing it, and the next owner's
 * NEW must survive.
 */
#include "pool/private.h"
#include "support/pool.h"

#include <pthread.h>

enum {
    OLD = 0xaa,
    NEW = 0x55
};

/* Within an arena's budget, so that it stays there, and over it, so that it is handed back. */
#define KEPT (2 * MIB)
#define HANDED_BACK (24 * MIB)

static void fill_late(void *block, size_t size, CUstream stream)
{
    slow_kernel(stream);
    fill(block, size, OLD, stream);
}

static bool survives_on(CUstream stream, size_t size)
{
    void *block = allocate(size, stream);
    fill(block, size, NEW, stream);
    return holds(block, size, NEW);
}

static bool survives_on_new_stream(size_t size)
{
    return survives_on(create_stream(), size);
}

static bool passes_between_threads(size_t size)
{
    actor_t *first = actor_start();
    void *block = actor_malloc(first, size);
    actor_fill_late(first, block, size, OLD);
    actor_free(first, block);
    bool survived = survives_on(PER_THREAD, size);
    actor_exit(first);
    return survived;
}

TEST(default_streams_share_a_handle_but_not_an_arena)
{
    fix_size("2MiB");
    assert_true(passes_between_threads(KEPT));
    assert_int_equal(stats().context_syncs, 1);
}

TEST(a_fenced_block_passes_with_no_wait_on_the_host)
{
    fix_size("24MiB");
    assert_true(passes_between_threads(HANDED_BACK));
    assert_int_equal(stats().fence_waits, 1);
    assert_int_equal(stats().context_syncs, 0);
}

TEST(with_room_to_grow_streams_do_not_wait_for_each_other)
{
    assert_true(passes_between_threads(HANDED_BACK));
    assert_int_equal(stats().fence_waits + stats().context_syncs, 0);
}

/* ---- The same scenes on a pool with a safeguard cut out. They must go wrong. ---- */

static void assert_caught_without(const char *call, const char *pool_size, size_t size)
{
    fix_size(pool_size);
    sim_inject(call, 0, 1, CUDA_SUCCESS);
    assert_false(passes_between_threads(size));
    assert_int_equal(sim_violations(), 1);
}

TEST(the_checker_catches_a_pool_that_records_no_fence)
{
    NEEDS_SIMULATOR();
    assert_caught_without("cuEventRecord", "24MiB", HANDED_BACK);
}

TEST(the_checker_catches_a_pool_that_does_not_wait_for_its_fence)
{
    NEEDS_SIMULATOR();
    assert_caught_without("cuStreamWaitEvent", "24MiB", HANDED_BACK);
}

TEST(the_checker_catches_a_pool_that_reclaims_without_waiting)
{
    NEEDS_SIMULATOR();
    assert_caught_without("cuMemFree", "2MiB", KEPT);
}

TEST(the_checker_catches_a_pool_that_reclaims_with_no_fence_on_the_context)
{
    NEEDS_SIMULATOR();
    assert_ok(streampool_set_option("captures", "announced"));
    assert_caught_without("cuCtxRecordEvent", "2MiB", KEPT);
}

/* ---- Hand-overs ---- */

TEST(order_survives_two_hand_overs)
{
    fix_size("24MiB");
    actor_t *a = actor_start();
    actor_t *b = actor_start();
    void *block = actor_malloc(a, HANDED_BACK);
    actor_fill_late(a, block, HANDED_BACK, OLD);
    actor_free(a, block);
    actor_free(b, actor_malloc(b, HANDED_BACK)); /* b never touches it */
    assert_true(survives_on(PER_THREAD, HANDED_BACK));
    assert_int_equal(stats().context_syncs, 0);
    actor_exit(a);
    actor_exit(b);
}

TEST(a_stream_takes_back_its_own_memory_with_no_wait)
{
    void *block = allocate(HANDED_BACK, PER_THREAD);
    fill_late(block, HANDED_BACK, PER_THREAD);
    assert_ok(streampool_free(block));
    assert_true(survives_on(PER_THREAD, HANDED_BACK));
    assert_int_equal(stats().slabs_taken, 1);
    assert_int_equal(stats().fence_waits, 0);
}

TEST(a_new_stream_with_an_old_handle_inherits_nothing)
{
    fix_size("2MiB");
    CUstream old = create_stream();
    for (int i = 0; i < 100; i++) /* until it is trusted to keep memory */
        assert_ok(streampool_free_async(allocate(KEPT, old), old));
    void *block = allocate(KEPT, old);
    fill_late(block, KEPT, old);
    assert_ok(streampool_free_async(block, old));
    assert_int_equal(stats().cached_bytes, KEPT);
    assert_ok(cuStreamDestroy(old));

    CUstream young = create_stream();
    assert_true(young == old || !on_simulator());
    assert_true(survives_on(young, KEPT));
}

TEST(the_legacy_stream_is_not_a_non_blocking_one)
{
    fix_size("2MiB");
    void *block = allocate(KEPT, NULL);
    fill_late(block, KEPT, NULL);
    assert_ok(streampool_free_async(block, NULL));
    assert_true(survives_on_new_stream(KEPT));
}

TEST(unbinding_fences_the_stream)
{
    fix_size("2MiB");
    CUstream stream = create_stream();
    streampool_binding_t *binding = NULL;
    void *block = NULL;
    assert_ok(streampool_bind(&binding, stream));
    assert_ok(streampool_malloc_bound(&block, KEPT, binding));
    fill_late(block, KEPT, stream);
    assert_ok(streampool_free_bound(block, binding));
    assert_ok(streampool_unbind(binding));
    assert_ok(cuStreamDestroy(stream));
    assert_true(survives_on_new_stream(KEPT));
    assert_int_equal(stats().context_syncs, 0);
}

TEST(a_block_for_any_stream_needs_a_completed_fence)
{
    fix_size("24MiB");
    void *block = allocate(HANDED_BACK, PER_THREAD);
    fill_late(block, HANDED_BACK, PER_THREAD);
    assert_ok(streampool_free(block));
    assert_ok(streampool_malloc_sync(&block, HANDED_BACK));
    fill(block, HANDED_BACK, NEW, create_stream());
    assert_true(holds(block, HANDED_BACK, NEW));

    fill_late(block, HANDED_BACK, create_stream());
    assert_ok(streampool_free_sync(block));
    assert_true(survives_on_new_stream(HANDED_BACK));
}

/* ---- A fence that is not recorded yet ---- */

static void *free_behind_slow_kernel(void *block)
{
    EXPECT_OK(cuCtxSetCurrent(test_context));
    fill_late(block, HANDED_BACK, PER_THREAD);
    EXPECT_OK(streampool_free(block));
    return NULL;
}

TEST(memory_is_not_free_while_its_fence_is_being_recorded)
{
    NEEDS_SIMULATOR();
    void *block = allocate(HANDED_BACK, PER_THREAD);
    pthread_t thread;
    sim_pause_in("cuEventRecord");
    assert_ok(pthread_create(&thread, NULL, free_behind_slow_kernel, block));
    await_waiter();
    void *other = allocate(HANDED_BACK, PER_THREAD);
    sim_resume();
    assert_ok(pthread_join(thread, NULL));
    assert_false(overlap(block, HANDED_BACK, other, HANDED_BACK));
}

TEST(memory_is_not_free_if_its_fence_fails)
{
    NEEDS_SIMULATOR();
    fix_size("24MiB");
    sim_inject("cuEventRecord", 0, 1, CUDA_ERROR_INVALID_HANDLE);
    assert_true(passes_between_threads(HANDED_BACK));
    assert_int_equal(stats().context_syncs, 1);
}

/* ---- Second streams ---- */

TEST(a_recorded_use_covers_work_queued_after_it)
{
    fix_size("2MiB");
    void *block = allocate(KEPT, PER_THREAD);
    CUstream second = create_stream();
    assert_ok(streampool_record_use(block, second));
    fill_late(block, KEPT, second);
    assert_ok(cuStreamDestroy(second));
    assert_ok(streampool_free(block));
    assert_int_equal(stats().pending_bytes, KEPT);
    assert_true(survives_on(PER_THREAD, KEPT));
}

TEST(a_block_waits_for_the_last_of_its_users)
{
    fix_size("2MiB");
    actor_t *quick = actor_start();
    actor_t *slow = actor_start();
    char *block = allocate(KEPT, PER_THREAD);
    actor_record_use(quick, block);
    actor_record_use(slow, block);
    actor_record_use(slow, block);
    actor_fill(quick, block, MIB, OLD);
    actor_fill_late(slow, block + MIB, MIB, OLD);
    assert_ok(streampool_free(block));
    actor_exit(quick);
    actor_exit(slow);
    assert_true(survives_on(PER_THREAD, KEPT));
}

TEST(a_loop_with_a_second_stream_reuses_its_memory)
{
    CUstream second = create_stream();
    for (int i = 0; i < 200; i++) {
        void *block = allocate(4 * MIB, PER_THREAD);
        assert_ok(streampool_record_use(block, second));
        fill(block, KIB, OLD, second);
        assert_ok(streampool_free(block));
        assert_ok(cuStreamSynchronize(second));
    }
    assert_in_range(stats().peak_reserved_bytes, 4 * MIB, 32 * MIB);
    assert_int_equal(stats().context_syncs, 0);
}

TEST(a_detached_free_follows_the_allocating_stream)
{
    fix_size("2MiB");
    actor_t *owner = actor_start();
    void *block = actor_malloc(owner, KEPT);
    actor_fill_late(owner, block, KEPT, OLD);
    assert_ok(streampool_free_detached(block));
    assert_true(survives_on(PER_THREAD, KEPT));
    actor_exit(owner);
}

TEST(a_detached_free_follows_a_thread_that_has_exited)
{
    fix_size("2MiB");
    actor_t *owner = actor_start();
    void *block = actor_malloc(owner, KEPT);
    actor_fill_late(owner, block, KEPT, OLD);
    actor_exit(owner);
    assert_ok(streampool_free_detached(block));
    assert_true(survives_on(PER_THREAD, KEPT));
    assert_int_equal(stats().context_syncs, 0);
}

TEST(a_detached_free_follows_recorded_streams)
{
    fix_size("2MiB");
    CUstream first = create_stream();
    CUstream second = create_stream();
    void *block = allocate(KEPT, first);
    assert_ok(streampool_record_use(block, second));
    fill_late(block, KEPT, second);
    assert_ok(streampool_free_detached(block));
    assert_true(survives_on(first, KEPT));
}

TEST(a_drop_follows_the_allocating_stream)
{
    fix_size("2MiB");
    actor_t *owner = actor_start();
    void *block = actor_malloc(owner, KEPT);
    actor_fill_late(owner, block, KEPT, OLD);
    assert_ok(streampool_drop(block));
    assert_int_equal(stats().fences_recorded, 0); /* this thread had nothing queued */
    assert_true(survives_on(PER_THREAD, KEPT));
    actor_exit(owner);
}

TEST(a_drop_follows_the_dropping_threads_stream)
{
    fix_size("2MiB");
    CUstream origins[] = {create_stream(), CU_STREAM_LEGACY};
    for (size_t i = 0; i < SP_COUNT(origins); i++) {
        void *block = allocate(KEPT, origins[i]);
        assert_ok(cuCtxSynchronize());
        fill_late(block, KEPT, PER_THREAD);
        assert_ok(streampool_drop(block));
        block = allocate(KEPT, origins[i]);
        fill(block, KEPT, NEW, origins[i]);
        assert_true(holds(block, KEPT, NEW));
        assert_ok(streampool_free_sync(block));
    }
}

TEST(a_drop_follows_the_legacy_stream)
{
    fix_size("2MiB");
    CUstream stream = create_stream();
    actor_t *owner = actor_start();
    void *block = actor_malloc(owner, KEPT);
    actor_exit(owner);
    for (int origin = 0; origin < 2; origin++) { /* a thread that has exited, and then `stream` */
        fill_late(block, KEPT, CU_STREAM_LEGACY);
        assert_ok(streampool_drop(block));
        block = allocate(KEPT, stream);
        fill(block, KEPT, NEW, stream);
        assert_true(holds(block, KEPT, NEW));
    }
}

TEST(a_dropped_block_for_any_stream_follows_them_all_with_no_wait)
{
    fix_size("2MiB");
    void *block = NULL;
    assert_ok(streampool_malloc_sync(&block, KEPT));
    fill_late(block, KEPT, create_stream());
    assert_ok(streampool_drop(block));
    assert_int_equal(stats().context_syncs, 0);
    assert_true(survives_on(PER_THREAD, KEPT));
}

TEST(detached_frees_do_not_pile_up_on_the_legacy_stream)
{
    assert_ok(streampool_free_detached(allocate(1024 * MIB, CU_STREAM_LEGACY)));
    assert_ok(cuCtxSynchronize());
    allocate(1024 * MIB, PER_THREAD);
    assert_int_equal(stats().slabs_taken, 1);
}

/* As in a framework's `with side: x = f(x)`, after which the side stream needs more memory. */
TEST(a_held_block_stays_on_its_stream_until_that_allocates_again)
{
    const CUstream origins[] = {CU_STREAM_LEGACY, PER_THREAD};
    for (size_t i = 0; i < SP_COUNT(origins); i++) {
        CUstream side = create_stream();
        void *input = allocate(HANDED_BACK, origins[i]);
        allocate(KIB, side);
        fill_late(input, HANDED_BACK, side);
        sp_hold_until_next_allocation(input);
        assert_ok(streampool_drop(input));
        assert_true(survives_on_new_stream(HANDED_BACK));

        void *next = allocate(KIB, origins[i]);
        uint64_t fences = stats().fences_recorded;
        sp_hold_until_next_allocation(next);
        assert_ok(streampool_drop(next));
        assert_int_equal(stats().fences_recorded, fences + 1);
        assert_ok(streampool_trim(0));
    }
}

/* The expectation lasts for the rest of the process, so this test is the last. */
TEST(a_side_stream_that_is_expected_need_not_allocate)
{
    sp_hold_expect_side_streams();
    void *input = allocate(HANDED_BACK, PER_THREAD);
    fill_late(input, HANDED_BACK, create_stream());
    sp_hold_until_next_allocation(input);
    assert_ok(streampool_drop(input));
    assert_true(survives_on_new_stream(HANDED_BACK));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POOL_TEST(default_streams_share_a_handle_but_not_an_arena),
        POOL_TEST(a_fenced_block_passes_with_no_wait_on_the_host),
        POOL_TEST(with_room_to_grow_streams_do_not_wait_for_each_other),
        POOL_TEST(the_checker_catches_a_pool_that_records_no_fence),
        POOL_TEST(the_checker_catches_a_pool_that_does_not_wait_for_its_fence),
        POOL_TEST(the_checker_catches_a_pool_that_reclaims_without_waiting),
        POOL_TEST(order_survives_two_hand_overs),
        POOL_TEST(a_stream_takes_back_its_own_memory_with_no_wait),
        POOL_TEST(a_new_stream_with_an_old_handle_inherits_nothing),
        POOL_TEST(the_legacy_stream_is_not_a_non_blocking_one),
        POOL_TEST(unbinding_fences_the_stream),
        POOL_TEST(a_block_for_any_stream_needs_a_completed_fence),
        POOL_TEST(memory_is_not_free_while_its_fence_is_being_recorded),
        POOL_TEST(memory_is_not_free_if_its_fence_fails),
        POOL_TEST(a_recorded_use_covers_work_queued_after_it),
        POOL_TEST(a_block_waits_for_the_last_of_its_users),
        POOL_TEST(a_loop_with_a_second_stream_reuses_its_memory),
        POOL_TEST(a_detached_free_follows_the_allocating_stream),
        POOL_TEST(a_detached_free_follows_a_thread_that_has_exited),
        POOL_TEST(a_detached_free_follows_recorded_streams),
        POOL_TEST(a_drop_follows_the_allocating_stream),
        POOL_TEST(a_drop_follows_the_dropping_threads_stream),
        POOL_TEST(a_drop_follows_the_legacy_stream),
        POOL_TEST(a_dropped_block_for_any_stream_follows_them_all_with_no_wait),
        POOL_TEST(detached_frees_do_not_pile_up_on_the_legacy_stream),
        POOL_TEST(a_held_block_stays_on_its_stream_until_that_allocates_again),
        POOL_TEST(a_dropped_block_for_any_stream_follows_them_all_with_no_wait),
        POOL_TEST(the_checker_catches_a_pool_that_reclaims_with_no_fence_on_the_context),
        POOL_TEST(a_side_stream_that_is_expected_need_not_allocate),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
