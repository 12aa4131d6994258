/* streampool run --stacks, and the report of who holds the memory */
#include "support/shell.h"

#include <stdio.h>
#include <stdlib.h>

#define RUN "streampool run --stacks --trace $T/t.csv "
#define LEAKY " -- tests/cli/leaky "
#define REPORT "streampool report $T/t.csv "
#define SQUEEZED "| tr -s ' '"

/* ---- A real program ---- */

#define NEEDS_NATIVE_FRAMES()                                                                      \
    if (!*shell(0, "find .libs -name libstreampool-stacks.so"))                                    \
    skip()

/* The output has the line of leaky.c whose comment is `mark`, between two other texts. */
static void assert_names(const char *output, const char *mark, const char *before,
                         const char *after)
{
    char line[256];
    snprintf(line, sizeof line, "grep -n '/[*] %s' $srcdir/tests/cli/leaky.c | sed 's/^/at /'",
             mark);
    char *kept = strdup(output); /* the shell has one buffer */
    unsigned number = (unsigned)number_after(shell(0, line), "at ");
    snprintf(line, sizeof line, "%sleaky.c:%u%s", before, number, after);
    assert_contains(kept, line);
    free(kept);
}

TEST(a_leak_is_the_first_line_however_the_program_ends)
{
    NEEDS_NATIVE_FRAMES();
    static const char *const endings[] = {"tidy", "untidy", "reset"};
    for (size_t i = 0; i < SP_COUNT(endings); i++) {
        char command[256];
        snprintf(command, sizeof command, "rm -f $T/*;" RUN LEAKY "%s", endings[i]);
        assert_contains(shell(0, command), " in remember holds 40 MiB");
        assert_names(shell(0, REPORT "| head -1"), "LEAK", "/",
                     " in remember holds 40 MiB in 40 blocks at the end, and was still growing.\n");
    }
    assert_names(shell(0, REPORT "| sed -n 3p"), "CALLER", "/", " in train\n");
    assert_names(shell(0, REPORT "| grep -A2 'at the peak'"), "WEIGHTS", "/", " in main\n");
}

TEST(a_linked_program_has_stacks_too)
{
    NEEDS_NATIVE_FRAMES();
    assert_contains(shell(0, "STREAMPOOL_STACKS=on STREAMPOOL_TRACE=$T/t.csv examples/linked"),
                    "to see who holds the memory, run: streampool report ");
    assert_contains(shell(0, REPORT "| head -1"), "linked"); /* the source, or else the program */
}

TEST(small_threads_share_their_sites_and_the_log_stays_that_of_rmm)
{
    NEEDS_NATIVE_FRAMES();
    assert_contains(shell(0, RUN LEAKY "threads"), " in remember holds 200 MiB in 200 blocks");
    assert_string_equal(shell(0, "awk -F, '{ print NF }' $T/t.csv | uniq"), "6\n");
    assert_in_range(number_after(shell(0, "echo n $(grep -c ^stack, $T/t.csv.events)"), "n "), 5,
                    30);
}

TEST(each_process_of_a_run_has_its_own_stacks)
{
    NEEDS_NATIVE_FRAMES();
    assert_string_equal(shell(0, RUN "-- tests/cli/traced fork 2>&1 | grep -c 'holds 1.2 KiB'"),
                        "2\n");
    assert_contains(shell(3, RUN "-- sh -c 'exit 3'"), "no stacks were written");
}

TEST(running_out_of_memory_names_the_holders_or_says_how_to)
{
    assert_contains(shell(1, "streampool run --log info --max-size 430M" LEAKY),
                    ". To see who holds the memory, start the program with "
                    "STREAMPOOL_STACKS=on\n");
    NEEDS_NATIVE_FRAMES();
    shell(1, RUN "--log info --max-size 430M" LEAKY "2>$T/errors");
    assert_names(shell(0, "cat $T/errors"), "WEIGHTS", "The largest holders: 300 MiB from ",
                 " in main; 100 MiB from ");
    assert_names(shell(0, REPORT "| head -1"), "LEAK", "/",
                 " in remember holds 30 MiB in 30 blocks at the last failed allocation");
    assert_names(shell(0, REPORT), "LEAK", "The last came from ", " in remember.\n");
}

/* ---- Traces that are written here ---- */

#define HEADER "Thread,Time,Action,Pointer,Size,Stream\n"

/* Stacks 3 and 4 are two calls of one wrapper, and stack 6 is a framework's, called from Python. */
#define STACKS                                                                                     \
    "streampool events,2\n"                                                                        \
    "frame,1,native,4,10,\"a.c\",\"load\"\nframe,2,native,4,20,\"a.c\",\"step\"\n"                 \
    "frame,3,native,4,5,\"a.c\",\"wrapper\"\nframe,4,python,4,7,\"b.py\",\"<module>\"\n"           \
    "frame,5,python,1,99,\"lib.py\",\"empty\"\n"                                                   \
    "stack,1,0,1\nstack,2,0,2\nstack,3,1,3\nstack,4,2,3\nstack,5,0,4\nstack,6,5,5\n"

