/* streampool replay, and how it reads logs. */
#include "support/shell.h"

#include <stdio.h>

#define REPLAY "streampool replay --sim "
#define HEADER "Thread,Time,Action,Pointer,Size,Stream\n"

/* Two threads and three streams, with 41 MiB live at the peak. */
static const char sample[] = HEADER "11,09:00:00.000001,allocate,0x7f0000000000,41943040,0x2\n"
                                    "12,09:00:00.000002,allocate,0x7f00a0000000,1048576,0x55e0\n"
                                    "12,09:00:00.000003,allocate failure,(nil),999999999999,0\n"
                                    "12,09:00:00.000004,free,0x7f0000000000,41943040,0x2\n"
                                    "11,09:00:00.000005,allocate,0x7f0000000000,41943040,0\n";

#define SAMPLE_RESULT                                                                              \
    "\"allocations\": 3, \"frees\": 1, \"threads\": 2, \"peak_live_bytes\": 42991616,"

static const char *replay(int status, const char *text)
{
    write_file("log.csv", text);
    return shell(status, REPLAY "--json $T/log.csv");
}

TEST(json_has_a_trace_for_each_file_and_each_starts_empty)
{
    write_file("a\"b.csv", sample);
    shell(0, REPLAY
          "--json --passes 2 $T/a* $T/a* | python3 -c '"
          "import json, sys; out = json.load(sys.stdin); first, second = out[\"traces\"]\n"
          "assert out[\"format_version\"] == 1 and out[\"simulated\"]\n"
          "assert first[\"file\"].endswith(chr(34) + \"b.csv\")\n"
          "assert first[\"peak_reserved_bytes\"] == second[\"peak_reserved_bytes\"] == 42 << 20\n"
          "assert [each[\"slabs_taken\"] for each in second[\"passes\"]] == [2, 0]'");
}

TEST(lagging_streams_hold_memory_back_and_one_stream_does_not)
{
    write_file("log.csv", sample);
    assert_contains(shell(0, REPLAY "--lag 9 $T/log.csv"), " 82 MiB ");
    assert_contains(shell(0, REPLAY "--lag 9 --streams one $T/log.csv"), " 42 MiB ");
}

TEST(a_log_that_fills_a_large_device_needs_no_memory)
{
    assert_contains(replay(0, HEADER "1,0,allocate,0x1,85000000000,0\n"), "85000000000");
    assert_contains(shell(1, REPLAY "--device-size 40GB $T/log.csv"),
                    "line 2: no room for 79.2 GiB");
}

TEST(what_spreadsheets_do_to_a_log_changes_nothing)
{
    static const char *const changes[] = {
        "sed 's/$/\\r/'",
        "tr '\\n' '\\r'",
        "{ printf '\\357\\273\\277'; cat; }",
        "tr ,. ';,'",
        "tr , '\\t'",
        "sed 's/[^,]*/\"&\"/g'",
        "sed 's/,/ , /g'",
        "awk -F, -v OFS=, '{ print \"x\", $5, $3, $6, $1, $4, $2, \"\" }'",
        "tr a-z A-Z",
        "tr A-Z a-z",
        "sed 'G; s/$/,,,,,/'",
        "{ echo 'Size, by thread'; echo sep=,; cat; }",
        "sed 's/,41943040,/,41943040.0,/'",
        "sed 's/09:00:00.00000./00:00.0/'",
        "sed 's/09:00:00.00000./9:00:00 AM/'",
        "{ cat; printf 11,09:00:01,allo; }",
        "sed '3i Thread,Time,Action,Pointer,Size,Stream'",
    };
    write_file("log.csv", sample);
    for (size_t i = 0; i < SP_COUNT(changes); i++) {
        char command[256];
        snprintf(command, sizeof command, "%s <$T/log.csv |" REPLAY "--json /dev/stdin",
                 changes[i]);
        const char *json = shell(0, command);
        assert_contains(json, SAMPLE_RESULT);
        assert_int_equal(number_after(json, "\"peak_reserved_bytes\": "), 42 * MIB);
    }
}

