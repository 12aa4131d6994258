/* What the pool assumes of the driver. Passing on both drivers keeps the simulated one honest. */
#include "driver/context.h"
#include "support/chunks.h"

#include <dlfcn.h>
#include <pthread.h>

static unsigned long long id_of(CUstream stream)
{
    unsigned long long id = 0;
    EXPECT_OK(cuStreamGetId(stream, &id));
    return id;
}

static CUevent fence(CUstream stream)
{
    CUevent event = NULL;
    EXPECT_OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    EXPECT_OK(cuEventRecord(event, stream));
    return event;
}

TEST(refuses_bad_allocations_and_frees)
{
    CUdeviceptr block = 0;
    assert_int_equal(cuMemAlloc(&block, 0), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(cuMemAlloc(&block, SIZE_MAX), CUDA_ERROR_OUT_OF_MEMORY);
    assert_ok(cuMemAlloc(&block, 4 * MIB));
    assert_int_equal(block % 512, 0);
    assert_int_equal(cuMemFree(block + 512), CUDA_ERROR_INVALID_VALUE);
    assert_ok(cuMemFree(block));
    assert_int_equal(cuMemFree(block), CUDA_ERROR_INVALID_VALUE);
    assert_ok(cuMemFree(0));
}

TEST(a_free_waits_for_unrelated_streams_and_an_allocation_does_not)
{
    CUstream stream = create_stream();
    CUdeviceptr block = 0;
    slow_kernel(stream);
    assert_ok(cuMemAlloc(&block, 4 * MIB));
    assert_int_equal(cuStreamQuery(stream), CUDA_ERROR_NOT_READY);
    assert_ok(cuMemFree(block));
    assert_ok(cuStreamQuery(stream));
}

TEST(a_wait_holds_to_the_event_as_it_was_then)
{
    CUstream slow = create_stream();
    CUstream waiting = create_stream();
    slow_kernel(slow);
    CUevent event = fence(slow);
    assert_ok(cuStreamWaitEvent(waiting, event, 0));
    assert_ok(cuEventRecord(event, create_stream()));
    assert_ok(cuEventDestroy(event));
    assert_int_equal(cuEventQuery(fence(waiting)), CUDA_ERROR_NOT_READY);
}

TEST(a_destroyed_streams_work_goes_on_and_its_id_is_not_reused)
{
    CUstream old = create_stream();
    unsigned long long old_id = id_of(old);
    slow_kernel(old);
    CUevent event = fence(old);
    assert_ok(cuStreamDestroy(old));
    assert_int_not_equal(id_of(create_stream()), old_id);
    assert_int_equal(cuEventQuery(event), CUDA_ERROR_NOT_READY);
    assert_ok(cuCtxSynchronize());
    assert_ok(cuEventQuery(event));
}

typedef struct departure {
    pthread_key_t key;
    unsigned long long stream_id, late_stream_id;
    CUcontext late_context;
    CUevent event;
} departure_t;

static void look_back(void *argument)
{
    departure_t *departure = argument;
    EXPECT_OK(cuCtxGetCurrent(&departure->late_context));
    EXPECT_OK(cuCtxPushCurrent(test_context));
    departure->late_stream_id = id_of(CU_STREAM_PER_THREAD);
    EXPECT_OK(cuCtxPopCurrent(NULL));
}

static void *depart(void *argument)
{
    departure_t *departure = argument;
    EXPECT_OK(cuCtxSetCurrent(test_context));
    slow_kernel(CU_STREAM_PER_THREAD);
    departure->event = fence(CU_STREAM_PER_THREAD);
    departure->stream_id = id_of(CU_STREAM_PER_THREAD);
    pthread_setspecific(departure->key, departure);
    return NULL;
}

TEST(an_exiting_thread_leaves_its_work_and_a_late_key_finds_another_stream)
{
    departure_t departure;
    assert_ok(pthread_key_create(&departure.key, look_back));
    on_new_thread(depart, &departure);
    assert_null(departure.late_context);
    assert_int_not_equal(departure.late_stream_id, departure.stream_id);
    assert_int_equal(cuEventQuery(departure.event), CUDA_ERROR_NOT_READY);
    assert_ok(cuCtxSynchronize());
    assert_ok(cuEventQuery(departure.event));
}

TEST(a_reset_context_keeps_its_handle_and_changes_its_id)
{
    CUcontext before = NULL;
    CUcontext after = NULL;
    unsigned long long old_id = 0;
    unsigned long long new_id = 0;
    assert_ok(cuDevicePrimaryCtxRetain(&before, 0));
    assert_ok(cuCtxGetId(before, &old_id));
    assert_ok(cuDevicePrimaryCtxReset(0));
    assert_int_equal(cuCtxGetId(before, &new_id), CUDA_ERROR_CONTEXT_IS_DESTROYED);
    assert_ok(cuDevicePrimaryCtxRetain(&after, 0));
    assert_ok(cuCtxGetId(after, &new_id));
    assert_ptr_equal(after, before);
    assert_int_not_equal(new_id, old_id);
}

TEST(a_pointer_tells_its_context_until_that_is_destroyed)
{
    CUcontext owner = NULL;
    CUdeviceptr block = 0;
    CUcontext doomed = create_context(0);
    assert_ok(cuMemAlloc(&block, 4 * MIB));
    assert_ok(cuCtxPopCurrent(NULL));
    assert_ok(cuCtxPopCurrent(NULL));
    assert_ok(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, block));
    assert_ptr_equal(owner, doomed);
    assert_ok(cuCtxDestroy(doomed));
    assert_int_equal(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, block),
                     CUDA_ERROR_INVALID_VALUE);
}

