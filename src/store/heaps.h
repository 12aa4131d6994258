/*
 * The allocations that compute-sanitizer knows as heaps, which are out of bounds and never leaks.
 *
 * The tool ends a heap when the driver frees the allocation, but not when the allocation vanishes
 * with its context. Such a heap would keep the next allocation at those addresses out of bounds.
 */
#ifndef SP_STORE_HEAPS_H
#define SP_STORE_HEAPS_H

#include <stdint.h>

/*
 * For just before an allocation, in a scope (driver/context.h). Afterwards is too late: the tool
 * overlooks an allocation that lies under such a heap.
 */
void sp_heaps_end_vanished(void);

/* For a new allocation. Returns the tool's handle, or NULL if no tool listens. */
void *sp_heaps_add(uint64_t start, uint64_t size);

/* For just before the driver frees an allocation, which need not be a heap. */
void sp_heaps_forget(uint64_t start);

#endif
