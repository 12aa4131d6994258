/* The automatic choice between pages and plain memory, and the reason that is shown for it. */
#include "store/backing.h"

#include "support/pool.h"
#include "support/shell.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>

/* Allocates a block, and checks that both it and the reason are as expected. */
static void expect_backing(const char *reason)
{
    CUipcMemHandle handle;
    void *block = allocate(32 * MIB, PER_THREAD);
    assert_int_equal(cuIpcGetMemHandle(&handle, address_of(block)) == CUDA_SUCCESS, reason != NULL);
    sp_paging_t paging = sp_paged_probe(0);
    if (reason)
        assert_contains(sp_backing_why_plain(&paging), reason);
    else
        assert_null(sp_backing_why_plain(&paging));
}

TEST(pages_are_the_default_and_the_option_overrides_it)
{
    expect_backing(NULL);
    use_backing("plain");
    expect_backing("the backing option");
}

TEST(the_stream_mode_of_the_preload_needs_plain_memory)
{
    assert_ok(streampool_set_option("free", "stream"));
    expect_backing("the free mode is stream");
}

TEST(a_process_that_mpi_started_gets_plain_memory_unless_it_insists)
{
    setenv("PMI_RANK", "0", 1);
    expect_backing("an MPI launcher");
    use_backing("pages");
    expect_backing(NULL);
    unsetenv("PMI_RANK");
}

/* Any library will do under these names. */
static void *load_as(const char *name)
{
    char text[256];
    snprintf(text, sizeof text, "cp tests/cli/.libs/profiler.so $T/%s", name);
    shell(0, text);
    snprintf(text, sizeof text, "%s/%s", getenv("T"), name);
    void *library = dlopen(text, RTLD_LAZY);
    assert_non_null(library);
    return library;
}

TEST(a_library_that_cannot_use_pages_turns_them_off_even_if_it_comes_late)
{
    static const char *const cases[][2] = {{"libmpi.so.40", "loaded MPI"},
                                           {"libmpich-1a2b.so.12", "loaded MPI"},
                                           {"libfabric.so.1", "libfabric"},
                                           {"libucp.so.0", "a UCX of its own"}};
    assert_ok(scratch_setup(NULL));
    for (size_t i = 0; i < SP_COUNT(cases); i++) {
        expect_backing(NULL);
        void *library = load_as(cases[i][0]);
        expect_backing(cases[i][1]);
        dlclose(library);
    }
    sp_backing_claim_ucx();
    void *ucx = load_as("libucp.so.0");
    expect_backing(NULL);
    dlclose(ucx);
    assert_ok(scratch_teardown(NULL));
}

TEST(a_device_that_another_cannot_reach_gets_plain_memory)
{
    NEEDS_SIMULATOR();
    sim_inject("cuDeviceCanAccessPeer", 0, SIZE_MAX,
               CUDA_SUCCESS); /* which leaves the answer at 0 */
    expect_backing("another visible device");
}

TEST(a_device_is_never_left_without_access_because_a_question_failed)
{
    NEEDS_SIMULATOR();
    use_backing("pages");
    sim_inject("cuDeviceCanAccessPeer", 0, SIZE_MAX, CUDA_ERROR_UNKNOWN);
    expect_backing("would not say");
}

TEST(a_device_with_no_virtual_memory_gets_plain_memory_whatever_the_option)
{
    NEEDS_SIMULATOR();
    use_backing("pages");
    sim_inject("cuDeviceGetAttribute", 0, SIZE_MAX, CUDA_SUCCESS); /* which leaves each at 0 */
    expect_backing("no virtual memory");
}

TEST(a_driver_that_refuses_pages_after_all_costs_no_allocation)
{
    NEEDS_SIMULATOR();
    static const char *const calls[] = {"cuMemAddressReserve", "cuMemCreate", "cuMemSetAccess"};
    for (size_t i = 0; i < SP_COUNT(calls); i++) {
        CUcontext context = create_context(0);
        sim_inject(calls[i], 0, 1, i ? CUDA_ERROR_NOT_SUPPORTED : CUDA_ERROR_OUT_OF_MEMORY);
        fill(allocate(MIB, PER_THREAD), MIB, 1, PER_THREAD);
        assert_true(stats().paged_bytes == 0 && stats().context_syncs == 0);
        assert_ok(cuCtxDestroy(context));
    }
}

TEST(info_and_the_summary_show_the_choice)
{
    assert_contains(shell(0, "streampool info"), "backing: pages");
    assert_contains(shell(0, "PMIX_RANK=1 streampool info"),
                    "backing: plain, since an MPI launcher");
    assert_contains(shell(0, "STREAMPOOL_STATS=on examples/linked"), "backing       pages");
    assert_contains(shell(0, "STREAMPOOL_STATS=on PMI_RANK=1 examples/linked"),
                    "backing       plain, since an MPI launcher");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POOL_TEST(pages_are_the_default_and_the_option_overrides_it),
        POOL_TEST(the_stream_mode_of_the_preload_needs_plain_memory),
        POOL_TEST(a_process_that_mpi_started_gets_plain_memory_unless_it_insists),
        POOL_TEST(a_library_that_cannot_use_pages_turns_them_off_even_if_it_comes_late),
        POOL_TEST(a_device_that_another_cannot_reach_gets_plain_memory),
        POOL_TEST(a_device_is_never_left_without_access_because_a_question_failed),
        POOL_TEST(a_device_with_no_virtual_memory_gets_plain_memory_whatever_the_option),
        POOL_TEST(a_driver_that_refuses_pages_after_all_costs_no_allocation),
        POOL_TEST(info_and_the_summary_show_the_choice),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
