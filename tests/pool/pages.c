/* Stream-ordered blocks on pages: they cross chunks, and idle chunks go back without a wait. */
#include "support/pool.h"

static int setup(void **state)
{
    int failed = pool_setup(state);
    use_backing("pages");
    return failed;
}

/* Leaves `count` live blocks of `size` bytes, with as many freed ones between them. */
static void make_checkerboard(void **live, size_t count, size_t size)
{
    void *freed[64];
    for (size_t i = 0; i < count; i++) {
        fill(live[i] = allocate(size, PER_THREAD), size, (unsigned char)(i + 1), PER_THREAD);
        freed[i] = allocate(size, PER_THREAD);
    }
    for (size_t i = 0; i < count; i++)
        assert_ok(streampool_free(freed[i]));
    assert_ok(cuStreamSynchronize(PER_THREAD));
}

TEST(scattered_free_memory_serves_one_large_block_without_a_wait)
{
    void *live[16];
    assert_ok(streampool_set_option("max_size", "512MiB"));
    make_checkerboard(live, SP_COUNT(live), 16 * MIB);
    endless_kernel(create_stream());
    void *large = allocate(200 * MIB, PER_THREAD);
    end_endless_kernels();
    fill(large, 200 * MIB, 99, PER_THREAD);
    assert_true(holds(large, 200 * MIB, 99));
    for (size_t i = 0; i < SP_COUNT(live); i++)
        assert_true(holds(live[i], 16 * MIB, (unsigned char)(i + 1)));
    assert_int_equal(stats().context_syncs, 0);
    assert_int_equal(stats().paged_bytes, stats().reserved_bytes);
}

