/* Asking about an address, and sharing its allocation with another process. */
#include "sim/internal.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

static CUresult describe(const allocation_t *allocation, CUpointer_attribute attribute, void *value,
                         CUdeviceptr address)
{
    switch (attribute) {
    case CU_POINTER_ATTRIBUTE_CONTEXT:
        *(CUcontext *)value = allocation->context;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_MEMORY_TYPE:
        *(unsigned *)value =
            allocation->kind == MEMORY_PINNED ? CU_MEMORYTYPE_HOST : CU_MEMORYTYPE_DEVICE;
        return CUDA_SUCCESS;
    case CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL:
        *(int *)value = allocation->context->device;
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

CUresult cuMemHostGetFlags(unsigned *flags, void *pointer)
{
    SIM_ENTER();
    const allocation_t *allocation = memory_find((uintptr_t)pointer);
    if (!allocation || allocation->kind != MEMORY_PINNED)
        return CUDA_ERROR_INVALID_VALUE;
    *flags = allocation->flags | CU_MEMHOSTALLOC_DEVICEMAP;
    return CUDA_SUCCESS;
}

/* ---- IPC. An exported allocation moves into a memory file, which importers map. ---- */

static bool move_to_file(allocation_t *allocation)
{
    void *start = sp_as_pointer(allocation->start);
    int file = memfd_create("simulated-device-memory", MFD_CLOEXEC);
    if (file < 0)
        return false;
    allocation->origin = (origin_t){"simipc", getpid(), file, allocation->id, allocation->size};
    return write(file, start, allocation->size) == (ssize_t)allocation->size &&
           mmap(start, allocation->size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file, 0) ==
               start;
}

/* As in the driver, the handle of an interior pointer is that of the whole allocation. */
CUresult cuIpcGetMemHandle(CUipcMemHandle *handle, CUdeviceptr address)
{
    SIM_ENTER();
    allocation_t *allocation = memory_find(address);
    if (!handle || !allocation || allocation->kind != MEMORY_DEVICE)
        return CUDA_ERROR_INVALID_VALUE;
    if (!allocation->origin.pid && !move_to_file(allocation))
        return CUDA_ERROR_OUT_OF_MEMORY;
    memset(handle, 0, sizeof *handle);
    memcpy(handle->reserved, &allocation->origin, sizeof allocation->origin);
    return CUDA_SUCCESS;
}

static CUresult import(const origin_t *origin, allocation_t **allocation)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", origin->pid, origin->file);
    int file = open(path, O_RDWR | O_CLOEXEC);
    if (file < 0)
        return CUDA_ERROR_INVALID_VALUE;
    CUresult result = memory_allocate(origin->size, MEMORY_IMPORTED, allocation);
    if (!result) {
        (*allocation)->origin = *origin;
        if (mmap(sp_as_pointer((*allocation)->start), origin->size, PROT_READ | PROT_WRITE,
                 MAP_SHARED | MAP_FIXED, file, 0) == MAP_FAILED)
            result = CUDA_ERROR_MAP_FAILED;
    }
    close(file);
    return result;
}

CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    SIM_ENTER();
    (void)flags;
    origin_t origin;
    memcpy(&origin, handle.reserved, sizeof origin);
    if (strncmp(origin.magic, "simipc", sizeof origin.magic) != 0)
        return CUDA_ERROR_INVALID_VALUE;
    if (origin.pid == getpid())
        return CUDA_ERROR_INVALID_CONTEXT;
    allocation_t *allocation = memory_find_import(&origin);
    if (!allocation)
        SIM_TRY(import(&origin, &allocation));
    allocation->opens++;
    *address = allocation->start;
    return CUDA_SUCCESS;
}

CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    SIM_ENTER();
    allocation_t *allocation = memory_find(address);
    if (!allocation || allocation->kind != MEMORY_IMPORTED || allocation->start != address)
        return CUDA_ERROR_INVALID_VALUE;
    return --allocation->opens ? CUDA_SUCCESS : memory_free(address, MEMORY_IMPORTED);
}
