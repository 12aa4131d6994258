/* streampool run --trace and --profile */
#include "config.h"
#include "support/child.h"
#include "support/device.h"
#include "support/shell.h"

#include <signal.h>
#include <streampool/streampool.h>

#define TRACE "streampool run --trace $T/t.csv "
#define TRACED " -- tests/cli/traced "
#define REPORT "streampool report $T/t.csv | tr -s ' '"

TEST(the_log_is_in_the_format_of_rmm)
{
    shell(0, TRACE TRACED "fail");
    assert_string_equal(
        shell(0, "sed -E 's/^[0-9]+,[0-9]{2}:[0-9]{2}:[0-9]{2}\\.[0-9]{6},//; s/0x[0-9a-f]+,/P,/' "
                 "$T/t.csv"),
        "Thread,Time,Action,Pointer,Size,Stream\n"
        "allocate,P,1234,0\nallocate failure,0,1099511627776,0\nfree,P,1234,0\n");
    assert_contains(shell(0, REPORT), "Failed allocations: 1.");
}

TEST(overflow_is_logged_as_it_comes_and_goes)
{
    shell(0, TRACE "--max-size 2M --overflow-size 16M" TRACED "overflow");
    assert_contains(shell(0, REPORT), "Up to 10 MiB overflowed"); /* with room to align 8 */
    assert_string_equal(
        shell(0, "awk -F, '/^overflow end,/ { n += $4 } END { print n }' $T/t.csv.events"),
        "10485760\n");
}

TEST(threads_lose_no_row_and_log_in_an_order_that_replays)
{
    shell(0, TRACE TRACED "threads");
    const char *json = shell(0, "streampool replay --json $T/t.csv");
    assert_contains(json, "\"allocations\": 20001, \"frees\": 20001, \"threads\": 5,");
    assert_null(strstr(json, "out of order"));
    const char *report = shell(0, REPORT);
    assert_contains(report, "\nwait in a free 20001 ");
    assert_null(strstr(report, "SIMULATED"));
}

TEST(names_take_the_process_id_and_the_rank)
{
    shell(0, "RANK=7 streampool run --trace $T/%r-%p-%%.csv" TRACED "& wait $!; ls $T/7-$!-%.csv");
    assert_contains(shell(2, "streampool run --trace $T/%q.csv -- true"), "the placeholders are");
    assert_contains(shell(2, "streampool run --trace $T/no/t.csv -- true"), "No such file");
}

TEST(each_process_gets_a_log_even_with_no_placeholder)
{
    shell(0, TRACE "-- sh -c 'tests/cli/traced fork; tests/cli/traced'");
    assert_string_equal(shell(0, "grep -hc ,1234, $T/t.csv $T/t.*.csv"), "2\n2\n2\n");
}

TEST(only_an_earlier_trace_is_written_over)
{
    write_file("t.csv", "a thesis\n");
    assert_contains(shell(2, TRACE TRACED), "is not a trace");
    assert_contains(shell(0, "streampool run -- env STREAMPOOL_TRACE=$T/t.csv tests/cli/traced"),
                    "is not a trace");
    assert_string_equal(shell(0, "cat $T/t.csv"), "a thesis\n");
    shell(0, "rm $T/t.csv;" TRACE TRACED "copy; touch -d yesterday $T/*;" TRACE TRACED);
    assert_string_equal(shell(0, "cat $T/*.csv | wc -l"), "3\n");
}

TEST(a_killed_process_leaves_what_was_flushed)
{
    shell(128 + 9, TRACE TRACED "hang & until grep -qs 1234 $T/t.csv; do sleep 0.02; done;"
                                "kill -KILL $!; wait $!");
    assert_contains(shell(0, REPORT), "Peak: 1.2 KiB live, 16 MiB reserved");
}

TEST(a_log_that_cannot_grow_does_not_stop_the_program)
{
    assert_contains(shell(0, "ulimit -f 64;" TRACE TRACED "threads"),
                    "so it ends here: File too large");
    assert_contains(shell(0, REPORT), " rows from ");
}

TEST(a_cancelled_thread_neither_blocks_the_log_nor_loses_rows)
{
    shell(0, TRACE TRACED "cancel");
    assert_string_equal(shell(0, "grep -c ,free, $T/t.csv"), "20001\n");
}

TEST(a_signal_handler_may_exit_while_its_thread_writes_the_log)
{
    shell(SIGUSR1, "TSAN_OPTIONS=report_signal_unsafe=0 " TRACE TRACED "signal");
}

/* A real driver has threads of its own, and so does the pool while it looks for idle memory. */
TEST(the_log_does_not_keep_a_process_alive_after_its_last_thread)
{
#ifdef __SANITIZE_THREAD__
    skip(); /* ThreadSanitizer has one too */
#endif
    NEEDS_SIMULATOR();
    /* The C library drops the thread-local destructors of a main thread that ends this way. */
    shell(0, "LSAN_OPTIONS=detect_leaks=0 " TRACE "--idle-time never" TRACED "outlive");
    assert_string_equal(shell(0, "grep -c ,free, $T/t.csv"), "5000\n");
}

