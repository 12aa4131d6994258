/*
 * The driver's own stream-ordered pools. Only their books are the same as on a GPU: a pool takes
 * room from its device 32 MiB at a time, and each allocation still has addresses of its own.
 */
#include "sim/internal.h"

#include <stdlib.h>

#define STEP (32 * SP_MIB)

struct CUmemPoolHandle_st {
    CUdevice device;
    uint64_t limit, threshold;
    uint64_t used, used_high, reserved, reserved_high;
    int reuse_is_off[CU_MEMPOOL_ATTR_RELEASE_THRESHOLD];
    CUmemoryPool next; /* allocations point to their pools, so pools are never freed */
};

static struct CUmemPoolHandle_st defaults[SIM_DEVICES] = {{.next = &defaults[1]}, {.device = 1}};
static CUmemoryPool pools = defaults;
static CUmemoryPool current[SIM_DEVICES] = {&defaults[0], &defaults[1]};

/* ---- Pools ---- */

static CUresult give(CUmemoryPool *out, CUdevice device, bool the_default)
{
    if (!out || (unsigned)device >= SIM_DEVICES)
        return CUDA_ERROR_INVALID_VALUE;
    *out = the_default ? &defaults[device] : current[device];
    return CUDA_SUCCESS;
}

CUresult cuDeviceGetDefaultMemPool(CUmemoryPool *pool, CUdevice device)
{
    SIM_ENTER();
    return give(pool, device, true);
}

CUresult cuDeviceGetMemPool(CUmemoryPool *pool, CUdevice device)
{
    SIM_ENTER();
    return give(pool, device, false);
}

CUresult cuDeviceSetMemPool(CUdevice device, CUmemoryPool pool)
{
    SIM_ENTER();
    if (!pool || pool->device != device)
        return CUDA_ERROR_INVALID_VALUE;
    current[device] = pool;
    return CUDA_SUCCESS;
}

CUresult cuMemPoolCreate(CUmemoryPool *out, const CUmemPoolProps *properties)
{
    SIM_ENTER();
    if (!out || !properties || (unsigned)properties->location.id >= SIM_DEVICES)
        return CUDA_ERROR_INVALID_VALUE;
    CUmemoryPool pool = malloc(sizeof *pool);
    if (!pool)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *pool = (struct CUmemPoolHandle_st){.device = properties->location.id,
                                        .limit = sp_async_pool_properties(properties).max_size,
                                        .next = pools};
    *out = pools = pool;
    return CUDA_SUCCESS;
}

static void trim(CUmemoryPool pool, uint64_t keep)
{
    uint64_t reserved = sp_max(sp_align_up(pool->used, STEP), sp_min(pool->reserved, keep));
    memory_give_room_back(pool->device, pool->reserved - reserved);
    pool->reserved = reserved;
}