TEST(what_cannot_be_read_gets_its_line_and_cause)
{
    static const char *const cases[][2] = {
        {"", "line 1: there has been no header"},
        {"Thread,Time,Action,Pointer,Stream\n", "line 1: the header has no column Size"},
        {HEADER "\n1,0,allocate,0x1,4.19E+07,0\n", "line 3: the Size '4.19E+07' is not a whole"},
        {HEADER "1,0,allocate,0x1,1.000,0\n", "line 2: the Size '1.000'"},
        {HEADER "1,0,allocate,0x1,-1,0\n", "line 2: the Size '-1'"},
        {HEADER "1,0,allocate,0x1,17592186044416,0\n", "below 16 TiB"},
        {HEADER "1,0,allocate,0x1,1,024,0\n", "line 2: it has 7 values, and the header 6"},
        {HEADER "1,0,\033[2J,0x1,1,0\n", "line 2: the Action '?[2J' is not"},
        {HEADER "1,0,free,#REF!,1,0\n", "line 2: the Pointer '#REF!'"},
    };
    for (size_t i = 0; i < SP_COUNT(cases); i++)
        assert_contains(replay(1, cases[i][0]), cases[i][1]);
    assert_contains(shell(1, REPLAY "/dev/zero"), "line 1: it is longer than 8191 bytes");
    assert_contains(shell(1, "echo Thread | iconv -t UTF-16 |" REPLAY "/dev/stdin"), "UTF-16");
    assert_contains(shell(1, REPLAY "$T/absent.csv"), "No such file");
}

TEST(a_time_that_cannot_be_read_gets_its_line)
{
    static const char *const times[] = {
        "",
        "noon",
        "########",
        "-1",
        "1.2E-05",
        "09::00",
        "09:00:",
        "09:61:00",
        "09:00:61",
        "09:00:00:125",
        "09:00:00.1.2",
        "00:00:000125",
        "9:00 AM",
        "13:00:00 PM",
        "9:00:00 UTC",
        "2026-01-02",
        "1/2/2026 9:00",
        "99999999999",
        "9999999:00:00",
    };
    for (size_t i = 0; i < SP_COUNT(times); i++) {
        char log[256];
        char cause[64];
        snprintf(log, sizeof log, HEADER "1,0,allocate,0x1,8,0\n1,%s,free,0x1,8,0\n", times[i]);
        snprintf(cause, sizeof cause, "line 3: the Time '%s' is not a time", times[i]);
        assert_contains(replay(1, log), cause);
    }
}

TEST(rows_that_are_missing_or_cut_get_a_warning)
{
    const char *output = replay(0, HEADER "1,0,free,0x1,8,0\n1,0,allocate,0x2,8,0\n"
                                          "1,0,allocate,0x2,9,0\n1,0,free,0x");
    assert_contains(output, "line 5: the last line is cut short");
    assert_contains(output, "from line 2 on, 1 frees of no live block were left out, and 1 alloc");
    assert_contains(output, "\"peak_live_bytes\": 9,");
}

TEST(too_many_values_are_no_sign_of_a_cut)
{
    assert_contains(replay(1, HEADER "1,0,allocate,0x10,1,048,576,0"), "line 2: it has 8 values");
}

TEST(a_bad_log_does_not_stop_the_next)
{
    write_file("bad.csv", HEADER "1,0,allocate,0x1,8,0\nnonsense\n");
    write_file("good.csv", sample);
    assert_contains(shell(1, REPLAY "--json $T/bad.csv $T/good.csv"), SAMPLE_RESULT);
}

/* Each block has an address of its own, and two are live at a time. */
#define ROWS(pairs)                                                                                \
    "awk 'BEGIN { printf \"Thread,Time,Action,Pointer,Size,Stream\\n1,0,allocate,1,9,2\\n\";"      \
    "for (i = 1; i <= " #pairs                                                                     \
    "; i++) printf \"1,0,allocate,%x,9,2\\n1,0,free,%x,9,2\\n\", i + 1, i }'"

