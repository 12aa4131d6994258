/*
 * Plain memory: allocations from cuMemAlloc, which every CUDA library knows how to use and share.
 *
 * This folder holds every driver call that makes, shares or frees device memory, and knows nothing
 * of pools. The caller makes the right context current, and holds no pool's lock.
 */
#ifndef SP_STORE_PLAIN_H
#define SP_STORE_PLAIN_H

#include "driver/context.h"

/*
 * The driver takes device memory in pages. It gives an allocation above SP_PLAIN_SMALL whole pages
 * of its own, and packs the smaller allocations side by side into pages.
 */
#define SP_PAGE (2 * SP_MIB)
#define SP_PLAIN_SMALL SP_MIB

/* What the driver takes from the device for an allocation, if no page has room. */
static inline uint64_t sp_plain_pages(uint64_t size)
{
    return sp_align_up(size, SP_PAGE);
}

typedef struct sp_plain {
    uint64_t start;
    uint64_t size;
    unsigned long long buffer_id; /* the driver's, which tells this allocation from a later one */
} sp_plain_t;

/* STREAMPOOL_ERROR_OUT_OF_MEMORY comes with no message, since the caller may yet find room. */
SP_PRIVATE_API streampool_status_t sp_plain_take(uint64_t size, sp_plain_t *plain);

/* Waits for all the work in the context, and holds up other threads' launches meanwhile. */
SP_PRIVATE_API streampool_status_t sp_plain_return(const sp_plain_t *plain);

/* The device's free memory. Takes microseconds, and waits for nothing. */
streampool_status_t sp_plain_measure(uint64_t *free_bytes);

/* The smallest allocation, which no trace or statistic shows. See pool/context/scrap.h. */
CUresult sp_plain_take_scrap(CUdeviceptr *address);
CUresult sp_plain_return_scrap(CUdeviceptr address);

/* A scrap with its id, whose vanishing shows that the context is gone. Fails as sp_plain_take(). */
streampool_status_t sp_plain_take_witness(sp_plain_t *plain);

/* ---- Other processes ---- */

SP_PRIVATE_API streampool_status_t sp_plain_export(const sp_plain_t *plain, CUipcMemHandle *handle);

/* Maps another process's allocation, with the flags of cuIpcOpenMemHandle. Sets no size. */
SP_PRIVATE_API streampool_status_t sp_plain_import(CUipcMemHandle handle, unsigned flags,
                                                   sp_plain_t *plain);

SP_PRIVATE_API streampool_status_t sp_plain_close(const sp_plain_t *plain);

#endif
