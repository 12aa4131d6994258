/* streampool report */
#include "support/shell.h"

#include <stdio.h>

#define REPORT "streampool report $T/log.csv"

static void write_trace(const char *events)
{
    write_file("log.csv", "Thread,Time,Action,Pointer,Size,Stream\n"
                          "11,23:59:59.500000,allocate,0x1000000,3145728,0\n"
                          "12,00:00:00.000000,allocate,0x1300000,1048576,0\n"
                          "12,00:00:01.500000,free,0x1000000,3145728,0\n");
    if (events)
        write_file("log.csv.events", events);
}

/* Every later release must read this as it stands. */
static const char version_1[] = "streampool events,1\n"
                                "command,python3 job.py\n"
                                "take,0,0x1000000,8388608\n"
                                "add,allocate,2,1000000,4194304\n"
                                "add,wait in a free,1,200000000,0\n"
                                "add,copy device to pageable,1,250000000,1000000000\n"
                                "add,copy device to pageable,1,750000000,1000000000\n"
                                "add,something new,1,1,1\n"
                                "elapsed,2000000000\n";

TEST(the_tables_add_up_the_events_and_the_threads)
{
    write_trace(version_1);
    const char *report = shell(0, REPORT "| tr -s ' '");
    assert_contains(report, "python3 job.py\n3 rows from 2 threads, over 2 s.\n"
                            "Peak: 4 MiB live, 8 MiB reserved (2.00 times as much).\n"
                            "Copies from the device to the host took 50.0% of the run.\n");
    assert_contains(report, "\nwait in a free 1 200 ms 10.0% - -\n");
    assert_contains(report, "\ncopy device to pageable 2 1 s 50.0% 1.9 GiB 2.00 GB/s\n");
    assert_contains(report, "\n11 1 3 MiB 75.0% 3 MiB 0 0\n12 1 1 MiB 25.0% 1 MiB 1 1\n");
}

TEST(the_page_has_its_charts_and_needs_nothing_else)
{
    write_trace(version_1);
    shell(0, REPORT " --html $T/page.html");
    const char *page = shell(0, "cat $T/page.html");
    assert_contains(page, "a piece of 8 MiB, with 4 MiB live in 2 blocks");
    assert_string_equal(shell(0, "grep -c '^<svg' $T/page.html"), "3\n");
    shell(1, "grep -iE 'src=|href=|url\\(|<script' $T/page.html");
}

TEST(pages_join_their_neighbours_and_leave_in_any_pieces)
{
    write_trace("streampool events,2\n"
                "map,0,0x1000000,2097152\nmap,0,0x1400000,8388608\nmap,0,0x1200000,2097152\n"
                "unmap,1,0x1600000,2097152\n");
    assert_contains(shell(0, REPORT " --html $T/page.html"), "4 MiB live, 12 MiB reserved");
    const char *page = shell(0, "cat $T/page.html");
    assert_contains(page, "10 MiB in 2 pieces");
    assert_contains(page, "a piece of 6 MiB, with 4 MiB live in 2 blocks");
    assert_contains(page, "a piece of 4 MiB, with 0 B live in 0 blocks");
}

TEST(a_log_with_no_events_gets_simulated_slabs_and_says_so)
{
    write_trace(NULL);
    const char *report = shell(0, REPORT);
    assert_contains(report, "4 MiB live, 4 MiB reserved");
    assert_contains(report, "SIMULATED");
}

TEST(overflow_has_its_peak)
{
    write_trace("streampool events,2\n"
                "map,0,0x1000000,4194304\noverflow,0,0x1000000,4194304\n"
                "overflow end,1,0x1200000,2097152\noverflow,1,0x1400000,1048576\n");
    assert_contains(shell(0, REPORT), "\nUp to 4 MiB overflowed into host memory.\n");
}

TEST(a_log_with_more_streams_than_a_replay_takes_is_drawn_all_the_same)
{
    shell(0, "awk 'BEGIN { print \"Thread,Time,Action,Pointer,Size,Stream\"; for (i = 16; i < 4200;"
             "i++) printf \"1,0,allocate,%x,512,%x\\n\", i, i }' >$T/log.csv");
    assert_contains(shell(0, REPORT), "Peak: 2.0 MiB live");
}