#define PEAK_KIB                                                                                   \
    "python3 -c 'import resource as r, subprocess as s, sys; s.check_call(sys.argv[1:]);"          \
    "print(\"KiB\", r.getrusage(r.RUSAGE_CHILDREN).ru_maxrss)' "

TEST(a_long_log_takes_memory_only_for_what_is_live)
{
    uint64_t brief = number_after(shell(0, ROWS(50000) "|" PEAK_KIB REPLAY "/dev/stdin"), "\nKiB ");
    const char *output = shell(0, ROWS(1000000) "|" PEAK_KIB REPLAY "/dev/stdin");
    assert_contains(output, " 1000001 ");
    assert_in_range(number_after(output, "\nKiB "), 1, brief + 4096);
}

/* 600 threads hold 75 GiB. The next block is too much for the device of a replay. */
TEST(a_limit_on_address_space_changes_nothing)
{
#if defined __SANITIZE_ADDRESS__ || defined __SANITIZE_THREAD__
    skip(); /* their shadow memory is far past any such limit */
#endif
    shell(0, "awk 'BEGIN { print \"Thread,Time,Action,Pointer,Size,Stream\"; for (i = 1; i <= 600;"
             "i++) printf \"%d,0,allocate,%x,134217728,2\\n\", i, i }' >$T/log.csv");
    assert_contains(shell(0, "ulimit -v 4000000;" REPLAY "$T/log.csv"), " 75 GiB        75 GiB ");
    assert_contains(shell(0, "ulimit -v 4000000;" REPLAY "--backing plain $T/log.csv"), " 75 GiB ");
    assert_contains(shell(0, "ulimit -v 4000000; streampool report $T/log.csv"),
                    "Peak: 75 GiB live, 75 GiB reserved");
    shell(0, "echo 1,0,allocate,fffff,8589934592,2 >>$T/log.csv");
    assert_contains(shell(1, "ulimit -v 4000000;" REPLAY "$T/log.csv"),
                    "keep less alive at a time. With overflow_size set, such a block would go to "
                    "host memory, which is slower\n");
}

TEST(a_long_replay_shows_progress)
{
    assert_contains(
        shell(0, "{ " ROWS(20000) "; sleep 2.1;" ROWS(20000) "; } |" REPLAY "/dev/stdin"),
        "0 rows\n");
}

TEST(bad_flags_get_their_cause)
{
    assert_contains(shell(2, REPLAY), "needs a log");
    assert_contains(shell(2, REPLAY "--streams two x"), "logged|per-thread|one");
    assert_contains(shell(2, "streampool replay --lag 1 x"), "--lag needs --sim");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        SCRATCH_TEST(json_has_a_trace_for_each_file_and_each_starts_empty),
        SCRATCH_TEST(lagging_streams_hold_memory_back_and_one_stream_does_not),
        SCRATCH_TEST(a_log_that_fills_a_large_device_needs_no_memory),
        SCRATCH_TEST(what_spreadsheets_do_to_a_log_changes_nothing),
        SCRATCH_TEST(what_cannot_be_read_gets_its_line_and_cause),
        SCRATCH_TEST(a_time_that_cannot_be_read_gets_its_line),
        SCRATCH_TEST(rows_that_are_missing_or_cut_get_a_warning),
        SCRATCH_TEST(too_many_values_are_no_sign_of_a_cut),
        SCRATCH_TEST(a_bad_log_does_not_stop_the_next),
        SCRATCH_TEST(a_long_log_takes_memory_only_for_what_is_live),
        SCRATCH_TEST(a_limit_on_address_space_changes_nothing),
        SCRATCH_TEST(a_long_replay_shows_progress),
        SCRATCH_TEST(bad_flags_get_their_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
