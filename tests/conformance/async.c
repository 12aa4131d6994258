/* cuMemAllocAsync, and the pools that it allocates from. */
#include "driver/async.h"
#include "support/device.h"

#include <pthread.h>

#define STEP (32 * MIB) /* in which a pool reserves */
#define STREAM CU_STREAM_PER_THREAD

#define USED CU_MEMPOOL_ATTR_USED_MEM_CURRENT
#define USED_PEAK CU_MEMPOOL_ATTR_USED_MEM_HIGH
#define RESERVED CU_MEMPOOL_ATTR_RESERVED_MEM_CURRENT
#define RESERVED_PEAK CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH
#define THRESHOLD CU_MEMPOOL_ATTR_RELEASE_THRESHOLD

static CUmemoryPool create_pool(size_t limit)
{
    sp_async_pool_properties_t properties = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                             .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0},
                                             .max_size = limit};
    CUmemoryPool pool = NULL;
    assert_ok(cuMemPoolCreate(&pool, (const CUmemPoolProps *)&properties));
    return pool;
}

/* With no pool, from the current one. */
static void *take(size_t size, CUmemoryPool pool, CUstream stream)
{
    CUdeviceptr address = 0;
    EXPECT_OK(pool ? cuMemAllocFromPoolAsync(&address, size, pool, stream)
                   : cuMemAllocAsync(&address, size, stream));
    return sp_as_pointer(address);
}

static void give(void *block, CUstream stream)
{
    EXPECT_OK(cuMemFreeAsync(address_of(block), stream));
}

static uint64_t get(CUmemoryPool pool, CUmemPool_attribute attribute)
{
    cuuint64_t value = 0;
    assert_ok(cuMemPoolGetAttribute(pool, attribute, &value));
    return value;
}

static CUresult set(CUmemoryPool pool, CUmemPool_attribute attribute, cuuint64_t value)
{
    return cuMemPoolSetAttribute(pool, attribute, &value);
}

static CUmemoryPool pool_of(const void *inside)
{
    CUmemoryPool pool = NULL;
    assert_ok(
        cuPointerGetAttribute(&pool, CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE, address_of(inside)));
    return pool;
}

/* ---- Blocks ---- */

