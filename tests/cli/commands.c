/* Flags, variables, streampool info and streampool bench. */
#include "support/shell.h"

#include <stdio.h>
#include <streampool/streampool.h>

#define QUICK_BENCH "streampool bench --sim --milliseconds 2 --repeats 2 "

TEST(bad_usage_names_the_cause)
{
    static const char *const cases[][2] = {
        {"streampool", "Usage"},
        {"streampool bnech", "did you mean bench?"},
        {"streampool info --max-szie 1G", "--max-szie is not an option; did you mean --max-size?"},
        {"streampool info --max_size=1G", "did you mean --max-size?"},
        {"streampool info -stats", "did you mean --stats?"},
        {"streampool info --zzz", "see streampool info --help"},
        {"streampool info --max-size", "--max-size needs a value"},
        {"streampool run --max-size -- true", "--max-size needs a value"},
        {"streampool info --max-size 2XB", "--max-size: bad value '2XB': the unit is unknown"},
        {"streampool info --max-size -1", "negative"},
        {"streampool info --initial-size 2G --max-size 1G", "larger than --max-size"},
        {"streampool info --initial-size 60% --max-size 50%", "larger than --max-size"},
        {"streampool info --sim=no", "takes no value"},
        {"streampool info extra", "does not expect 'extra'"},
        {"STREAMPOOL_MAX_SIZE=150% streampool run true", "STREAMPOOL_MAX_SIZE: bad value '150%'"},
        {"streampool bench --threads 0", "--threads: bad value '0'"},
        {"streampool bench --threads 1,,2", "--threads: bad value"},
        {"streampool bench --live 99999999999999999999", "from 1 to 10000000"},
        {"streampool bench --repeats 1,2", "too many"},
        {"streampool bench --smallest 2M", "is above --largest"},
        {"streampool bench --largest 50%", "from 1 byte to 2 GiB"},
        {"streampool bench --remote 33", "such as 33%"},
        {"streampool bench --remote 33% --threads 1", "at least 2 threads"},
        {"streampool top 12x", "'12x' is not a process id"},
        {"streampool top $(seq 300)", "too many process ids; the most is 256"},
        {"streampool top --interval never", "--interval: bad value 'never'"},
        {"streampool top --interval fast", "--interval: bad value 'fast'"},
        {"streampool trim", "trim needs one process id"},
        {"streampool trim 1 2", "trim needs one process id"},
        {"streampool trim 4294967297", "is not a process id"},
        {"streampool bench --stream fast", "per-thread|raw|bound|legacy"},
    };
    for (size_t i = 0; i < SP_COUNT(cases); i++)
        assert_contains(shell(2, cases[i][0]), cases[i][1]);
}

TEST(a_misspelt_variable_gets_a_suggestion)
{
    assert_contains(shell(0, "STREAMPOOL_MAXSIZE=1G streampool run true"),
                    "STREAMPOOL_MAXSIZE is not an option; did you mean STREAMPOOL_MAX_SIZE?");
}

TEST(a_flag_overrides_its_variable)
{
    assert_contains(shell(0, "STREAMPOOL_MAX_SIZE=1.5g streampool info"),
                    "1.5g (1610612736 bytes)");
    assert_contains(shell(0, "STREAMPOOL_MAX_SIZE=junk streampool info --max-size 2GB"),
                    "2GB (2000000000 bytes)");
}

TEST(every_option_is_in_info_in_help_and_in_the_manual)
{
    for (size_t i = 0; streampool_option_name(i); i++) {
        char command[512];
        snprintf(command, sizeof command,
                 "name=%s; streampool info | grep -i STREAMPOOL_$name &&"
                 "streampool run --help | tr - _ | grep -iE \"^  (__|STREAMPOOL_)$name\" &&"
                 "grep \"^| .$name. |\" \"$srcdir/docs/options.md\"",
                 streampool_option_name(i));
        shell(0, command);
    }
}

TEST(the_secret_is_never_shown_and_has_no_flag)
{
    assert_null(strstr(shell(0, "STREAMPOOL_SECRET=hunter2 streampool info"), "hunter2"));
    assert_null(strstr(shell(2, "STREAMPOOL_SECRET=$(yes hunter2 | head -200) streampool info"),
                       "hunter2"));
    assert_contains(shell(2, "streampool run --secret hunter2 -- true"), "not an option");
}

TEST(info_shows_the_driver_or_why_there_is_none)
{
    assert_contains(shell(0, "streampool info --sim"), "streampool simulated device, 80 GiB");
    assert_contains(shell(0, "streampool info --driver /nonexistent"), "none: cannot load");
    assert_contains(shell(1, "streampool bench --driver /nonexistent"), "--sim needs no GPU");
    assert_contains(shell(1, "streampool info >/dev/full"), "cannot write");
}

TEST(bench_runs_on_every_kind_of_stream_and_labels_the_simulator)
{
    assert_contains(shell(0, "for s in per-thread raw bound legacy; do " QUICK_BENCH
                             "--stream $s --threads 3 --live 10 --remote 33% || exit; done"),
                    "SIMULATED");
}

TEST(bench_writes_versioned_json)
{
    assert_string_equal(
        shell(0, QUICK_BENCH
              "--threads 1,2 --live 50 --smallest 1M --json | python3 -c '"
              "import json, sys; d = json.load(sys.stdin);"
              "print(d[\"format_version\"], d[\"simulated\"], [(r[\"threads\"],"
              "round(r[\"live_bytes\"] / 2**20), r[\"ns_per_pair\"] > 0,"
              "r[\"peak_reserved_bytes\"] >= r[\"live_bytes\"]) for r in d[\"results\"]])'"),
        "1 True [(1, 50, True, True), (2, 100, True, True)]\n");
}

TEST(bench_reports_a_row_that_does_not_fit_and_goes_on)
{
    const char *output = shell(1, QUICK_BENCH "--threads 2 --live 4000,7 --max-size 64M");
    assert_contains(output, "--live 4000: no room");
    assert_contains(output, "      2         7 ");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(bad_usage_names_the_cause),
        cmocka_unit_test(a_misspelt_variable_gets_a_suggestion),
        cmocka_unit_test(a_flag_overrides_its_variable),
        cmocka_unit_test(every_option_is_in_info_in_help_and_in_the_manual),
        cmocka_unit_test(the_secret_is_never_shown_and_has_no_flag),
        cmocka_unit_test(info_shows_the_driver_or_why_there_is_none),
        cmocka_unit_test(bench_runs_on_every_kind_of_stream_and_labels_the_simulator),
        cmocka_unit_test(bench_writes_versioned_json),
        cmocka_unit_test(bench_reports_a_row_that_does_not_fit_and_goes_on),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