/* ---- Failed calls, in a child that links the pool ---- */

static bool free_in_a_dead_pool(void)
{
    void *block = NULL;
    CUcontext context = create_context(0);
    return !streampool_malloc_sync(&block, 1234) && !cuCtxDestroy(context) &&
           streampool_free_sync(block) == STREAMPOOL_ERROR_FOREIGN_POINTER;
}

static bool reuse_in_a_capture(void)
{
    void *block = NULL;
    create_context(0);
    CUstream stream = create_stream();
    return !cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_RELAXED) &&
           !streampool_malloc_async(&block, 1234, stream) &&
           !streampool_free_async(block, stream) && !streampool_malloc_async(&block, 99, stream);
}

/* The actions and sizes that it logs. */
static const char *rows_of(const char *role)
{
    assert_ok(run_child("env STREAMPOOL_TRACE=$T/t.csv", role, "", 0));
    return shell(0, "sed 1d $T/t.csv | cut -d, -f3,5");
}

TEST(a_block_whose_context_is_gone_is_not_logged_as_live_again)
{
    assert_string_equal(rows_of("dead"), "allocate,1234\nfree,1234\n");
}

TEST(a_graphs_blocks_are_logged_like_any_others)
{
    assert_string_equal(rows_of("capture"), "allocate,1234\nfree,1234\nallocate,99\n");
}

/* ---- Profiles ---- */

TEST(a_profile_has_the_copies_by_direction_and_kind)
{
    shell(0, TRACE "--profile" TRACED "copy");
    assert_string_equal(shell(0, REPORT "| awk '/^copy/ && $6 != \"-\" && /GB.s$/ "
                                        "{ print $2, $4, $5, $9, $10 }'"),
                        "pageable device 1 1 MiB\npinned device 1 2 MiB\n"
                        "device pageable 1 3 MiB\ndevice pinned 2 4 MiB\n"
                        "device device 1 512 KiB\n");
    assert_contains(shell(0, REPORT), "Copies from the device to the host took ");
}

TEST(a_profile_has_each_copy_of_a_batch)
{
    shell(0, TRACE "--profile" TRACED "batch");
    assert_string_equal(shell(0, REPORT "| awk '/^copy/ { print $2, $4, $5 }'"),
                        "pinned device 1\ndevice device 1\n");
}

TEST(with_no_profile_no_copy_is_counted)
{
    shell(0, TRACE TRACED "copy");
    assert_null(strstr(shell(0, REPORT), "\ncopy "));
}

TEST(a_profiler_sees_the_slow_steps)
{
#if !HAVE_NVTX3_NVTOOLSEXT_H
    skip();
#endif
    assert_string_equal(
        shell(0, "NVTX_INJECTION64_PATH=$PWD/tests/cli/.libs/profiler.so streampool run" TRACED),
        "[streampool: take a slab][streampool: wait in a free]");
}

int main(int argc, char **argv)
{
    if (argc > 1)
        return cuInit(0) ||
               !(strcmp(argv[1], "dead") ? reuse_in_a_capture() : free_in_a_dead_pool());
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(the_log_is_in_the_format_of_rmm),
        SCRATCH_TEST(overflow_is_logged_as_it_comes_and_goes),
        SCRATCH_TEST(threads_lose_no_row_and_log_in_an_order_that_replays),
        SCRATCH_TEST(names_take_the_process_id_and_the_rank),
        SCRATCH_TEST(each_process_gets_a_log_even_with_no_placeholder),
        SCRATCH_TEST(only_an_earlier_trace_is_written_over),
        SCRATCH_TEST(a_killed_process_leaves_what_was_flushed),
        SCRATCH_TEST(a_log_that_cannot_grow_does_not_stop_the_program),
        SCRATCH_TEST(a_cancelled_thread_neither_blocks_the_log_nor_loses_rows),
        SCRATCH_TEST(a_signal_handler_may_exit_while_its_thread_writes_the_log),
        SCRATCH_TEST(the_log_does_not_keep_a_process_alive_after_its_last_thread),
        SCRATCH_TEST(a_block_whose_context_is_gone_is_not_logged_as_live_again),
        SCRATCH_TEST(a_graphs_blocks_are_logged_like_any_others),
        SCRATCH_TEST(a_profile_has_the_copies_by_direction_and_kind),
        SCRATCH_TEST(a_profile_has_each_copy_of_a_batch),
        SCRATCH_TEST(with_no_profile_no_copy_is_counted),
        SCRATCH_TEST(a_profiler_sees_the_slow_steps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