PATCHABLE CUresult cuMemPoolDestroy(CUmemoryPool pool)
{
    SIM_ENTER();
    if (!pool || pool == &defaults[pool->device])
        return CUDA_ERROR_INVALID_VALUE;
    if (current[pool->device] == pool)
        current[pool->device] = &defaults[pool->device];
    trim(pool, pool->threshold = 0);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolTrimTo(CUmemoryPool pool, size_t keep)
{
    SIM_ENTER();
    if (!pool)
        return CUDA_ERROR_INVALID_VALUE;
    trim(pool, sp_align_up(sp_min(keep, pool->reserved), STEP));
    return CUDA_SUCCESS;
}

CUresult mempool_after_wait(CUresult result)
{
    for (CUmemoryPool pool = pools; pool && !result; pool = pool->next)
        trim(pool, pool->threshold / STEP * STEP);
    return result;
}

/* ---- Attributes ---- */

static uint64_t *count_of(CUmemoryPool pool, CUmemPool_attribute attribute)
{
    uint64_t *counts[] = {&pool->threshold, &pool->reserved, &pool->reserved_high, &pool->used,
                          &pool->used_high};
    return counts[attribute - CU_MEMPOOL_ATTR_RELEASE_THRESHOLD];
}

static CUresult check(CUmemoryPool pool, CUmemPool_attribute attribute, const void *value)
{
    return pool && value && attribute && attribute <= CU_MEMPOOL_ATTR_USED_MEM_HIGH
               ? CUDA_SUCCESS
               : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemPoolGetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    SIM_ENTER();
    SIM_TRY(check(pool, attribute, value));
    if (attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        *(int *)value = !pool->reuse_is_off[attribute];
    else
        *(cuuint64_t *)value = *count_of(pool, attribute);
    return CUDA_SUCCESS;
}

CUresult cuMemPoolSetAttribute(CUmemoryPool pool, CUmemPool_attribute attribute, void *value)
{
    SIM_ENTER();
    SIM_TRY(check(pool, attribute, value));
    if (attribute < CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        pool->reuse_is_off[attribute] = !*(int *)value;
    else if (attribute == CU_MEMPOOL_ATTR_RELEASE_THRESHOLD)
        pool->threshold = *(cuuint64_t *)value;
    else if (attribute == CU_MEMPOOL_ATTR_RESERVED_MEM_HIGH && !*(cuuint64_t *)value)
        pool->reserved_high = pool->reserved;
    else if (attribute == CU_MEMPOOL_ATTR_USED_MEM_HIGH && !*(cuuint64_t *)value)
        pool->used_high = pool->used;
    else
        return CUDA_ERROR_INVALID_VALUE;
    return CUDA_SUCCESS;
}

/* ---- Allocations. A graph's own are not simulated. ---- */

static CUresult reserve_for(CUmemoryPool pool, uint64_t size)
{
    if (size > SP_GIB * SP_KIB)
        return CUDA_ERROR_OUT_OF_MEMORY;
    uint64_t reserved = sp_max(pool->reserved, sp_align_up(pool->used + size, STEP));
    if ((pool->limit && reserved > sp_align_up(pool->limit, STEP)) ||
        !memory_take_room(pool->device, reserved - pool->reserved))
        return CUDA_ERROR_OUT_OF_MEMORY;
    pool->reserved = reserved;
    pool->reserved_high = sp_max(pool->reserved_high, reserved);
    return CUDA_SUCCESS;
}

/* With no pool, from the current one of the stream's device. */
static CUresult allocate(CUdeviceptr *address, size_t size, CUmemoryPool pool, CUstream handle)
{
    stream_t *stream = NULL;
    SIM_TRY(stream_find(handle, &stream));
    SIM_TRY(capture_refuse(stream));
    SIM_TRY(capture_check(NULL));
    if (!address)
        return CUDA_ERROR_INVALID_VALUE;
    pool = pool ? pool : current[stream->context->device];
    *address = 0;
    SIM_TRY(reserve_for(pool, size));
    SIM_TRY(size ? memory_add_pooled(address, size, pool, pool->device) : CUDA_SUCCESS);
    pool->used += size;
    pool->used_high = sp_max(pool->used_high, pool->used);
    return CUDA_SUCCESS;
}

PATCHABLE CUresult cuMemAllocAsync(CUdeviceptr *address, size_t size, CUstream stream)
{
    SIM_ENTER();
    return allocate(address, size, NULL, stream);
}

CUresult cuMemAllocAsync_ptsz(CUdeviceptr *address, size_t size, CUstream stream)
{
    return cuMemAllocAsync(address, size, stream ? stream : CU_STREAM_PER_THREAD);
}

PATCHABLE CUresult cuMemAllocFromPoolAsync(CUdeviceptr *address, size_t size, CUmemoryPool pool,
                                           CUstream stream)
{
    SIM_ENTER();
    return pool ? allocate(address, size, pool, stream) : CUDA_ERROR_INVALID_VALUE;
}

static void discard(CUstream stream, CUresult result, void *allocation)
{
    (void)stream, (void)result;
    memory_discard(allocation);
}

CUresult mempool_free(allocation_t *allocation, CUstream handle)
{
    stream_t *stream = NULL;
    SIM_TRY(stream_find(handle, &stream));
    if (stream->capture)
        return CUDA_ERROR_INVALID_VALUE;
    SIM_TRY(queue_advance(stream));
    allocation->pool->used -= allocation->size;
    memory_hide(allocation);
    return queue_submit(stream, (work_t){.destination = allocation, .callback = discard});
}
