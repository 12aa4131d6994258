/* streampool run */
#include "support/shell.h"

TEST(passes_on_arguments_input_and_the_exit_status)
{
    assert_string_equal(shell(0, "streampool run -- printf '[%s]' 'a b' '$x' --stats ''"),
                        "[a b][$x][--stats][]");
    assert_string_equal(shell(0, "echo hello | streampool run cat"), "hello\n");
    shell(42, "streampool run -- sh -c 'exit 42'");
    shell(42, "streampool run --stats -- sh -c 'exit 42'");
}

TEST(says_why_a_command_cannot_run)
{
    assert_contains(shell(127, "streampool run -- no-such-program"),
                    "cannot run 'no-such-program'");
    assert_null(strstr(shell(127, "streampool run --stats -- no-such-program"), "intercepted"));
    assert_contains(shell(126, "streampool run -- /dev/null"), "Permission denied");
    assert_contains(shell(2, "streampool run --stats"), "needs a command");
}

/* The command prints a line when it is ready, and is then signalled through the launcher. */
#define SIGNALLED(flags, signal, script)                                                           \
    "f=$(mktemp -u); mkfifo $f; streampool run " flags " -- sh -c '" script "' >$f & "             \
    "exec 3<$f; rm $f; read line <&3; kill -" signal " $!; cat <&3; wait $!"

TEST(passes_on_signals)
{
#define TRAPS "trap \"echo caught; exit 7\" TERM USR1; echo; while :; do sleep 0.02; done"
    assert_contains(shell(7, SIGNALLED("", "TERM", TRAPS)), "caught");
    assert_contains(shell(7, SIGNALLED("--stats", "TERM", TRAPS)), "caught");
    assert_contains(shell(7, SIGNALLED("--stats", "USR1", TRAPS)), "caught");
    shell(128 + 15, SIGNALLED("--stats", "TERM", "echo; exec sleep 600"));
    shell(128 + 9,
          "export TMPDIR=$PWD/tests/cli; " SIGNALLED("--stats", "KILL", "echo; exec sleep 600"));
    shell(0, "rm tests/cli/streampool-??????");
}

TEST(dies_of_the_commands_signal)
{
    assert_contains(shell(0, "python3 -c 'import subprocess as s; print(s.call([\"streampool\", "
                             "\"run\", \"--stats\", \"sh\", \"-c\", \"kill -HUP $$\"]))'"),
                    "\n-1\n");
}

TEST(pools_an_unmodified_program)
{
    const char *output = shell(0, "streampool run --stats -- sh -c examples/unmodified");
    assert_contains(output, "allocations   1000, of which 99.");
    assert_contains(output, "1000 frees");
    assert_null(strstr(output, "nothing was intercepted"));
    assert_null(strstr(shell(0, "streampool run -- examples/unmodified"), "streampool"));
}

TEST(says_once_that_nothing_was_intercepted)
{
    assert_string_equal(shell(0, "streampool run --stats -- sh -c '/bin/true; /bin/true'"),
                        "streampool: nothing was intercepted: no cudaMalloc or cudaMallocAsync "
                        "call reached the pool\n");
    assert_contains(shell(0, "streampool run -- env STREAMPOOL_STATS=1 /bin/true"),
                    "nothing was intercepted");
}

#define ASYNC_PROGRAM " tests/cli/traced async"

TEST(says_who_served_the_async_calls_and_blames_no_cache)
{
    const char *output = shell(0, "streampool run --stats" ASYNC_PROGRAM);
    assert_contains(output, "allocations   8,");
    assert_true(!strstr(output, "cache of its own") && !strstr(output, "left to the driver"));
    output = shell(0, "streampool run --stats --malloc-async driver" ASYNC_PROGRAM);
    assert_contains(output, "7 cudaMallocAsync calls were left to the driver, the last since the "
                            "malloc_async option says so");
    assert_null(strstr(output, "cache of its own"));
}

TEST(linked_allocations_are_not_nothing)
{
    const char *output = shell(0, "streampool run --stats -- streampool bench --threads 1 --live 9 "
                                  "--milliseconds 1");
    assert_contains(output, "served from the pool");
    assert_true(!strstr(output, "nothing") && !strstr(output, "no summary"));
}

TEST(says_when_a_process_gave_no_summary)
{
    assert_contains(shell(0, "streampool run --stats tests/cli/traced vanish"),
                    "1 of the 1 processes that used the pool gave no summary");
}

TEST(options_reach_the_program)
{
    assert_contains(shell(0, "streampool run --initial-size '1 GiB' --stats examples/unmodified"),
                    "1 GiB reserved");
    assert_contains(shell(1, "streampool run --max-size=1MiB examples/unmodified"),
                    "CUDA_ERROR_OUT_OF_MEMORY");
}

TEST(a_program_with_no_cuda_is_left_alone_on_a_machine_with_none)
{
    assert_string_equal(shell(0, "streampool run --driver /nonexistent -- /bin/true"), "");
}

TEST(stats_need_no_temporary_folder)
{
    const char *output = shell(0, "TMPDIR=/nowhere streampool run --stats examples/unmodified");
    assert_contains(output, "allocations");
    assert_null(strstr(output, "nothing was intercepted"));
    assert_contains(shell(0, "TMPDIR=/nowhere streampool run --stats true"),
                    "nothing was intercepted");
}

/* As for a daemon whose launcher has gone, and whose launcher's process id is another's now. */
TEST(a_tally_in_memory_is_never_mistaken_for_another_file)
{
    assert_contains(shell(0, "exec 7>$T/theirs; STREAMPOOL_RUN_TALLY=/proc/$$/fd/7 "
                             "streampool run examples/unmodified; echo size $(wc -c <$T/theirs)"),
                    "size 0");
}

TEST(keeps_other_preloads)
{
    assert_contains(
        shell(
            0,
            "streampool run -- env LD_PRELOAD=libstreampool.so streampool run printenv LD_PRELOAD"),
        "preload.so:libstreampool.so");
}

TEST(the_simulator_is_chosen_explicitly_and_labelled)
{
    assert_contains(
        shell(0, "env -u LD_LIBRARY_PATH streampool run --sim --stats examples/unmodified"),
        "device 0 (simulated)");
}

TEST(the_linked_example_runs)
{
    assert_contains(shell(0, "examples/linked"), "every byte is right");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(passes_on_arguments_input_and_the_exit_status),
        cmocka_unit_test(says_why_a_command_cannot_run),
        cmocka_unit_test(passes_on_signals),
        cmocka_unit_test(dies_of_the_commands_signal),
        cmocka_unit_test(pools_an_unmodified_program),
        cmocka_unit_test(says_once_that_nothing_was_intercepted),
        cmocka_unit_test(says_who_served_the_async_calls_and_blames_no_cache),
        cmocka_unit_test(linked_allocations_are_not_nothing),
        cmocka_unit_test(says_when_a_process_gave_no_summary),
        cmocka_unit_test(options_reach_the_program),
        cmocka_unit_test(a_program_with_no_cuda_is_left_alone_on_a_machine_with_none),
        cmocka_unit_test(stats_need_no_temporary_folder),
        SCRATCH_TEST(a_tally_in_memory_is_never_mistaken_for_another_file),
        cmocka_unit_test(keeps_other_preloads),
        cmocka_unit_test(the_simulator_is_chosen_explicitly_and_labelled),
        cmocka_unit_test(the_linked_example_runs),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
