/* What compute-sanitizer is told of the preload's blocks. tests/pool/sanitizer.c has the rest. */
#include "support/fake_sanitizer.h"
#include "support/graph.h"

#include <streampool/host.h>
#include <streampool/options.h>
#include <streampool/stats.h>
#include <streampool/streampool.h>

static const fake_sanitizer_t *tool;

TEST(a_block_has_exact_bounds_and_is_held_back_in_every_mode)
{
    static const char *const modes[] = {"deferred", "stream", "sync"};
    static const size_t sizes[] = {1, 512, MIB, 2 * MIB, 5 * MIB + 1};
    for (size_t i = 0; i < SP_COUNT(modes) * SP_COUNT(sizes); i++) {
        assert_ok(streampool_set_option("free", modes[i / SP_COUNT(sizes)]));
        size_t size = sizes[i % SP_COUNT(sizes)];
        size_t reported = 0;
        char *block = device_alloc(size);
        device_alloc(size);
        assert_true(tool->allows(block, size));
        assert_false(tool->allows(block + size, 1));
        assert_ok(cuMemGetAddressRange(NULL, &reported, address_of(block)));
        assert_int_equal(reported, size);
        assert_ok(cuMemFree(address_of(block)));
        device_alloc(size);
        assert_false(tool->allows(block, 1));
    }
}

TEST(what_the_tool_cannot_be_told_of_is_left_to_the_driver)
{
    CUdeviceptr ordered = 0;
    void *pinned = NULL;
    streampool_stats_t stats;
    assert_ok(cuMemAllocAsync(&ordered, KIB, NULL));
    assert_ok(cuMemAllocHost(&pinned, KIB));
    assert_ok(streampool_get_stats(&stats, sizeof stats));
    assert_int_equal(stats.reserved_bytes, 0);
    assert_int_equal(streampool_host_free_sync(pinned), STREAMPOOL_ERROR_FOREIGN_POINTER);
    assert_ok(cuMemFreeAsync(ordered, NULL));
    assert_ok(cuMemFreeHost(pinned));
}

TEST(what_is_held_back_makes_room_for_the_drivers_own_calls)
{
    NEEDS_SIMULATOR();
    CUdeviceptr ordered = 0;
    size_t most = device_free_bytes() / 4 * 3;
    assert_ok(cuMemFree(address_of(device_alloc(most))));
    assert_true(device_free_bytes() > most);
    assert_ok(cuMemAllocAsync(&ordered, most, NULL));
    assert_ok(cuMemFreeAsync(ordered, NULL));
}

TEST(a_context_ends_with_no_region_of_a_graphs_for_the_tool_to_call_a_leak)
{
    CUcontext context = create_context(0);
    CUstream stream = create_stream();
    void *temporary = NULL;
    assert_ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_ok(streampool_malloc_async(&temporary, KIB, stream));
    assert_ok(streampool_free_async(temporary, stream));
    assert_ok(cuGraphExecDestroy(end_capture(stream)));
    assert_true(tool->allows(temporary, KIB));
    assert_ok(cuCtxDestroy(context));
    assert_false(tool->allows(temporary, 1));
}

int main(void)
{
    if (!(tool = attach_fake_sanitizer()))
        return skip_for_want_of_nvtx();
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(a_block_has_exact_bounds_and_is_held_back_in_every_mode),
        DEVICE_TEST(what_the_tool_cannot_be_told_of_is_left_to_the_driver),
        DEVICE_TEST(what_is_held_back_makes_room_for_the_drivers_own_calls),
        DEVICE_TEST(a_context_ends_with_no_region_of_a_graphs_for_the_tool_to_call_a_leak),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