static void write_trace(const char *events)
{
    write_file("t.csv", HEADER "1,0,allocate,0x1000,1000,0\n"
                               "1,1,allocate,0x2000,10,0\n1,2,allocate,0x3000,10,0\n"
                               "1,3,allocate,0x4000,10,0\n1,4,allocate,0x5000,10,0\n"
                               "1,5,allocate,0x6000,500,0\n1,6,free,0x2000,10,0\n"
                               "1,7,free,0x6000,500,0\n1,8,free,0x1000,1000,0\n"
                               "1,9,free,0x3000,10,0\n1,9,free,0x4000,10,0\n"
                               "1,10,free,0x5000,10,0\n");
    write_file("t.csv.events", events);
}

#define WHO STACKS "from,0,3\nfrom,1,4\nfrom,5,6\n"

TEST(a_wrappers_growing_caller_is_told_from_its_larger_one)
{
    write_trace(WHO "teardown,6\n");
    assert_contains(shell(0, REPORT), "a.c:5 in wrapper holds 1.0 KiB in 5 blocks at the end, and "
                                      "was still growing.\n    a.c:5 in wrapper\n"
                                      "    a.c:20 in step\n\n");
}

/* As with a layer of PyTorch's: four blocks stay from the first step, and two from the last. */
TEST(early_workspaces_and_late_temporaries_are_no_growth)
{
    write_file("t.csv.events", "streampool events,1\n");
    shell(0, "awk 'function row(action, block, size) { print \"1,0,\" action \",\" block \",\" "
             "size \",0\" }"
             "BEGIN { print \"Thread,Time,Action,Pointer,Size,Stream\";"
             "for (i = 1; i <= 6; i++) row(\"allocate\", i, 900);"
             "for (i = 10; i < 40; i++) { row(\"allocate\", i, 10); for (j = 5; j <= 6; j++)"
             "{ row(\"free\", j, 900); row(\"allocate\", j, 900) } } }' >$T/t.csv");
    assert_contains(shell(0, REPORT SQUEEZED), " 6 - - - 900 B\n 300 B 5.3% 30 - - yes 10 B\n");
}

TEST(the_end_is_the_last_teardown_or_else_the_last_allocation)
{
    write_trace(STACKS "from,0,3\nteardown,1\nfrom,1,4\nfrom,5,6\nteardown,8\n");
    assert_contains(shell(0, REPORT), "\nLive at the end (7 s): 1.0 KiB in 4 blocks\n");
    write_trace(WHO);
    const char *report = shell(0, REPORT SQUEEZED);
    assert_contains(report, "\nLive at the last allocation (5 s): 1.5 KiB in 6 blocks\n");
    assert_contains(report, "\n 500 B 32.5% 1 0 ns 0 ns - b.py:7 in <module>\n");
    assert_contains(report, "\nLive at the end (10 s): 0 B in 0 blocks\n");
}

TEST(a_failure_comes_first_only_if_the_program_got_no_further)
{
    write_trace("streampool events,1\n");
    shell(0, "sed -i '2a 1,0,allocate failure,0,77,0' $T/t.csv");
    assert_contains(shell(0, REPORT "| grep -m1 ^Live"), "Live at the last allocation ");
    shell(0, "sed -i '8a 1,5,allocate failure,0,88,0' $T/t.csv");
    assert_contains(shell(0, REPORT "| grep -m1 ^Live"),
                    "failed allocation, of 88 B (5 s): 1.5 KiB");
}

TEST(a_window_has_what_was_allocated_in_it_and_not_freed_in_it)
{
    write_trace(WHO);
    const char *report = shell(0, REPORT "--from 500ms --to 65%");
    assert_contains(report, "b.py:7 in <module> holds 500 B in 1 block at the end of the window.");
    assert_contains(report, "from 500 ms to 6.5 s, and not freed by then: 530 B in 4 blocks\n");
    assert_contains(shell(0, REPORT "--from 2"), "2 s to 5 s, and not freed by then: 530 B in 4");
    assert_contains(shell(0, REPORT "--to 1s"), "0 ns to 1 s, and not freed by then: 1010 B in 2");
    assert_contains(shell(1, REPORT "--from 1min"), "lasts only 10 s");
    assert_contains(shell(1, REPORT "--from 50% --to 4s"), "4 s is not after the window's start");
    assert_contains(shell(2, REPORT "--from 101%"), "--from: bad value");
    assert_contains(shell(2, REPORT "--to nan"), "--to: bad value");
}

TEST(without_stacks_the_blocks_go_by_size_and_age)
{
    write_trace("streampool events,1\n");
    const char *report = shell(0, REPORT SQUEEZED);
    assert_contains(report, "streampool run --stacks\n");
    assert_contains(report, "Live at the peak (5 s): 1.5 KiB in 6 blocks\n"
                            " bytes share blocks oldest newest growing size of each\n"
                            "1000 B 64.9% 1 5 s 5 s - 1000 B\n 500 B 32.5% 1 0 ns 0 ns - 500 B\n"
                            " 40 B 2.6% 4 4 s 1 s yes 10 B\n");
}

