/*
 * Virtual memory: reserving addresses, and mapping chunks there.
 *
 * As in the driver, none of these calls needs a context, waits for any work or disturbs a capture.
 * Unmapping memory that work may still touch is therefore a misuse, which the checker reports.
 * Reserved addresses stay writable on the host, so that such work cannot crash the test.
 */
#include "sim/internal.h"

#include <stdlib.h>
#include <sys/mman.h>

typedef struct reservation {
    sp_list_t link;
    uint64_t start, size;
    size_t mappings;
} reservation_t;

static sp_list_t reservations = {&reservations, &reservations};

static reservation_t *reservation_around(uint64_t start, uint64_t size)
{
    SP_LIST_EACH (link, &reservations) {
        reservation_t *each = SP_LIST_ITEM(link, reservation_t, link);
        if (size && size <= each->size && start - each->start <= each->size - size)
            return each;
    }
    return NULL;
}

PATCHABLE CUresult cuMemAddressReserve(CUdeviceptr *start, size_t size, size_t alignment,
                                       CUdeviceptr hint, unsigned long long flags)
{
    SIM_ENTER();
    (void)hint;
    if (!start || !size || size % SIM_PAGE || (alignment & (alignment - 1)) || flags)
        return CUDA_ERROR_INVALID_VALUE;
    reservation_t *reservation = malloc(sizeof *reservation);
    uint64_t address = reservation ? addresses_take(size, sp_max(alignment, SIM_PAGE)) : 0;
    if (!address) {
        free(reservation);
        return CUDA_ERROR_OUT_OF_MEMORY;
    }
    *reservation = (reservation_t){.start = address, .size = size};
    sp_list_append(&reservations, &reservation->link);
    *start = address;
    return CUDA_SUCCESS;
}

PATCHABLE CUresult cuMemAddressFree(CUdeviceptr start, size_t size)
{
    SIM_ENTER();
    reservation_t *reservation = reservation_around(start, size);
    if (!reservation || reservation->size != size || reservation->mappings)
        return CUDA_ERROR_INVALID_VALUE;
    addresses_give_back(start, size);
    sp_list_remove(&reservation->link);
    free(reservation);
    return CUDA_SUCCESS;
}

/* ---- Mappings ---- */

static CUresult show_bytes(chunk_t *chunk, uint64_t start)
{
    if (!chunk->home && chunk->file < 0) {
        chunk->home = start;
        return CUDA_SUCCESS;
    }
    SIM_TRY(chunk_move_to_file(chunk));
    void *mapped = mmap(sp_as_pointer(start), chunk->size, PROT_READ | PROT_WRITE,
                        MAP_SHARED | MAP_FIXED, chunk->file, 0);
    return mapped == MAP_FAILED ? CUDA_ERROR_OUT_OF_MEMORY : CUDA_SUCCESS;
}

PATCHABLE CUresult cuMemMap(CUdeviceptr start, size_t size, size_t offset,
                            CUmemGenericAllocationHandle handle, unsigned long long flags)
{
    SIM_ENTER();
    chunk_t *chunk = sp_as_pointer(handle);
    reservation_t *reservation = reservation_around(start, size);
    if (!chunk || !reservation || start % SIM_PAGE || size != chunk->size || offset || flags ||
        memory_find_any(start, size))
        return CUDA_ERROR_INVALID_VALUE;
    SIM_TRY(show_bytes(chunk, start));
    SIM_TRY(memory_add_mapping(start, chunk));
    chunk->references++;
    reservation->mappings++;
    return CUDA_SUCCESS;
}

/* A chunk is unmapped, and given access, only whole. */
static bool cuts_a_mapping(uint64_t start, uint64_t end)
{
    const allocation_t *first = memory_find(start);
    const allocation_t *last = memory_find(end - 1);
    return (first && first->start != start) || (last && last->start + last->size != end);
}

static CUresult unmap(allocation_t *mapping)
{
    chunk_t *chunk = mapping->chunk;
    void *start = sp_as_pointer(mapping->start);
    checker_unmap(mapping);
    if (chunk->references > 1)
        SIM_TRY(chunk_move_to_file(chunk));
    if (chunk->file < 0)
        addresses_clear(mapping->start, chunk->size);
    else if (mmap(start, chunk->size, PROT_READ | PROT_WRITE,
                  MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | MAP_FIXED, -1, 0) == MAP_FAILED)
        return CUDA_ERROR_OUT_OF_MEMORY;
    memory_remove_mapping(mapping);
    chunk_release(chunk);
    return CUDA_SUCCESS;
}

PATCHABLE CUresult cuMemUnmap(CUdeviceptr start, size_t size)
{
    SIM_ENTER();
    reservation_t *reservation = reservation_around(start, size);
    if (!reservation || cuts_a_mapping(start, start + size))
        return CUDA_ERROR_INVALID_VALUE;
    for (allocation_t *mapping; (mapping = memory_find_any(start, size));) {
        SIM_TRY(unmap(mapping));
        reservation->mappings--;
    }
    return CUDA_SUCCESS;
}

CUresult cuMemSetAccess(CUdeviceptr start, size_t size, const CUmemAccessDesc *grants, size_t count)
{
    SIM_ENTER();
    if (!reservation_around(start, size) || cuts_a_mapping(start, start + size))
        return CUDA_ERROR_INVALID_VALUE;
    for (uint64_t address = start; address < start + size;) {
        allocation_t *mapping = memory_find(address);
        if (!mapping)
            return CUDA_ERROR_INVALID_VALUE;
        for (const CUmemAccessDesc *grant = grants; grant < grants + count; grant++) {
            if (grant->location.type == SP_LOCATION_HOST_NODE && mapping->chunk->on_host)
                continue;
            if ((unsigned)grant->location.id >= SIM_DEVICES)
                return CUDA_ERROR_INVALID_DEVICE;
            mapping->reachable_from[grant->location.id] =
                grant->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
        }
        address += mapping->size;
    }
    return CUDA_SUCCESS;
}