TEST(a_block_is_an_allocation_of_its_pool_and_cannot_be_shared)
{
    CUmemoryPool standard = NULL;
    CUdeviceptr start = 0;
    size_t size = 0;
    CUcontext context = test_context;
    uint64_t handle_types = 1;
    char *before = take(KIB, NULL, STREAM);
    char *block = take(5 * MIB + 1, NULL, STREAM);
    CUdeviceptr inside = address_of(block + 5 * MIB);
    assert_ok(cuDeviceGetDefaultMemPool(&standard, 0) ||
              cuMemGetAddressRange(&start, &size, inside));
    assert_true(start == address_of(block) && size == 5 * MIB + 1);
    assert_ptr_equal(pool_of(block + 5 * MIB), standard);
    assert_ok(cuPointerGetAttribute(&context, CU_POINTER_ATTRIBUTE_CONTEXT, inside));
    assert_ok(
        cuPointerGetAttribute(&handle_types, CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES, inside));
    assert_true(!context && !handle_types);
    assert_ok(cuPointerSetAttribute(&(unsigned){1}, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, inside));
    assert_int_equal(cuIpcGetMemHandle(&(CUipcMemHandle){0}, start), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(cuMemRetainAllocationHandle(&(CUmemGenericAllocationHandle){0}, block),
                     CUDA_ERROR_INVALID_VALUE);
    give(block, STREAM);
    give(before, STREAM);
    assert_int_equal(cuMemGetAddressRange(&start, &size, inside), CUDA_ERROR_NOT_FOUND);
}

TEST(bad_calls_get_the_drivers_codes_and_count_nothing)
{
    CUmemoryPool pool = create_pool(0);
    CUdeviceptr address = 1;
    char *block = take(MIB, pool, STREAM);
    assert_null(take(0, pool, STREAM));
    assert_int_equal(cuMemAllocFromPoolAsync(&address, SIZE_MAX, pool, STREAM),
                     CUDA_ERROR_OUT_OF_MEMORY);
    assert_int_equal(cuMemAllocFromPoolAsync(&address, 1000 * GIB, pool, STREAM),
                     CUDA_ERROR_OUT_OF_MEMORY);
    assert_int_equal(cuMemFreeAsync(address_of(block + 512), STREAM), CUDA_ERROR_INVALID_VALUE);
    give(NULL, STREAM);
    give(block, STREAM);
    assert_int_equal(cuMemFreeAsync(address_of(block), STREAM), CUDA_ERROR_INVALID_VALUE);
    assert_true(get(pool, USED) == 0 && get(pool, USED_PEAK) == MIB);
    assert_ok(cuMemPoolDestroy(pool) || cuCtxPopCurrent(NULL));
    assert_int_equal(cuMemAllocAsync(&address, 1, STREAM), CUDA_ERROR_INVALID_CONTEXT);
}

TEST(a_free_on_another_stream_follows_that_streams_work)
{
    CUstream side = create_stream();
    void *copy = device_alloc(MIB);
    void *block = take(MIB, NULL, STREAM);
    fill(block, MIB, 1, STREAM);
    assert_ok(cuCtxSynchronize());
    slow_kernel(side);
    assert_ok(cuMemcpyAsync(address_of(copy), address_of(block), MIB, side));
    give(block, side);
    fill(block = take(MIB, NULL, STREAM), MIB, 2, STREAM);
    give(block, STREAM);
    assert_true(holds(copy, MIB, 1));
}

TEST(no_call_waits_for_a_busy_stream_or_makes_another_stream_wait)
{
    CUstream busy = create_stream();
    CUstream other = create_stream();
    void *plain_free = take(MIB, NULL, other);
    assert_ok(cuStreamSynchronize(other));
    endless_kernel(busy);
    give(take(GIB, NULL, busy), busy);
    void *block = take(GIB, NULL, other);
    fill(block, KIB, 1, other);
    assert_ok(cuMemFree(address_of(plain_free)) || cuStreamSynchronize(other));
    assert_int_equal(cuStreamQuery(busy), CUDA_ERROR_NOT_READY);
    end_endless_kernels();
    give(block, other);
    assert_ok(cuCtxSynchronize());
}

TEST(blocks_outlive_their_context)
{
    CUmemoryPool pool = create_pool(0);
    CUcontext maker = create_context(0);
    char *blocks[] = {take(KIB, pool, STREAM), take(GIB, pool, STREAM),
                      take(9 * MIB, pool, STREAM)};
    fill(blocks[0], KIB, 1, STREAM);
    fill(blocks[2], 9 * MIB, 2, STREAM);
    assert_ok(cuCtxSynchronize() || cuCtxDestroy(maker));
    size_t before = device_free_bytes();
    give(blocks[1], STREAM);
    assert_true(holds(blocks[0], KIB, 1) && holds(blocks[2], 9 * MIB, 2));
    assert_true(device_free_bytes() > before + GIB - 2 * STEP);
    assert_ptr_equal(pool_of(blocks[2] + 8 * MIB), pool);
    assert_int_equal(get(pool, USED), KIB + 9 * MIB);
    give(blocks[0], STREAM);
    give(blocks[2], STREAM);
    assert_int_equal(get(pool, USED), 0);
    assert_ok(cuCtxSynchronize() || cuMemPoolDestroy(pool));
}

TEST(a_graph_cannot_free_an_older_block)
{
    CUstream stream = create_stream();
    CUgraph graph = NULL;
    void *block = take(MIB, NULL, stream);
    assert_ok(cuStreamBeginCapture(stream, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_int_equal(cuMemFreeAsync(address_of(block), stream), CUDA_ERROR_INVALID_VALUE);
    assert_ok(cuStreamEndCapture(stream, &graph) || cuGraphDestroy(graph));
    give(block, stream);
}

/* ---- Pools ---- */

TEST(each_pool_counts_its_own_bytes_and_peaks)
{
    CUmemoryPool pool = create_pool(0);
    CUmemoryPool other = create_pool(0);
    void *small = take(1001, pool, STREAM);
    void *large = take(40 * MIB + 3, pool, NULL);
    give(take(7, other, STREAM), STREAM);
    assert_int_equal(get(pool, USED), 40 * MIB + 1004);
    assert_int_equal(get(other, USED_PEAK), 7);
    give(large, NULL);
    assert_true(get(pool, USED) == 1001 && get(pool, RESERVED) == 2 * STEP);
    assert_ok(cuCtxSynchronize());
    assert_true(get(pool, RESERVED) == STEP && get(pool, RESERVED_PEAK) == 2 * STEP);
    assert_int_equal(set(pool, USED_PEAK, 1), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(get(pool, USED_PEAK), 40 * MIB + 1004);
    assert_ok(set(pool, USED_PEAK, 0) || set(pool, RESERVED_PEAK, 0));
    give(take(5, pool, STREAM), STREAM);
    assert_true(get(pool, USED_PEAK) == 1006 && get(pool, RESERVED_PEAK) == STEP);
    give(small, STREAM);
    assert_ok(cuMemPoolDestroy(pool) || cuMemPoolDestroy(other));
}

TEST(a_pool_keeps_its_threshold_until_it_is_trimmed)
{
    CUmemoryPool pool = create_pool(0);
    assert_ok(set(pool, THRESHOLD, 200 * MIB));
    give(take(300 * MIB, pool, STREAM), STREAM);
    assert_int_equal(get(pool, RESERVED), 10 * STEP);
    assert_ok(cuStreamSynchronize(STREAM));
    assert_int_equal(get(pool, RESERVED), 6 * STEP);
    assert_ok(cuMemPoolTrimTo(pool, 100 * MIB));
    assert_int_equal(get(pool, RESERVED), 4 * STEP);
    assert_ok(cuMemPoolTrimTo(pool, 0));
    assert_int_equal(get(pool, RESERVED), 0);
    assert_ok(cuMemPoolDestroy(pool));
}

TEST(a_limit_holds_in_whole_steps)
{
    CUmemoryPool pool = create_pool(STEP + 1);
    void *blocks[64];
    for (size_t i = 0; i < SP_COUNT(blocks); i++)
        blocks[i] = take(MIB, pool, STREAM);
    assert_int_equal(cuMemAllocFromPoolAsync(&(CUdeviceptr){0}, MIB, pool, STREAM),
                     CUDA_ERROR_OUT_OF_MEMORY);
    for (size_t i = 0; i < SP_COUNT(blocks); i++)
        give(blocks[i], STREAM);
    give(take(2 * STEP, pool, STREAM), STREAM);
    assert_ok(cuMemPoolDestroy(pool));
}

TEST(the_current_pool_serves_until_it_is_destroyed_and_its_blocks_stay)
{
    CUmemoryPool standard = NULL;
    CUmemoryPool pool = create_pool(0);
    give(take(MIB, NULL, STREAM), STREAM);
    assert_ok(cuDeviceGetDefaultMemPool(&standard, 0) || cuDeviceSetMemPool(0, pool));
    void *first = take(MIB, NULL, STREAM);
    fill(first, MIB, 3, STREAM);
    assert_true(pool_of(first) == pool && get(pool, USED) == MIB);
    assert_ok(cuMemPoolDestroy(pool));
    assert_int_equal(cuMemPoolDestroy(standard), CUDA_ERROR_INVALID_VALUE);
    void *second = take(MIB, NULL, STREAM);
    assert_ptr_equal(pool_of(second), standard);
    CUmemoryPool later = create_pool(0);
    assert_true(holds(first, MIB, 3));
    give(first, STREAM);
    give(second, STREAM);
    assert_int_equal(get(later, USED), 0);
    assert_ok(cuMemPoolDestroy(later));
}

TEST(a_pool_counts_all_its_blocks_across_a_change_of_its_reuse)
{
    CUmemoryPool pool = create_pool(0);
    void *first = take(MIB, pool, STREAM);
    assert_ok(set(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC, 0));
    void *second = take(KIB, pool, STREAM);
    assert_int_equal(get(pool, CU_MEMPOOL_ATTR_REUSE_ALLOW_OPPORTUNISTIC), 0);
    assert_int_equal(get(pool, USED), MIB + KIB);
    give(first, STREAM);
    give(second, STREAM);
    assert_int_equal(get(pool, USED), 0);
    assert_ok(cuMemPoolDestroy(pool));
}

TEST(there_can_be_many_pools)
{
    CUmemoryPool pools[70];
    for (size_t i = 0; i < SP_COUNT(pools); i++) {
        give(take(i + 1, pools[i] = create_pool(0), STREAM), STREAM);
        assert_ok(cuStreamSynchronize(STREAM));
    }
    for (size_t i = 0; i < SP_COUNT(pools); i++)
        assert_true(get(pools[i], USED_PEAK) == i + 1 && !cuMemPoolDestroy(pools[i]));
}

/* ---- Threads ---- */

enum {
    THREADS = 6,
    KEPT = 8
};

static CUmemoryPool shared;
static pthread_barrier_t all_are_full;

/* A thread's blocks are never larger than at the barrier, so the peak is known. */
static void *churn(void *unused)
{
    void *blocks[KEPT] = {0};
    EXPECT_OK(cuCtxSetCurrent(test_context));
    for (size_t step = 0; step < 200 * KEPT; step++) {
        give(blocks[step % KEPT], STREAM);
        blocks[step % KEPT] = take(step < 199 * KEPT ? 1 + step * 7919 % MIB : MIB, shared, STREAM);
    }
    pthread_barrier_wait(&all_are_full);
    for (size_t i = 0; i < KEPT; i++)
        give(blocks[i], STREAM);
    return unused;
}

TEST(threads_lose_no_count)
{
    for (size_t limit = 0; limit <= 8 * STEP; limit += 8 * STEP) {
        pthread_t threads[THREADS];
        shared = create_pool(limit);
        pthread_barrier_init(&all_are_full, NULL, THREADS);
        for (size_t i = 0; i < THREADS; i++)
            assert_ok(pthread_create(&threads[i], NULL, churn, NULL));
        for (size_t i = 0; i < THREADS; i++)
            assert_ok(pthread_join(threads[i], NULL));
        assert_int_equal(get(shared, USED), 0);
        assert_in_range(get(shared, USED_PEAK), THREADS * KEPT * MIB, 2 * THREADS * KEPT * MIB);
        assert_ok(cuMemPoolDestroy(shared));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(a_block_is_an_allocation_of_its_pool_and_cannot_be_shared),
        DEVICE_TEST(bad_calls_get_the_drivers_codes_and_count_nothing),
        DEVICE_TEST(a_free_on_another_stream_follows_that_streams_work),
        DEVICE_TEST(no_call_waits_for_a_busy_stream_or_makes_another_stream_wait),
        DEVICE_TEST(blocks_outlive_their_context),
        DEVICE_TEST(a_graph_cannot_free_an_older_block),
        DEVICE_TEST(each_pool_counts_its_own_bytes_and_peaks),
        DEVICE_TEST(a_pool_keeps_its_threshold_until_it_is_trimmed),
        DEVICE_TEST(a_limit_holds_in_whole_steps),
        DEVICE_TEST(the_current_pool_serves_until_it_is_destroyed_and_its_blocks_stay),
        DEVICE_TEST(a_pool_counts_all_its_blocks_across_a_change_of_its_reuse),
        DEVICE_TEST(there_can_be_many_pools),
        DEVICE_TEST(threads_lose_no_count),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
