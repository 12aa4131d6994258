/* What compute-sanitizer is told of the linked calls' blocks, as a fake of that tool hears it. */
#include "pool/private.h"
#include "store/backing.h"
#include "support/child.h"
#include "support/fake_sanitizer.h"
#include "support/graph.h"
#include "support/pool.h"

#include <streampool/host.h>
#include <unistd.h>

static const fake_sanitizer_t *tool;
static const size_t sizes[] = {1, 512, 1000, 64 * KIB, MIB - 1, MIB, 2 * MIB, 33 * MIB};

static void assert_exact_bounds(const char *block, size_t size)
{
    size_t queried = 0;
    assert_true(tool->allows(block, size));
    assert_false(tool->allows(block - 1, 1) || tool->allows(block + size, 1));
    assert_ok(streampool_query(block, NULL, &queried));
    assert_int_equal(queried, size);
}

/* ---- Overruns ---- */

static void *allocate_in_way(int way, size_t size)
{
    void *block = NULL;
    sp_origin_t *recipient = NULL;
    streampool_binding_t *binding = NULL;
    switch (way) {
    case 0:
        return allocate(size, PER_THREAD);
    case 1:
        return allocate(size, CU_STREAM_LEGACY);
    case 2:
        assert_ok(streampool_malloc_sync(&block, size));
        return block;
    case 3:
        assert_ok(streampool_malloc_aligned(&block, size, 8 * KIB, create_stream()));
        assert_int_equal(address_of(block) % (8 * KIB), 0);
        return block;
    case 4:
        assert_ok(streampool_bind(&binding, create_stream()));
        assert_ok(streampool_malloc_bound(&block, size, binding));
        assert_ok(streampool_unbind(binding));
        return block;
    default:
        assert_ok(sp_recipient_open(PER_THREAD, &recipient));
        assert_ok(sp_recipient_allocate(recipient, size, true, &block));
        sp_recipient_close(recipient);
        return block;
    }
}

TEST(every_block_is_in_bounds_to_the_byte_and_touches_no_other)
{
    for (int way = 0; way < 6; way++) {
        void *blocks[3 * SP_COUNT(sizes)];
        for (size_t i = 0; i < SP_COUNT(blocks); i++)
            blocks[i] = allocate_in_way(way, sizes[i / 3]);
        for (size_t i = 0; i < SP_COUNT(blocks); i++)
            assert_exact_bounds(blocks[i], sizes[i / 3]);
        for (size_t i = 0; i < SP_COUNT(blocks); i++)
            assert_ok(streampool_free(blocks[i]));
    }
}

TEST(the_backing_is_plain_whatever_the_option)
{
    use_backing("pages");
    assert_exact_bounds(allocate(100 * MIB, PER_THREAD), 100 * MIB);
    assert_int_equal(stats().paged_bytes, 0);
    assert_contains(sp_backing_why_plain(&(sp_paging_t){0}), "compute-sanitizer");
}

/* ---- Uses after a free ---- */

static streampool_status_t free_on_legacy_stream(void *block)
{
    return streampool_free_async(block, CU_STREAM_LEGACY);
}

/* There are enough rounds for a thread to earn the fast path. */
TEST(a_freed_block_is_out_of_bounds_at_once_and_stays_so)
{
    streampool_status_t (*const frees[])(void *) = {streampool_free, free_on_legacy_stream,
                                                    streampool_drop, streampool_free_detached,
                                                    streampool_free_sync};
    void *freed[1500];
    for (size_t i = 0; i < SP_COUNT(freed); i++) {
        assert_exact_bounds(freed[i] = allocate(KIB, PER_THREAD), KIB);
        assert_ok(frees[i % SP_COUNT(frees)](freed[i]));
        assert_false(tool->allows(freed[i], 1));
    }
    for (size_t i = 0; i < SP_COUNT(freed); i++)
        allocate(KIB, PER_THREAD);
    for (size_t i = 0; i < SP_COUNT(freed); i++)
        assert_false(tool->allows(freed[i], 1));
    assert_int_equal(streampool_free(freed[0]), STREAMPOOL_ERROR_ALREADY_FREED);
}

