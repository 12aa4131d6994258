/*
 * Pages: chunks from cuMemCreate, mapped side by side at addresses that were reserved beforehand.
 *
 * A mapping is all that keeps a chunk alive, so no handle is kept. None of these calls needs a
 * context, waits for a kernel or disturbs a capture, and what they make outlives every context. The
 * caller holds no pool's lock. STREAMPOOL_ERROR_OUT_OF_MEMORY comes with no message.
 */
#ifndef SP_STORE_PAGED_H
#define SP_STORE_PAGED_H

#include "store/plain.h"

enum {
    SP_MOST_DEVICES = 64 /* any later device has no pages */
};

/* How one device's chunks are made. */
typedef struct sp_paging {
    CUdevice device;
    const char *lack;    /* why the device cannot have pages at all, or NULL */
    uint64_t reached_by; /* a bit for each device that gets access */
    bool reached_by_all; /* the visible devices */
    bool for_rdma;
    bool on_host;  /* the chunks are host memory, */
    int host_node; /* on this NUMA node */
} sp_paging_t;

SP_PRIVATE_API sp_paging_t sp_paged_probe(CUdevice device);

/* The same for chunks of the host memory that is nearest to the device. */
sp_paging_t sp_paged_probe_host(CUdevice device);

streampool_status_t sp_paged_reserve(uint64_t size, uint64_t alignment, uint64_t *start);

/* For addresses at which nothing is mapped. */
void sp_paged_unreserve(uint64_t start, uint64_t size);

/* Fills the addresses with new chunks of `chunk_size`, but for a shorter last one; or with none. */
streampool_status_t sp_paged_map(const sp_paging_t *paging, uint64_t start, uint64_t size,
                                 uint64_t chunk_size);

/* Ends whole chunks at once, so no queued work may touch them. */
streampool_status_t sp_paged_unmap(uint64_t start, uint64_t size);

/* Whether the last failure on this thread says that pages do not work on this system. */
bool sp_paged_were_refused(void);

/* ---- Other processes ---- */

/* A new file descriptor for the chunk that is mapped at `address`. */
streampool_status_t sp_paged_export(uint64_t address, int *file);

/* Maps another process's chunk, for one device. The caller still has to close the file. */
streampool_status_t sp_paged_import(int file, uint64_t start, uint64_t size, CUdevice device);

/* Ends an import: unmaps the first `mapped` bytes at once, and gives up all the `reserved` ones. */
void sp_paged_give_up(uint64_t start, uint64_t mapped, uint64_t reserved);

#endif
