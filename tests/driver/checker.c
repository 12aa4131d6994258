/* The simulator's ordering checker objects to what is unordered, and to nothing else. */
#include "support/chunks.h"

static CUstream a, b, c;
static void *block;

static int setup(void **state)
{
    CUdeviceptr address = 0;
    int failed = device_setup(state) || cuMemAlloc(&address, MIB);
    block = sp_as_pointer(address);
    a = create_stream();
    b = create_stream();
    c = create_stream();
    return failed;
}

static void order(CUstream first, CUstream then)
{
    CUevent event = NULL;
    assert_ok(cuEventCreate(&event, 0));
    assert_ok(cuEventRecord(event, first));
    assert_ok(cuStreamWaitEvent(then, event, 0));
}

static void read_block(CUstream stream, size_t to_offset)
{
    assert_ok(cuMemcpyDtoDAsync(address_of(block) + to_offset, address_of(block), KIB, stream));
}

TEST(unordered_writes_are_caught_even_if_the_first_has_run)
{
    fill(block, KIB, 1, a);
    fill((char *)block + KIB, KIB, 2, b);
    assert_int_equal(sim_violations(), 0);
    fill((char *)block + KIB - 1, 1, 3, c);
    assert_int_equal(sim_violations(), 1);
}

TEST(order_is_transitive)
{
    fill(block, KIB, 1, a);
    order(a, b);
    order(b, c);
    fill(block, KIB, 2, c);
    assert_int_equal(sim_violations(), 0);
}

TEST(a_fence_covers_only_what_came_before_it)
{
    order(a, b);
    fill(block, KIB, 1, a);
    fill(block, KIB, 2, b);
    assert_int_equal(sim_violations(), 1);
}

TEST(the_host_can_order_streams)
{
    fill(block, KIB, 1, a);
    assert_ok(cuStreamQuery(a));
    fill(block, KIB, 2, b);
    assert_int_equal(sim_violations(), 0);
}

TEST(reads_conflict_only_with_writes)
{
    read_block(a, KIB);
    read_block(b, 2 * KIB);
    order(a, c);
    assert_int_equal(sim_violations(), 0);
    fill(block, KIB, 1, c);
    assert_int_equal(sim_violations(), 1);
}

TEST(the_legacy_stream_orders_blocking_streams_only)
{
    fill(block, KIB, 1, CU_STREAM_PER_THREAD);
    fill(block, KIB, 2, CU_STREAM_LEGACY);
    fill(block, KIB, 3, CU_STREAM_PER_THREAD);
    assert_int_equal(sim_violations(), 0);
    fill(block, KIB, 4, a);
    assert_int_equal(sim_violations(), 1);
}

TEST(held_work_runs_late)
{
    sim_stall(a);
    fill(block, KIB, 1, a);
    fill(block, KIB, 2, b);
    assert_true(holds(block, KIB, 1));
    assert_int_equal(sim_violations(), 1);
}

TEST(an_access_outside_an_allocation_is_caught)
{
    assert_int_equal(cuMemsetD8Async(address_of(block), 0, MIB + 1, a), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(sim_violations(), 1);
}

TEST(a_chunk_keeps_its_history_at_a_second_address)
{
    CUdeviceptr start = reserve_chunks(2);
    CUmemGenericAllocationHandle same = 0;
    char *first = map_chunk(start, create_chunk());
    assert_ok(cuMemRetainAllocationHandle(&same, first));
    char *second = map_chunk(start + CHUNK, same);
    fill(first, KIB, 1, a);
    fill(second + KIB, KIB, 2, b);
    assert_int_equal(sim_violations(), 0);
    fill(second, KIB, 3, c);
    assert_int_equal(sim_violations(), 1);
    assert_true(holds(first, KIB, 3));
}

TEST(unmapping_before_the_fence_has_completed_is_caught)
{
    CUdeviceptr start = reserve_chunks(2);
    sim_stall(a);
    fill(map_chunk(start, create_chunk()), KIB, 1, a);
    fill(map_chunk(start + CHUNK, create_chunk()), KIB, 1, a);
    assert_ok(cuMemUnmap(start, CHUNK));
    assert_int_equal(sim_violations(), 1);
    assert_ok(cuStreamSynchronize(a) || cuMemUnmap(start + CHUNK, CHUNK));
    assert_int_equal(sim_violations(), 0);
}

TEST(an_access_to_an_unmapped_chunk_or_from_a_device_without_access_is_caught)
{
    CUdeviceptr start = reserve_chunks(2);
    map_chunk(start, create_chunk());
    assert_int_equal(cuMemsetD8Async(start, 0, CHUNK + 1, a), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(sim_violations(), 1);
    CUcontext other = create_context(1);
    assert_int_equal(cuMemsetD8Async(start + KIB, 0, 1, create_stream()), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(sim_violations(), 1);
    assert_ok(cuCtxDestroy(other));
}

#define CHECKER_TEST(name) cmocka_unit_test_setup_teardown(name, setup, device_teardown)

int main(void)
{
    const struct CMUnitTest tests[] = {
        CHECKER_TEST(unordered_writes_are_caught_even_if_the_first_has_run),
        CHECKER_TEST(order_is_transitive),
        CHECKER_TEST(a_fence_covers_only_what_came_before_it),
        CHECKER_TEST(the_host_can_order_streams),
        CHECKER_TEST(reads_conflict_only_with_writes),
        CHECKER_TEST(the_legacy_stream_orders_blocking_streams_only),
        CHECKER_TEST(held_work_runs_late),
        CHECKER_TEST(an_access_outside_an_allocation_is_caught),
        CHECKER_TEST(a_chunk_keeps_its_history_at_a_second_address),
        CHECKER_TEST(unmapping_before_the_fence_has_completed_is_caught),
        CHECKER_TEST(an_access_to_an_unmapped_chunk_or_from_a_device_without_access_is_caught),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
