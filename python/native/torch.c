#include "../streampool/torch/front/hooks.h"
#include "torch_error.h"

#include "base/log.h"
#include "driver/graph.h"
#include "pool/private.h"

static void check(streampool_status_t status)
{
    if (status)
        sp_torch_throw_runtime_error();
}

/* PyTorch puts off making a device current for as long as it can. Returns whether this pushed. */
static bool enter(int device)
{
    const sp_driver_t *cuda = sp_driver_open();
    CUdevice current = 0;
    CUcontext primary = NULL;
    if (!cuda || (!cuda->context_device(&current) && current == device))
        return false;
    check(sp_driver_status(cuda->primary_retain(&primary, device), "cuDevicePrimaryCtxRetain"));
    check(sp_driver_status(cuda->context_push(primary), "cuCtxPushCurrent"));
    return true;
}

/* Undoes enter(), and then throws if the call in between has failed. */
static void leave(bool pushed, streampool_status_t status)
{
    CUcontext popped = NULL;
    if (pushed)
        sp_driver_open()->context_pop(&popped);
    check(status);
}

/* ---- Blocks ---- */

/* NULL if there is no room. */
static void *allocate(size_t size, int device, CUstream stream)
{
    void *ptr = NULL;
    bool pushed = enter(device);
    streampool_status_t status = streampool_malloc_async(&ptr, size, stream);
    bool no_room =
        status == STREAMPOOL_ERROR_OUT_OF_MEMORY || status == STREAMPOOL_ERROR_SIZE_OVERFLOW;
    leave(pushed, no_room ? STREAMPOOL_SUCCESS : status);
    return ptr;
}

void *sp_torch_allocate(size_t size, int device, CUstream stream)
{
    void *ptr = size ? allocate(size, device, stream) : NULL;
    if (size && !ptr)
        sp_torch_throw_out_of_memory(size);
    return ptr;
}

sp_torch_block_t sp_torch_try_allocate(size_t size, int device, CUstream stream)
{
    void *ptr = allocate(size, device, stream);
    sp_weight_t weight = sp_block_weigh(ptr);
    return (sp_torch_block_t){ptr, weight.size, weight.pool_changes};
}

void sp_torch_free(void *ptr, size_t size, int device, CUstream stream)
{
    (void)size, (void)device;
    sp_hold_until_next_allocation(ptr);
    streampool_status_t status =
        sp_stream_is_explicit(stream) ? streampool_free_detached(ptr) : streampool_drop(ptr);
    if (status && status != STREAMPOOL_ERROR_FOREIGN_POINTER)
        sp_log(SP_LOG_WARN, "cannot free a tensor: %s", streampool_last_error());
}

void sp_torch_record_stream(void *ptr, CUstream stream)
{
    void *block = NULL;
    if (!ptr || streampool_query(ptr, &block, NULL))
        return;
    int device = 0; /* whose default stream is meant, if it is one */
    bool pushed = !sp_stream_is_explicit(stream) &&
                  !sp_driver_open()->pointer_attribute(&device, CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
                                                       (uintptr_t)ptr) &&
                  enter(device);
    leave(pushed, streampool_record_use(block, stream));
}

/* Every default stream waits for the legacy stream, and the legacy stream waits for them all. */
static streampool_status_t record_on_legacy_stream(const sp_driver_t *cuda)
{
    CUevent event = NULL;
    CUresult result = cuda->event_create(&event, CU_EVENT_DISABLE_TIMING);
    if (result)
        return sp_driver_status(result, "cuEventCreate");
    result = cuda->event_record(event, CU_STREAM_LEGACY);
    cuda->event_destroy(event);
    return sp_driver_status(result, "cuEventRecord");
}

void sp_torch_join_default_streams(int device)
{
    bool pushed = enter(device);
    const sp_driver_t *cuda = sp_driver_open();
    CUstreamCaptureStatus status;
    /* While a blocking stream captures, work on the legacy stream would ruin the capture. */
    bool allowed = cuda && !cuda->stream_capturing(CU_STREAM_LEGACY, &status);
    leave(pushed, allowed ? record_on_legacy_stream(cuda) : STREAMPOOL_SUCCESS);
}

/* ---- A device's pool ---- */

void sp_torch_empty_cache(void)
{
    CUdevice current = 0;
    if (sp_driver_is_open() && !sp_driver_open()->context_device(&current))
        check(streampool_trim(0));
}

size_t sp_torch_device_bytes(int device)
{
    size_t bytes = 0;
    const sp_driver_t *cuda = sp_driver_start();
    check(cuda ? sp_driver_status(cuda->device_memory(&bytes, device), "cuDeviceTotalMem")
               : STREAMPOOL_ERROR_NO_DRIVER);
    return bytes;
}

void sp_torch_trim(int device, size_t keep)
{
    bool pushed = enter(device);
    leave(pushed, streampool_trim(keep));
}

size_t sp_torch_obtainable(int device, size_t driver_free)
{
    bool pushed = enter(device);
    size_t bytes = sp_reclaim_obtainable(driver_free);
    leave(pushed, STREAMPOOL_SUCCESS);
    return bytes;
}

typedef struct listing {
    sp_torch_run_t *runs;
    size_t capacity, count;
} listing_t;

static void list_run(void *data, sp_run_t run)
{
    listing_t *listing = data;
    if (listing->count < listing->capacity)
        listing->runs[listing->count] = (sp_torch_run_t){run.start, sp_run_end(run)};
    listing->count++;
}

size_t sp_torch_list_memory(int device, sp_torch_run_t *runs, size_t capacity)
{
    listing_t listing = {runs, capacity, .count = 0};
    sp_pool_t *pool = NULL;
    bool pushed = enter(device);
    streampool_status_t status = sp_pool_current(&pool);
    if (!status)
        sp_pool_list_memory(pool, list_run, &listing);
    leave(pushed, status);
    return listing.count;
}

void sp_torch_set_relief(bool (*relief)(void))
{
    sp_shortage_set_relief(relief);
}
