/* Virtual memory by the driver's own calls, for tests of the driver. */
#ifndef TESTS_SUPPORT_CHUNKS_H
#define TESTS_SUPPORT_CHUNKS_H

#include "support/device.h"

#define CHUNK (4 * MIB)

static inline CUdeviceptr reserve_chunks(size_t count)
{
    CUdeviceptr start = 0;
    assert_ok(cuMemAddressReserve(&start, count * CHUNK, 0, 0, 0));
    return start;
}

static inline CUmemGenericAllocationHandle create_chunk(void)
{
    CUmemAllocationProp kind = {.type = CU_MEM_ALLOCATION_TYPE_PINNED,
                                .location = {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
    CUmemGenericAllocationHandle chunk = 0;
    assert_ok(cuMemCreate(&chunk, CHUNK, &kind, 0));
    return chunk;
}

/* Gives device 0 access, and releases the handle. Returns the address as a pointer. */
static inline char *map_chunk(CUdeviceptr address, CUmemGenericAllocationHandle chunk)
{
    CUmemAccessDesc grant = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    assert_ok(cuMemMap(address, CHUNK, 0, chunk, 0) || cuMemRelease(chunk));
    assert_ok(cuMemSetAccess(address, CHUNK, &grant, 1));
    return sp_as_pointer(address);
}

#endif