TEST(a_free_waits_for_nothing_and_a_failed_one_leaves_the_block_in_bounds)
{
    NEEDS_SIMULATOR();
    void *block = allocate(KIB, PER_THREAD);
    sim_inject("cuStreamGetId", 0, 1, CUDA_ERROR_UNKNOWN);
    assert_int_equal(streampool_free_async(block, create_stream()), STREAMPOOL_ERROR_CUDA);
    assert_exact_bounds(block, KIB);
    endless_kernel(PER_THREAD);
    assert_ok(streampool_free(block));
    assert_false(tool->allows(block, 1));
    end_endless_kernels();
}

TEST(what_is_held_back_is_bounded)
{
    assert_ok(streampool_set_option("max_size", "1GiB"));
    for (int i = 0; i < 200; i++)
        assert_ok(streampool_free_sync(allocate(4 * MIB, PER_THREAD)));
    assert_in_range(stats().pending_bytes, 56 * MIB, 64 * MIB);
#ifndef __SANITIZE_THREAD__ /* which is slow, and has nothing to find on one thread */
    for (int i = 0; i < 17000; i++)
        assert_ok(streampool_free_sync(allocate(1, PER_THREAD)));
    assert_int_equal(stats().pending_bytes, 16384 * SP_GRAIN);
#endif
}

static int refuse_to_help(size_t size, void *data)
{
    (void)size, (void)data;
    return EXPECT(!"the pool ran out of memory");
}

TEST(neither_what_is_held_back_nor_a_gap_denies_a_block_all_of_the_memory)
{
    assert_ok(streampool_set_option("max_size", "64MiB"));
    streampool_set_oom_handler(refuse_to_help, NULL);
    for (size_t i = 0; i < 4 * SP_COUNT(sizes); i++) {
        size_t size = i % 2 ? 64 * MIB : sizes[i / 4];
        void *block = allocate(size, PER_THREAD);
        assert_true(tool->allows(block, size));
        fill(block, 1, 1, PER_THREAD);
        assert_ok(streampool_free(block));
    }
}

/* The program orders its second stream only before the next allocation, as a framework allows. */
TEST(a_frameworks_block_that_leaves_the_quarantine_early_is_still_held)
{
    NEEDS_SIMULATOR();
    assert_ok(streampool_set_option("max_size", "256MiB"));
    CUstream second = create_stream();
    void *blocks[] = {allocate(20 * MIB, CU_STREAM_LEGACY), allocate(20 * MIB, second)};
    slow_kernel(second);
    fill(blocks[0], 20 * MIB, 1, second);
    for (size_t i = 0; i < SP_COUNT(blocks); i++) {
        sp_hold_until_next_allocation(blocks[i]);
        assert_ok(streampool_free_detached(blocks[i]));
    }
    CUstream third = create_stream();
    fill(allocate(20 * MIB, third), 20 * MIB, 2, third);
}

/* ---- Work that comes after the free ---- */

TEST(a_graphs_temporaries_share_memory_and_stay_in_bounds)
{
    assert_ok(streampool_set_option("max_size", "128MiB"));
    const CUstream streams[] = {PER_THREAD, create_stream()};
    for (size_t s = 0; s < SP_COUNT(streams); s++) {
        void *blocks[60];
        void *older = allocate(KIB, streams[s]);
        assert_ok(cuStreamBeginCapture(streams[s], CU_STREAM_CAPTURE_MODE_GLOBAL));
        assert_ok(streampool_free_async(older, streams[s]));
        for (size_t i = 0; i < SP_COUNT(blocks); i++) {
            size_t size = sizes[i * 3 % SP_COUNT(sizes)];
            fill(blocks[i] = allocate(size, streams[s]), 1, 1, streams[s]);
            if (i % 2) {
                assert_ok(streampool_free_async(blocks[i - 1], streams[s]));
                assert_ok(streampool_free_async(blocks[i], streams[s]));
            }
        }
        CUgraphExec graph = end_capture(streams[s]);
        assert_ok(streampool_trim(0));
        assert_true(tool->allows(older, KIB));
        for (size_t i = 0; i < SP_COUNT(blocks); i++)
            assert_true(tool->allows(blocks[i], sizes[i * 3 % SP_COUNT(sizes)]));
        assert_ok(cuGraphLaunch(graph, streams[s]));
        assert_ok(cuGraphExecDestroy(graph));
        assert_ok(streampool_trim(0));
    }
}

