/* Programs built by nvcc, on a real GPU. */
#include "support/shell.h"

#include <stdlib.h>

TEST(slow_kernels_on_many_threads_find_no_wrong_word)
{
    const char *output = shell(0, "tests/gpu/patterns");
    print_message("%s", output);
    assert_contains(output, "0 wrong words in 72000 blocks");
    const char *returns = strstr(output, "went back ");
    assert_non_null(returns);
    assert_true(strtol(returns + strlen("went back "), NULL, 10) > 200); /* constant remapping */
}

/* On plain memory, since such a pool would unmap pages under the kernels and so end the run. */
TEST(the_same_kernels_catch_a_pool_without_fences)
{
    const char *output =
        shell(1, "STREAMPOOL_BACKING=plain "
                 "STREAMPOOL_DRIVER=tests/gpu/.libs/fenceless.so tests/gpu/patterns");
    print_message("%s", output);
    assert_in_range(output[0], '1', '9');
}

TEST(a_default_nvcc_build_is_intercepted)
{
    const char *output = shell(0, "streampool run --stats -- examples/runtime");
    assert_contains(output, "sum 499500: no error");
    assert_contains(output, "allocations   1000, of which 99.9%");
}

TEST(the_runtime_conforms_bare_and_in_every_mode)
{
    shell(0, "tests/conformance/runtime");
    shell(0, "streampool run -- tests/conformance/runtime");
    shell(0, "streampool run --free deferred -- tests/conformance/runtime");
    shell(0, "streampool run --free stream -- tests/conformance/runtime");
}

TEST(detached_threads_that_allocate_through_the_exit_do_not_crash)
{
    shell(0, "seq 25 | xargs -P 5 -I RUN streampool run -- tests/gpu/detached");
}

TEST(the_threads_example_runs)
{
    assert_contains(shell(0, "examples/threads"), "every result is right");
}

TEST(thrust_gives_the_same_results_with_our_policies)
{
    /* The vector before and after it grows, and a temporary for each of three algorithms. */
    assert_contains(shell(0, "tests/gpu/thrust"),
                    "0 differences, 5 blocks for each digest, 0 bytes left");
}

TEST(the_examples_of_thrust_and_cuda_mr_run)
{
    /* A vector and two temporaries for each sum. */
    assert_contains(shell(0, "examples/thrust"), "0 wrong sums, from 300 blocks");
    assert_contains(shell(0, "examples/resource"), "0 wrong squares, from 1000 blocks");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(slow_kernels_on_many_threads_find_no_wrong_word),
        cmocka_unit_test(the_same_kernels_catch_a_pool_without_fences),
        cmocka_unit_test(a_default_nvcc_build_is_intercepted),
        cmocka_unit_test(the_runtime_conforms_bare_and_in_every_mode),
        cmocka_unit_test(detached_threads_that_allocate_through_the_exit_do_not_crash),
        cmocka_unit_test(the_threads_example_runs),
        cmocka_unit_test(thrust_gives_the_same_results_with_our_policies),
        cmocka_unit_test(the_examples_of_thrust_and_cuda_mr_run),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
