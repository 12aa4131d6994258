/*
 * Chunks: the physical memory of cuMemCreate, which belongs to a device and to no context.
 *
 * A chunk's bytes lie at the one address where the chunk is mapped, and cost nothing more. They
 * move into a memory file when they must outlast that mapping, or be seen at a second address or by
 * another process.
 */
#include "sim/internal.h"

#include <fcntl.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

static chunk_t *chunk_of(CUmemGenericAllocationHandle handle)
{
    return sp_as_pointer(handle);
}

static CUresult make(chunk_t wanted, CUmemGenericAllocationHandle *handle)
{
    chunk_t *chunk = malloc(sizeof *chunk);
    if (!chunk)
        return CUDA_ERROR_OUT_OF_MEMORY;
    *chunk = wanted;
    chunk->references = 1;
    *handle = (uintptr_t)chunk;
    return CUDA_SUCCESS;
}

void chunk_release(chunk_t *chunk)
{
    if (--chunk->references)
        return;
    if (!chunk->imported && !chunk->on_host)
        memory_give_room_back(chunk->device, chunk->size);
    if (chunk->file >= 0)
        close(chunk->file);
    free(chunk->history.accesses);
    free(chunk);
}

CUresult chunk_move_to_file(chunk_t *chunk)
{
    if (chunk->file < 0)
        chunk->file = ipc_move_to_file(chunk->home, chunk->size);
    return chunk->file < 0 ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

PATCHABLE CUresult cuMemCreate(CUmemGenericAllocationHandle *handle, size_t size,
                               const CUmemAllocationProp *kind, unsigned long long flags)
{
    SIM_ENTER();
    if (!handle || !size || size % SIM_PAGE || !kind || flags)
        return CUDA_ERROR_INVALID_VALUE;
    bool shareable = kind->requestedHandleTypes & CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    if (kind->location.type == SP_LOCATION_HOST_NODE && !kind->allocFlags.gpuDirectRDMACapable)
        return make((chunk_t){.size = size, .shareable = shareable, .on_host = true, .file = -1},
                    handle);
    if (kind->location.type != CU_MEM_LOCATION_TYPE_DEVICE ||
        (unsigned)kind->location.id >= SIM_DEVICES)
        return CUDA_ERROR_INVALID_VALUE;
    if (!memory_take_room(kind->location.id, size))
        return CUDA_ERROR_OUT_OF_MEMORY;
    CUresult result = make(
        (chunk_t){.size = size, .device = kind->location.id, .shareable = shareable, .file = -1},
        handle);
    if (result)
        memory_give_room_back(kind->location.id, size);
    return result;
}

PATCHABLE CUresult cuMemRelease(CUmemGenericAllocationHandle handle)
{
    SIM_ENTER();
    if (!handle)
        return CUDA_ERROR_INVALID_VALUE;
    chunk_release(chunk_of(handle));
    return CUDA_SUCCESS;
}

CUresult cuMemRetainAllocationHandle(CUmemGenericAllocationHandle *handle, void *address)
{
    SIM_ENTER();
    const allocation_t *mapping = memory_find((uintptr_t)address);
    if (!handle || !mapping || !mapping->chunk)
        return CUDA_ERROR_INVALID_VALUE;
    mapping->chunk->references++;
    *handle = (uintptr_t)mapping->chunk;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationGranularity(size_t *granularity, const CUmemAllocationProp *kind,
                                       CUmemAllocationGranularity_flags option)
{
    SIM_ENTER();
    (void)kind, (void)option;
    *granularity = SIM_PAGE;
    return CUDA_SUCCESS;
}

CUresult cuMemGetAllocationPropertiesFromHandle(CUmemAllocationProp *kind,
                                                CUmemGenericAllocationHandle handle)
{
    SIM_ENTER();
    *kind =
        (CUmemAllocationProp){.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                              .requestedHandleTypes = chunk_of(handle)->shareable
                                                          ? CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR
                                                          : CU_MEM_HANDLE_TYPE_NONE,
                              .location = {CU_MEM_LOCATION_TYPE_DEVICE, chunk_of(handle)->device}};
    return CUDA_SUCCESS;
}

/* ---- Other processes ---- */

CUresult cuMemExportToShareableHandle(void *shared, CUmemGenericAllocationHandle handle,
                                      CUmemAllocationHandleType type, unsigned long long flags)
{
    SIM_ENTER();
    chunk_t *chunk = chunk_of(handle);
    if (!shared || !chunk || !chunk->shareable || flags ||
        type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
        return CUDA_ERROR_INVALID_VALUE;
    SIM_TRY(chunk_move_to_file(chunk));
    *(int *)shared = fcntl(chunk->file, F_DUPFD_CLOEXEC, 0);
    return *(int *)shared < 0 ? CUDA_ERROR_OPERATING_SYSTEM : CUDA_SUCCESS;
}

CUresult cuMemImportFromShareableHandle(CUmemGenericAllocationHandle *handle, void *shared,
                                        CUmemAllocationHandleType type)
{
    SIM_ENTER();
    struct stat status;
    if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR || fstat((int)(intptr_t)shared, &status) ||
        !status.st_size)
        return CUDA_ERROR_INVALID_VALUE;
    int file = fcntl((int)(intptr_t)shared, F_DUPFD_CLOEXEC, 0);
    if (file < 0)
        return CUDA_ERROR_OPERATING_SYSTEM;
    CUresult result =
        make((chunk_t){.size = (uint64_t)status.st_size, .imported = true, .file = file}, handle);
    if (result)
        close(file);
    return result;
}