TEST(chunks_make_room_during_a_capture_and_leave_it_whole)
{
    void *live[16];
    CUstream capturing = create_stream();
    CUgraph graph = NULL;
    assert_ok(streampool_set_option("max_size", "512MiB"));
    make_checkerboard(live, SP_COUNT(live), 16 * MIB);
    assert_ok(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_ok(streampool_free_async(allocate(200 * MIB, capturing), capturing));
    assert_ok(cuStreamEndCapture(capturing, &graph) || cuGraphDestroy(graph));
    assert_true(stats().slabs_returned > 0);
}

static void free_behind_stuck_work(size_t size)
{
    CUstream slow = create_stream();
    void *block = allocate(size, slow);
    sim_block(slow);
    fill(block, size, 1, slow);
    assert_ok(streampool_free_async(block, slow));
}

TEST(a_chunk_with_queued_work_is_not_unmapped)
{
    NEEDS_SIMULATOR();
    free_behind_stuck_work(64 * MIB);
    assert_non_null(allocate(200 * MIB, PER_THREAD));
    assert_int_equal(stats().reserved_bytes, 264 * MIB);
}

TEST(the_checker_catches_a_pool_that_unmaps_before_the_fence_has_completed)
{
    NEEDS_SIMULATOR();
    free_behind_stuck_work(64 * MIB);
    sim_inject("cuEventQuery", 0, 1, CUDA_SUCCESS);
    assert_non_null(allocate(200 * MIB, PER_THREAD));
    assert_true(sim_violations() > 0);
}

TEST(a_buffer_that_keeps_growing_costs_little_more_than_its_last_two_sizes)
{
    size_t size = 8 * MIB;
    void *buffer = allocate(size, PER_THREAD);
    while (size < 2 * GIB) {
        void *larger = allocate(size += size / 10, PER_THREAD);
        assert_ok(streampool_free(buffer) || cuStreamSynchronize(PER_THREAD));
        buffer = larger;
        assert_non_null(allocate(KIB, PER_THREAD));
    }
    assert_in_range(stats().peak_reserved_bytes, 1, stats().peak_live_bytes / 100 * 108);
}

/* As a language model does: eight buffers grow by turns, with short-lived blocks in between. */
static void decode(void)
{
    void *caches[8] = {0};
    for (size_t size = 8 * MIB; size <= 64 * MIB; size += MIB / 2) {
        for (size_t i = 0; i < SP_COUNT(caches); i++) {
            void *larger = allocate(size, PER_THREAD);
            assert_ok(streampool_free(caches[i]));
            caches[i] = larger;
        }
        void *scores[4];
        for (size_t i = 0; i < SP_COUNT(scores); i++)
            scores[i] = allocate(15 * MIB, PER_THREAD);
        for (size_t i = 0; i < SP_COUNT(scores); i++)
            assert_ok(streampool_free(scores[i]));
    }
    for (size_t i = 0; i < SP_COUNT(caches); i++)
        assert_ok(streampool_free(caches[i]));
}

/* The job has 576 MiB live at its peak, which is 288 pages. */
static void expect_few_chunks_for_decoding(void)
{
    size_t before = sim_calls("cuMemCreate");
    decode();
    assert_in_range(sim_calls("cuMemCreate") - before, 0, 2 * 288);
}

TEST(a_growing_cache_under_a_limit_is_seldom_remapped)
{
    NEEDS_SIMULATOR();
    assert_ok(streampool_set_option("max_size", "680MiB"));
    for (int job = 0; job < 6; job++)
        expect_few_chunks_for_decoding();
    assert_int_equal(stats().context_syncs, 0);
}

TEST(a_job_that_was_remapped_much_gets_more_room_after_a_pause)
{
    NEEDS_SIMULATOR();
    assert_non_null(allocate(MIB, PER_THREAD));
    decode();
    assert_ok(streampool_trim(0));
    expect_few_chunks_for_decoding();
}

TEST(a_small_survivor_pins_nothing_of_a_large_block)
{
    for (int round = 0; round < 20; round++) {
        assert_ok(streampool_free(allocate(GIB, PER_THREAD)));
        assert_non_null(allocate(KIB, PER_THREAD));
    }
    assert_ok(streampool_trim(0));
    assert_in_range(stats().reserved_bytes, 1, 32 * MIB);
}

TEST(a_program_that_repeats_itself_stops_calling_the_driver)
{
    uint64_t growths = 0;
    for (int pass = 0; pass < 6; pass++) {
        void *blocks[12];
        growths = stats().slabs_taken;
        for (size_t size = 40 * MIB; size <= 160 * MIB; size *= 4) {
            size_t count = 480 * MIB / size;
            for (size_t i = 0; i < count; i++)
                blocks[i] = allocate(size, PER_THREAD);
            for (size_t i = 0; i < count; i++)
                assert_ok(streampool_free(blocks[i]));
            assert_ok(cuStreamSynchronize(PER_THREAD));
        }
        if (pass == 0)
            assert_in_range(stats().peak_reserved_bytes, 480 * MIB, 520 * MIB);
    }
    assert_int_equal(stats().slabs_taken, growths);
}

TEST(a_pointer_deep_in_a_block_finds_the_block)
{
    char *block = allocate(300 * MIB + 5, PER_THREAD);
    void *start = NULL;
    size_t size = 0;
    assert_ok(streampool_query(block + 300 * MIB, &start, &size));
    assert_true(start == block && size == 300 * MIB + 5);
    assert_int_equal(streampool_free(block + 200 * MIB), STREAMPOOL_ERROR_INTERIOR_POINTER);
    assert_ok(streampool_free(block));
    assert_int_equal(streampool_free(block + 200 * MIB), STREAMPOOL_ERROR_ALREADY_FREED);
}

TEST(trim_gives_everything_back_and_keeps_what_it_is_told_to)
{
    size_t before = device_free_bytes();
    assert_ok(streampool_free(allocate(256 * MIB, PER_THREAD)));
    assert_ok(streampool_trim(100 * MIB));
    assert_in_range(stats().reserved_bytes, 100 * MIB, 132 * MIB);
    assert_ok(streampool_trim(0));
    assert_int_equal(device_free_bytes(), before);
}

TEST(most_of_the_device_goes_back_in_its_free_until_the_program_comes_back_for_it)
{
    size_t most = device_free_bytes() / 10 * 6;
    assert_ok(streampool_free(allocate(most, PER_THREAD)));
    assert_ok(cuMemFree(address_of(device_alloc(most))));
    for (int round = 0; round < 4; round++)
        assert_ok(streampool_free(allocate(most, PER_THREAD)));
    assert_int_equal(stats().slabs_taken, 2);
}

/* ---- Beside plain memory ---- */

TEST(each_store_gives_way_to_the_other_under_one_limit)
{
    assert_ok(streampool_set_option("max_size", "256MiB"));
    for (int round = 0; round < 3; round++) {
        void *plain = NULL;
        CUipcMemHandle handle;
        assert_ok(streampool_free(allocate(250 * MIB, PER_THREAD)));
        assert_ok(streampool_malloc_sync(&plain, 250 * MIB));
        assert_ok(cuIpcGetMemHandle(&handle, address_of(plain)));
        assert_ok(streampool_free_sync(plain));
    }
    assert_in_range(stats().peak_reserved_bytes, 250 * MIB, 256 * MIB);
}

TEST(the_initial_slab_is_filled_first)
{
    assert_ok(streampool_set_option("initial_size", "64MiB"));
    void *first = allocate(60 * MIB, PER_THREAD);
    assert_int_equal(stats().paged_bytes, 0);
    assert_non_null(allocate(60 * MIB, PER_THREAD));
    assert_int_equal(stats().paged_bytes, 60 * MIB);
    assert_ok(streampool_free(first));
    assert_ptr_equal(allocate(50 * MIB, PER_THREAD), first);
}

/* ---- Contexts and devices ---- */

TEST(a_context_that_ends_unseen_leaves_no_page_behind)
{
    size_t before = device_free_bytes();
    CUcontext doomed = create_context(0);
    void *block = allocate(GIB, PER_THREAD);
    assert_non_null(allocate(MIB, PER_THREAD));
    assert_ok(cuCtxDestroy(doomed));
    assert_ok(streampool_trim(0)); /* the first call in this context */
    assert_int_equal(device_free_bytes(), before);
    assert_int_equal(streampool_free(block), STREAMPOOL_ERROR_FOREIGN_POINTER);
}

TEST(the_pages_of_a_dead_context_serve_a_pool_that_runs_short)
{
    size_t most = device_free_bytes() / 10 * 6;
    assert_non_null(allocate(KIB, PER_THREAD));
    CUcontext doomed = create_context(0);
    assert_non_null(allocate(most, PER_THREAD));
    assert_ok(cuCtxDestroy(doomed));
    assert_non_null(allocate(most, PER_THREAD));
}

TEST(another_device_can_copy_to_and_from_a_block)
{
    NEEDS_SIMULATOR();
    void *here = allocate(5 * MIB, PER_THREAD);
    fill(here, 5 * MIB, 7, PER_THREAD);
    assert_ok(cuCtxSynchronize());
    CUcontext other = create_context(1);
    void *there = allocate(5 * MIB, PER_THREAD);
    assert_ok(cuMemcpyDtoDAsync(address_of(there), address_of(here), 5 * MIB, PER_THREAD));
    assert_true(holds(there, 5 * MIB, 7));
    assert_ok(cuCtxDestroy(other));
}

/* ---- Failures ---- */

TEST(a_failure_halfway_through_mapping_loses_nothing)
{
    NEEDS_SIMULATOR();
    static const char *const calls[] = {"cuMemCreate", "cuMemMap", "cuMemSetAccess"};
    assert_non_null(allocate(KIB, PER_THREAD));
    size_t before = device_free_bytes();
    for (size_t i = 0; i < SP_COUNT(calls); i++) {
        void *block = NULL;
        sim_inject(calls[i], i < 2 ? 3 : 0, 1, CUDA_ERROR_UNKNOWN);
        assert_int_equal(streampool_malloc(&block, GIB), STREAMPOOL_ERROR_CUDA);
        assert_contains(streampool_last_error(), calls[i]);
        assert_int_equal(device_free_bytes(), before);
    }
    fill(allocate(GIB, PER_THREAD), KIB, 1, PER_THREAD);
}

TEST(a_chunk_that_could_not_be_unmapped_is_still_of_use)
{
    NEEDS_SIMULATOR();
    assert_ok(streampool_free(allocate(256 * MIB, PER_THREAD)));
    sim_inject("cuMemUnmap", 2, 1, CUDA_ERROR_UNKNOWN);
    assert_int_equal(streampool_trim(0), STREAMPOOL_ERROR_CUDA);
    assert_int_equal(stats().cached_bytes, 192 * MIB);
    sim_touch(address_of(allocate(256 * MIB, PER_THREAD)), 256 * MIB, PER_THREAD);
    assert_int_equal(stats().reserved_bytes, 256 * MIB);
}

#define PAGES_TEST(name) cmocka_unit_test_setup_teardown(name, setup, pool_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        PAGES_TEST(scattered_free_memory_serves_one_large_block_without_a_wait),
        PAGES_TEST(chunks_make_room_during_a_capture_and_leave_it_whole),
        PAGES_TEST(a_chunk_with_queued_work_is_not_unmapped),
        PAGES_TEST(the_checker_catches_a_pool_that_unmaps_before_the_fence_has_completed),
        PAGES_TEST(a_buffer_that_keeps_growing_costs_little_more_than_its_last_two_sizes),
        PAGES_TEST(a_growing_cache_under_a_limit_is_seldom_remapped),
        PAGES_TEST(a_job_that_was_remapped_much_gets_more_room_after_a_pause),
        PAGES_TEST(a_small_survivor_pins_nothing_of_a_large_block),
        PAGES_TEST(a_program_that_repeats_itself_stops_calling_the_driver),
        PAGES_TEST(a_pointer_deep_in_a_block_finds_the_block),
        PAGES_TEST(trim_gives_everything_back_and_keeps_what_it_is_told_to),
        PAGES_TEST(most_of_the_device_goes_back_in_its_free_until_the_program_comes_back_for_it),
        PAGES_TEST(each_store_gives_way_to_the_other_under_one_limit),
        PAGES_TEST(the_initial_slab_is_filled_first),
        PAGES_TEST(a_context_that_ends_unseen_leaves_no_page_behind),
        PAGES_TEST(the_pages_of_a_dead_context_serve_a_pool_that_runs_short),
        PAGES_TEST(another_device_can_copy_to_and_from_a_block),
        PAGES_TEST(a_failure_halfway_through_mapping_loses_nothing),
        PAGES_TEST(a_chunk_that_could_not_be_unmapped_is_still_of_use),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