TEST(the_flame_graph_has_each_frames_share_and_fetches_nothing)
{
    write_trace(WHO "teardown,6\n");
    shell(0, REPORT "--html $T/page.html");
    const char *page = shell(0, "cat $T/page.html");
    assert_contains(page, "<title>1000 B, 64.9%: a.c:10 in load</title><rect class=\"native\" "
                          "x=\"0.0\" y=\"19\" width=\"694.8\"");
    assert_contains(page, "<title>500 B, 32.5%: lib.py:99 in empty</title><rect "
                          "class=\"framework\" x=\"722.6\" y=\"38\" width=\"347.4\"");
    shell(1, "grep -iE 'src=|href=|url\\(|<script' $T/page.html");
}

TEST(a_frames_text_stays_text)
{
    write_trace("streampool events,2\n"
                "frame,1,python,4,1,\"\"\"><script>a,b\033[2J\xff\",\"</title></text><img>&lt;\"\n"
                "stack,1,0,1\nfrom,0,1\n");
    assert_contains(shell(0, REPORT "--html $T/page.html --snapshot $T/s.pickle"),
                    "\"><script>a,b?[2J?:1 in </title></text><img>&lt; holds");
    assert_contains(shell(0, "cat $T/page.html"), "&#34;&#62;&#60;script&#62;a,b?[2J?:1 in &#60;");
    shell(1, "grep -E '<script|<img|&lt' $T/page.html");
    assert_contains(shell(0, "python3 -m pickle $T/s.pickle"), "'\"><script>a,b?[2J?'");
}

TEST(bad_stacks_get_their_line_and_lose_no_file)
{
    static const char *const lines[] = {"frame,9,native,4,1,a,b",
                                        "frame,6,native,5,1,a,b",
                                        "frame,6,native,4,1,a",
                                        "stack,7,7,1",
                                        "stack,7,1,6",
                                        "stack,1,0,1",
                                        "from,0,7",
                                        "teardown"};
    write_file("s.pickle", "older");
    for (size_t i = 0; i < SP_COUNT(lines); i++) {
        char events[512];
        snprintf(events, sizeof events, STACKS "%s\n", lines[i]);
        write_trace(events);
        assert_contains(shell(1, REPORT "--snapshot $T/s.pickle"), "t.csv.events: line 13: ");
    }
    assert_string_equal(shell(0, "cat $T/s.pickle*"), "older");
    assert_contains(shell(2, REPORT "--snapshot $T/t.csv"), "does not end in .pickle");
    write_trace(STACKS);
    shell(0, "seq 7 2000 | awk '{ print \"stack,\" $1 \",\" $1 - 1 \",1\" }' >>$T/t.csv.events");
    assert_contains(shell(1, REPORT), "the stack is too deep");
}

/* Each block has an address of its own and one of two stacks, and two are live at a time. */
static uint64_t kib_for(unsigned pairs)
{
    char command[1024];
    write_trace(STACKS);
    snprintf(command, sizeof command,
             "awk -v events=$T/t.csv.events 'BEGIN { printf \"%s1,0,allocate,1,9,2\\n\";"
             "for (i = 1; i <= %u; i++) { print \"from,\" 2 * i - 1 \",\" 3 + i %% 2 >>events;"
             "printf \"1,0,allocate,%%x,9,2\\n1,0,free,%%x,9,2\\n\", i + 1, i } }' >$T/t.csv;"
             "python3 -c 'import resource as r, subprocess as s, sys; s.check_call(sys.argv[1:]);"
             "print(\"KiB\", r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)' " REPORT,
             "Thread,Time,Action,Pointer,Size,Stream\\n", pairs);
    return number_after(shell(0, command), "\nKiB ");
}

TEST(a_long_trace_takes_memory_only_for_what_is_live)
{
    uint64_t brief = kib_for(100);
    assert_in_range(kib_for(300000), 1, brief + 2048);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(a_leak_is_the_first_line_however_the_program_ends),
        SCRATCH_TEST(a_linked_program_has_stacks_too),
        SCRATCH_TEST(small_threads_share_their_sites_and_the_log_stays_that_of_rmm),
        SCRATCH_TEST(each_process_of_a_run_has_its_own_stacks),
        SCRATCH_TEST(running_out_of_memory_names_the_holders_or_says_how_to),
        SCRATCH_TEST(a_wrappers_growing_caller_is_told_from_its_larger_one),
        SCRATCH_TEST(early_workspaces_and_late_temporaries_are_no_growth),
        SCRATCH_TEST(the_end_is_the_last_teardown_or_else_the_last_allocation),
        SCRATCH_TEST(a_failure_comes_first_only_if_the_program_got_no_further),
        SCRATCH_TEST(a_window_has_what_was_allocated_in_it_and_not_freed_in_it),
        SCRATCH_TEST(without_stacks_the_blocks_go_by_size_and_age),
        SCRATCH_TEST(the_flame_graph_has_each_frames_share_and_fetches_nothing),
        SCRATCH_TEST(a_frames_text_stays_text),
        SCRATCH_TEST(bad_stacks_get_their_line_and_lose_no_file),
        SCRATCH_TEST(a_long_trace_takes_memory_only_for_what_is_live),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
