/* Asking about an address. */
#include "sim/internal.h"

static CUresult describe(const allocation_t *allocation, CUpointer_attribute attribute, void *value,
                         CUdeviceptr address)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)value = allocation->context;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value =
            allocation->kind == MEMORY_PINNED || (allocation->chunk && allocation->chunk->on_host)
                ? CU_MEMORYTYPE_HOST
                : CU_MEMORYTYPE_DEVICE;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)value = allocation->device;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_POINTER:
        *(CUdeviceptr *)value = address;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_BUFFER_ID:
        *(unsigned long long *)value = allocation->id;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_RANGE_START_ADDR:
        *(CUdeviceptr *)value = allocation->start;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_RANGE_SIZE:
        *(size_t *)value = allocation->size;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE:
        *(int *)value = allocation->kind == MEMORY_DEVICE;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_SYNC_MEMOPS:
        *(unsigned *)value = allocation->sync_memops;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_IS_MANAGED:
        *(int *)value = 0;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_ALLOWED_HANDLE_TYPES:
        *(uint64_t *)value = allocation->chunk && allocation->chunk->shareable
                                 ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                                 : CU_MEM_HANDLE_TYPE_NONE;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MEMPOOL_HANDLE:
        *(CUmemoryPool *)value = allocation->pool;
        return CUDA_SUCCESS;
    default:
        return CUDA_ERROR_INVALID_VALUE;
    }
}

CUresult cuPointerGetAttribute(void *value, CUpointer_attribute attribute, CUdeviceptr address)
{
    SIM_ENTER();
    const allocation_t *allocation = memory_find(address);
    return allocation ? describe(allocation, attribute, value, address) : CUDA_ERROR_INVALID_VALUE;
}

/* An unknown address is no error here. */
CUresult cuPointerGetAttributes(unsigned count, CUpointer_attribute *attributes, void **values,
                                CUdeviceptr address)
{
    SIM_ENTER();
    const allocation_t *allocation = memory_find(address);
    for (unsigned i = 0; i < count; i++) {
        if (allocation)
            SIM_TRY(describe(allocation, attributes[i], values[i], address));
        else if (attributes[i] == CU_POINTER_ATTRIBUTE_MEMORY_TYPE)
            *(unsigned *)values[i] = 0;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemGetAddressRange_v2(CUdeviceptr *start, size_t *size, CUdeviceptr address)
{
    SIM_ENTER();
    const allocation_t *allocation = memory_find(address);
    if (!allocation)
        return CUDA_ERROR_NOT_FOUND;
    if (start)
        *start = allocation->start;
    if (size)
        *size = allocation->size;
    return CUDA_SUCCESS;
}

CUresult cuPointerSetAttribute(const void *value, CUpointer_attribute attribute,
                               CUdeviceptr address)
{
    SIM_ENTER();
    allocation_t *allocation = memory_find(address);
    if (!value || attribute != CU_POINTER_ATTRIBUTE_SYNC_MEMOPS || !allocation)
        return CUDA_ERROR_INVALID_VALUE;
    if (allocation->chunk)
        return CUDA_ERROR_NOT_SUPPORTED;
    allocation->sync_memops = *(const unsigned *)value != 0;
    return CUDA_SUCCESS;
}

/* Registered memory goes on behaving as pageable. */
CUresult cuMemHostRegister_v2(void *pointer, size_t size, unsigned flags)
{
    SIM_ENTER();
    (void)flags;
    return pointer && size ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemHostUnregister(void *pointer)
{
    SIM_ENTER();
    context_t *context = NULL;
    SIM_TRY(context_current(&context));
    return pointer ? queue_wait_context(context) : CUDA_ERROR_INVALID_VALUE;
}

CUresult cuMemHostGetFlags(unsigned *flags, void *pointer)
{
    SIM_ENTER();
    const allocation_t *allocation = memory_find((uintptr_t)pointer);
    if (!allocation || allocation->kind != MEMORY_PINNED)
        return CUDA_ERROR_INVALID_VALUE;
    *flags = allocation->flags | CU_MEMHOSTALLOC_DEVICEMAP;
    return CUDA_SUCCESS;
}
