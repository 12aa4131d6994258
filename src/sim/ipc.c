/* Sharing an allocation with another process. It moves into a memory file, which importers map. */
#include "sim/internal.h"

#include <fcntl.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/stat.h>
#include <unistd.h>

static uint64_t inode_of(int file)
{
    struct stat status;
    return fstat(file, &status) == 0 ? status.st_ino : 0;
}

/* Leaves out the zeros, so that memory which was never written still costs nothing. */
static bool write_sparsely(int file, const char *bytes, uint64_t size)
{
    static const char zeros[64 * SP_KIB];
    bool written = true;
    for (uint64_t offset = 0; written && offset < size; offset += sizeof zeros) {
        size_t part = sp_min(sizeof zeros, size - offset);
        written = memcmp(bytes + offset, zeros, part) == 0 ||
                  pwrite(file, bytes + offset, part, (off_t)offset) == (ssize_t)part;
    }
    return written;
}

int ipc_move_to_file(uint64_t start, uint64_t size)
{
    void *bytes = sp_as_pointer(start);
    int file = memfd_create("simulated-device-memory", MFD_CLOEXEC);
    if (file < 0)
        return file;
    bool moved = ftruncate(file, (off_t)size) == 0 &&
                 (!bytes || (write_sparsely(file, bytes, size) &&
                             mmap(bytes, size, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_FIXED, file,
                                  0) == bytes));
    if (!moved)
        close(file);
    return moved ? file : -1;
}

static bool move_to_file(allocation_t *allocation)
{
    int file = ipc_move_to_file(allocation->start, allocation->size);
    if (file >= 0)
        allocation->origin =
            (origin_t){"simipc", getpid(), file, inode_of(file), allocation->id, allocation->size};
    return file >= 0;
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
    CUresult result = inode_of(file) == origin->inode
                          ? memory_allocate(origin->size, MEMORY_IMPORTED, allocation)
                          : CUDA_ERROR_INVALID_VALUE;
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
    /* As on a GPU, even a close that only counts waits for the device. */
    return --allocation->opens ? queue_wait_context(allocation->context)
                               : memory_free(address, MEMORY_IMPORTED);
}