TEST(a_graphs_result_stays_in_bounds_when_the_bytes_around_it_serve_others)
{
    fix_size("2MiB");
    assert_ok(cuStreamBeginCapture(PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL));
    char *temporary = allocate(500 * KIB, PER_THREAD);
    assert_ok(streampool_free(temporary));
    void *result = allocate(KIB, PER_THREAD);
    assert_ptr_equal(result, temporary);
    assert_ok(cuGraphExecDestroy(end_capture(PER_THREAD)));
    assert_ok(streampool_trim(0));

    char *later = allocate(KIB, PER_THREAD);
    assert_true(overlap(later, KIB, temporary, 500 * KIB));
    assert_true(tool->allows(result, KIB) && tool->allows(later, KIB));
    assert_false(tool->allows(later + KIB, 1));
    assert_ok(streampool_free(result));
}

TEST(a_block_that_is_being_sent_stays_in_bounds_after_its_free)
{
    sp_loan_t loan;
    void *block = allocate(KIB, PER_THREAD);
    assert_ok(sp_loan_begin(&loan, block, KIB));
    assert_ok(streampool_free(block));
    assert_true(tool->allows(block, KIB));
    sp_loan_end(&loan);
}

static void free_block(void *block)
{
    EXPECT_OK(streampool_free(block));
}

static void *free_with_no_context(void *block)
{
    free_block(block);
    return NULL;
}

TEST(any_thread_can_free)
{
    void *block = allocate(KIB, PER_THREAD);
    on_new_thread(free_with_no_context, block);
    assert_false(tool->allows(block, 1));
    assert_ok(cuLaunchHostFunc(PER_THREAD, free_block, block = allocate(KIB, PER_THREAD)));
    assert_ok(cuStreamSynchronize(PER_THREAD));
    assert_false(tool->allows(block, 1));
}

/* ---- Calls that the tool would report ---- */

TEST(a_slab_that_cannot_fit_is_not_asked_for)
{
    NEEDS_SIMULATOR();
    size_t memory = device_free_bytes();
    size_t calls = sim_calls("cuMemAlloc");
    void *block = NULL;
    assert_int_equal(streampool_malloc(&block, memory + 1), STREAMPOOL_ERROR_OUT_OF_MEMORY);
    assert_int_equal(sim_calls("cuMemAlloc"), calls);
}

static void *allocate_around_a_reset(void *unused)
{
    for (int life = 0; life < 2; life++) {
        void *block = allocate(KIB, PER_THREAD);
        EXPECT(tool->allows(block, KIB) && stats().allocations == 1);
        EXPECT_OK(cuDevicePrimaryCtxReset(0));
    }
    return unused;
}

TEST(the_quiet_questions_still_reveal_a_reset)
{
    on_new_thread(allocate_around_a_reset, NULL);
}

static void *grow_after_a_trim_and_after_a_reset(void *unused)
{
    EXPECT_OK(streampool_free(allocate(KIB, PER_THREAD)));
    size_t ended = tool->count_ended_heaps();
    EXPECT_OK(streampool_trim(0));
    allocate(KIB, PER_THREAD);
    EXPECT(tool->count_ended_heaps() == ended);
    EXPECT_OK(cuDevicePrimaryCtxReset(0));
    allocate(KIB, PER_THREAD);
    EXPECT(tool->count_ended_heaps() > ended);
    EXPECT_OK(cuDevicePrimaryCtxReset(0));
    return unused;
}