static void *ask_with_no_context(void *unused)
{
    unsigned long long id = 0;
    CUstreamCaptureStatus status = CU_STREAM_CAPTURE_STATUS_NONE;
    EXPECT(sp_context_is_missing(cuCtxGetId(NULL, &id)));
    CUresult result = cuStreamIsCapturing(CU_STREAM_PER_THREAD, &status);
    EXPECT(result ? sp_context_is_missing(result) : status == CU_STREAM_CAPTURE_STATUS_NONE);
    return unused;
}

TEST(a_thread_with_no_context_is_told_so)
{
    on_new_thread(ask_with_no_context, NULL);
}

TEST(the_resolver_answers_with_the_exported_functions)
{
    void *driver = dlopen("libcuda.so.1", RTLD_NOW);
    void *function = NULL;
    assert_ok(cuGetProcAddress("cuMemAlloc", &function, 12000, 0, NULL));
    assert_ptr_equal(function, dlsym(driver, "cuMemAlloc_v2"));
    assert_ok(cuGetProcAddress("cuMemFreeAsync", &function, 12000,
                               CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM, NULL));
    assert_ptr_equal(function, dlsym(driver, "cuMemFreeAsync_ptsz"));
    assert_ok(cuGetProcAddress("", &function, 12000, 0, NULL));
    assert_null(function);
}

/* ---- Virtual memory ---- */

TEST(chunks_side_by_side_serve_as_one_and_go_only_whole)
{
    CUdeviceptr start = reserve_chunks(2);
    char *bytes = map_chunk(start, create_chunk());
    map_chunk(start + CHUNK, create_chunk());
    fill(bytes + MIB, CHUNK, 7, CU_STREAM_PER_THREAD);
    assert_true(holds(bytes + MIB, CHUNK, 7));
    assert_int_equal(cuMemUnmap(start, CHUNK / 2), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(cuMemAddressFree(start, 2 * CHUNK), CUDA_ERROR_INVALID_VALUE);
    assert_ok(cuMemUnmap(start, 2 * CHUNK) || cuMemAddressFree(start, 2 * CHUNK));
}

TEST(mapping_and_unmapping_wait_for_no_kernel_and_ruin_no_capture)
{
    CUstream busy = create_stream();
    CUstream capturing = create_stream();
    CUgraph graph = NULL;
    endless_kernel(busy);
    assert_ok(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CUdeviceptr start = reserve_chunks(1);
    map_chunk(start, create_chunk());
    assert_ok(cuMemUnmap(start, CHUNK) || cuMemAddressFree(start, CHUNK));
    assert_ok(cuStreamEndCapture(capturing, &graph) || cuGraphDestroy(graph));
    assert_int_equal(cuStreamQuery(busy), CUDA_ERROR_NOT_READY);
    end_endless_kernels();
}

TEST(a_chunk_has_no_context_and_outlives_one)
{
    CUcontext doomed = create_context(0);
    CUcontext owner = doomed;
    CUipcMemHandle handle;
    CUdeviceptr start = reserve_chunks(1);
    char *bytes = map_chunk(start, create_chunk());
    fill(bytes, CHUNK, 7, CU_STREAM_PER_THREAD);
    assert_ok(cuCtxSynchronize() || cuCtxDestroy(doomed));
    assert_true(holds(bytes, CHUNK, 7));
    assert_ok(cuPointerGetAttribute(&owner, CU_POINTER_ATTRIBUTE_CONTEXT, start));
    assert_null(owner);
    assert_int_equal(cuIpcGetMemHandle(&handle, start), CUDA_ERROR_INVALID_VALUE);
    assert_int_equal(cuMemFree(start), CUDA_ERROR_INVALID_VALUE);
    assert_ok(cuMemUnmap(start, CHUNK) || cuMemAddressFree(start, CHUNK));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(refuses_bad_allocations_and_frees),
        DEVICE_TEST(a_free_waits_for_unrelated_streams_and_an_allocation_does_not),
        DEVICE_TEST(a_wait_holds_to_the_event_as_it_was_then),
        DEVICE_TEST(a_destroyed_streams_work_goes_on_and_its_id_is_not_reused),
        DEVICE_TEST(an_exiting_thread_leaves_its_work_and_a_late_key_finds_another_stream),
        DEVICE_TEST(a_reset_context_keeps_its_handle_and_changes_its_id),
        DEVICE_TEST(a_pointer_tells_its_context_until_that_is_destroyed),
        DEVICE_TEST(a_thread_with_no_context_is_told_so),
        DEVICE_TEST(the_resolver_answers_with_the_exported_functions),
        DEVICE_TEST(chunks_side_by_side_serve_as_one_and_go_only_whole),
        DEVICE_TEST(mapping_and_unmapping_wait_for_no_kernel_and_ruin_no_capture),
        DEVICE_TEST(a_chunk_has_no_context_and_outlives_one),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