TEST(each_way_to_write_a_time_gives_the_runs_length)
{
    static const char *const cases[][3] = {
        {"09:00:00.250000", "09:00:01.750000", "over 1.5 s."},
        {"09:00:00:250000", "09:00:01:750000", "over 1.5 s."}, /* older RMM releases */
        {"09:00:00:000000", "09:00:00:002000", "over 2 ms."},
        {"23:59:59:500000", "00:00:01:000000", "over 1.5 s."},
        {"9:00:00,25", "9:00:01,75", "over 1.5 s."},
        {"59:59.5", "00:01.0", "over 1.5 s."},
        {"11:59:59 AM", "12:00:01 PM", "over 2 s."},
        {"12:59:59.5 pm", "1:00:01 pm", "over 1.5 s."},
        {"11:59:59 PM", "12:00:01 AM", "over 2 s."},
        {"12/30/1899 9:00:00 AM", "12/30/1899 9:00:02 AM", "over 2 s."},
        {"1900-01-01T09:00:00.25", "1900-01-01T09:00:01.75", "over 1.5 s."},
        {"0", "1.5", "over 1.5 s."},
        {"00:00.0", "00:00.0", "with no usable times."},
    };
    for (size_t i = 0; i < SP_COUNT(cases); i++) {
        char log[256];
        snprintf(
            log, sizeof log,
            "Thread;Time;Action;Pointer;Size;Stream\n1;%s;allocate;0x1;8;0\n1;%s;free;0x1;8;0\n",
            cases[i][0], cases[i][1]);
        write_file("log.csv", log);
        assert_contains(shell(0, REPORT), cases[i][2]);
    }
}

TEST(text_stays_text)
{
    write_trace("streampool events,1\ncommand,</code><script>alert('&')</script>\033[2J\xff\n");
    const char *report = shell(0, "cd $T; mv log.csv '<b>.csv'; mv log.csv.events '<b>.csv.events';"
                                  "streampool report '<b>.csv' --html page.html");
    assert_contains(report, "</script>?[2J?\n");
    const char *page = shell(0, "cat $T/page.html");
    assert_contains(page, "<h1>&#60;b&#62;.csv</h1>");
    assert_contains(page, "<code>&#60;/code&#62;&#60;script&#62;alert(&#39;&#38;&#39;)");
    assert_null(strstr(page, "<script"));
}

TEST(a_bad_trace_or_a_slip_loses_no_file)
{
    write_trace("streampool events,1\ntake,0,0x1000000\n");
    write_file("page.html", "older");
    assert_contains(shell(1, REPORT " --html $T/page.html"), "line 2: a slab or some pages need");
    assert_string_equal(shell(0, "cat $T/page.html"), "older");
    assert_contains(shell(2, REPORT " --html $T/log.csv"), "does not end in .html");
    write_trace("streampool events,1\nadd,free,1,18446744073709551615,1\nadd,free,1,2,1\n");
    assert_contains(shell(1, REPORT), "line 3: the total is too large");
    write_trace("streampool events,3\n");
    assert_contains(shell(1, REPORT), "a later streampool wrote them");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(the_tables_add_up_the_events_and_the_threads),
        SCRATCH_TEST(the_page_has_its_charts_and_needs_nothing_else),
        SCRATCH_TEST(pages_join_their_neighbours_and_leave_in_any_pieces),
        SCRATCH_TEST(a_log_with_no_events_gets_simulated_slabs_and_says_so),
        SCRATCH_TEST(overflow_has_its_peak),
        SCRATCH_TEST(a_log_with_more_streams_than_a_replay_takes_is_drawn_all_the_same),
        SCRATCH_TEST(each_way_to_write_a_time_gives_the_runs_length),
        SCRATCH_TEST(text_stays_text),
        SCRATCH_TEST(a_bad_trace_or_a_slip_loses_no_file),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
