/* How much the pool reserves for the traces of real programs. */
#include "support/shell.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>

static const char *const traces[] = {"bert_infer",   "cupy_images", "cupy_mixed",
                                     "dask_fft",     "dask_sum",    "dask_svd",
                                     "llama_decode", "llama_train", "resnet_train"};
static const size_t trace_count = SP_COUNT(traces);

static const char *const with_threads[] = {"", "--streams per-thread", "--lag 8",
                                           "--streams per-thread --lag 100"};

typedef struct footprint {
    uint64_t allocations, live, reserved, last_pass_slabs;
} footprint_t;

static footprint_t replay(const char *trace, const char *flags)
{
    char command[512];
    snprintf(command, sizeof command,
             "streampool replay --sim --json %s $srcdir/bench/traces/%s.csv", flags, trace);
    const char *json = shell(0, command);
    return (footprint_t){number_after(json, "\"allocations\": "),
                         number_after(json, "\"peak_live_bytes\": "),
                         number_after(json, "\"peak_reserved_bytes\": "),
                         number_after(strrchr(json, '{'), "\"slabs_taken\": ")};
}

TEST(each_trace_fits_a_limit_a_tenth_above_its_peak)
{
    for (size_t i = 0; i < trace_count; i++) {
        uint64_t limit = replay(traces[i], "--streams one").live * 11 / 10 + 64 * MIB;
        for (size_t way = 0; way < SP_COUNT(with_threads); way++) {
            char flags[128];
            snprintf(flags, sizeof flags, "%s --max-size %" PRIu64, with_threads[way], limit);
            assert_in_range(replay(traces[i], flags).reserved, 1, limit);
        }
    }
}

static void expect_little_waste(const char *flags)
{
    double product = 1;
    for (size_t i = 0; i < trace_count; i++) {
        footprint_t footprint = replay(traces[i], flags);
        assert_in_range(footprint.reserved, footprint.live, footprint.live * 6 / 5);
        product *= (double)footprint.reserved / (double)footprint.live;
    }
    assert_in_range(1000 * pow(product, 1.0 / (double)trace_count), 1000, 1079);
}

TEST(a_first_pass_reserves_under_8_percent_more_than_is_live)
{
    expect_little_waste("--streams one");
    expect_little_waste("");
}

TEST(threads_reserve_at_most_a_tenth_more_than_one_stream)
{
    for (size_t i = 0; i < trace_count; i++) {
        uint64_t most = replay(traces[i], "--streams one").reserved * 11 / 10 + 64 * MIB;
        assert_in_range(replay(traces[i], "").reserved, 1, most);
        assert_in_range(replay(traces[i], "--streams per-thread").reserved, 1, most);
    }
}

TEST(a_third_pass_hardly_grows)
{
    for (size_t i = 0; i < trace_count; i++) {
        footprint_t footprint = replay(traces[i], "--passes 3");
        assert_true(100 * footprint.last_pass_slabs < footprint.allocations);
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(each_trace_fits_a_limit_a_tenth_above_its_peak),
        cmocka_unit_test(a_first_pass_reserves_under_8_percent_more_than_is_live),
        cmocka_unit_test(threads_reserve_at_most_a_tenth_more_than_one_stream),
        cmocka_unit_test(a_third_pass_hardly_grows),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