TEST(the_heaps_that_a_reset_took_are_ended_and_those_that_were_freed_are_not)
{
    on_new_thread(grow_after_a_trim_and_after_a_reset, NULL);
}

static size_t questions_that_must_fail;

static CUresult count_questions_after_a_reset(const char *function)
{
    static bool is_reset;
    questions_that_must_fail += is_reset && strcmp(function, "cuCtxGetId") == 0;
    if (strstr(function, "cuDevicePrimaryCtxReset") || strstr(function, "cuDevicePrimaryCtxRetain"))
        is_reset = strstr(function, "Reset");
    return CUDA_SUCCESS;
}

TEST(no_question_is_put_to_a_context_that_was_reset)
{
    NEEDS_SIMULATOR();
    sim_sabotage(count_questions_after_a_reset);
    on_new_thread(allocate_around_a_reset, NULL);
    sim_sabotage(NULL);
    assert_int_equal(questions_that_must_fail, 0);
}

/* ---- Leaks ---- */

static void *freed_late;

/* This handler runs after the pool's, and exits with the number of leaks for the tool. */
static void count_leaks(void)
{
    streampool_host_stats_t pinned;
    if (streampool_free(freed_late) || streampool_host_get_stats(&pinned, sizeof pinned))
        _exit(100);
    _exit((int)tool->count_regions() + (pinned.pinned_bytes != 0));
}

static int exit_with_leaks(int leaks)
{
    void *pinned = NULL;
    device_setup(NULL);
    atexit(count_leaks);
    freed_late = allocate(KIB, PER_THREAD);
    for (int i = 0; i < leaks; i++)
        allocate(KIB, PER_THREAD);
    assert_ok(streampool_free_sync(allocate(40 * MIB, PER_THREAD)));
    assert_ok(streampool_host_malloc(&pinned, KIB, 0));
    assert_ok(streampool_host_free_async(pinned, PER_THREAD));
    assert_ok(cuStreamBeginCapture(PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_ok(streampool_free(allocate(KIB, PER_THREAD)));
    return (int)cuGraphExecDestroy(end_capture(PER_THREAD));
}

TEST(at_exit_only_the_programs_own_leaks_are_left)
{
    assert_int_equal(run_child("", "0", "", 0), 0);
    assert_int_equal(run_child("", "2", "", 0), 2);
}

int main(int argc, char **argv)
{
    tool = attach_fake_sanitizer();
    if (argc > 1)
        return exit_with_leaks((int)strtol(argv[1], NULL, 10));
    if (!tool)
        return skip_for_want_of_nvtx();
    const struct CMUnitTest tests[] = {
        POOL_TEST(every_block_is_in_bounds_to_the_byte_and_touches_no_other),
        POOL_TEST(the_backing_is_plain_whatever_the_option),
        POOL_TEST(a_freed_block_is_out_of_bounds_at_once_and_stays_so),
        POOL_TEST(a_free_waits_for_nothing_and_a_failed_one_leaves_the_block_in_bounds),
        POOL_TEST(what_is_held_back_is_bounded),
        POOL_TEST(neither_what_is_held_back_nor_a_gap_denies_a_block_all_of_the_memory),
        POOL_TEST(a_frameworks_block_that_leaves_the_quarantine_early_is_still_held),
        POOL_TEST(a_graphs_temporaries_share_memory_and_stay_in_bounds),
        POOL_TEST(a_graphs_result_stays_in_bounds_when_the_bytes_around_it_serve_others),
        POOL_TEST(a_block_that_is_being_sent_stays_in_bounds_after_its_free),
        POOL_TEST(any_thread_can_free),
        POOL_TEST(a_slab_that_cannot_fit_is_not_asked_for),
        POOL_TEST(the_quiet_questions_still_reveal_a_reset),
        POOL_TEST(the_heaps_that_a_reset_took_are_ended_and_those_that_were_freed_are_not),
        POOL_TEST(no_question_is_put_to_a_context_that_was_reset),
        cmocka_unit_test(at_exit_only_the_programs_own_leaks_are_left),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
