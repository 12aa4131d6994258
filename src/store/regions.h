/*
 * What compute-sanitizer is told about our memory. A slab is out of bounds, but for its regions,
 * and each live block is a region of the size that was asked for.
 *
 * The tool judges a kernel by the regions that exist when the kernel is launched, so a region can
 * end with its block's free, even if the device has yet to run the work before that. But a graph is
 * launched after the frees in its capture, and a transfer may copy a block after the free. The
 * region of such a block lingers, until its bytes serve another block.
 *
 * The tool reports the regions that are left at a context's end as leaks, and not the slabs.
 *
 * Call these with no pool locked. Only the first calls the driver.
 */
#ifndef SP_STORE_REGIONS_H
#define SP_STORE_REGIONS_H

#include "store/plain.h"

/* For a new slab. Returns false if host memory ran out. */
bool sp_regions_add_slab(const sp_plain_t *slab, unsigned long long context_id);

/* For after the driver has freed plain memory, whose regions the tool then ends by itself. */
void sp_regions_forget_slab(const sp_plain_t *slab);

/* For a new block. Nothing uses the `room` bytes from its start any more, which include its gap. */
void sp_regions_begin(uint64_t start, uint64_t size, uint64_t room);

/*
 * For a new block on bytes that earlier nodes of its graph use. Regions may not overlap, so the
 * block and the earlier ones become a single lingering region.
 */
void sp_regions_join(uint64_t start, uint64_t size);

/* For a block that is being freed. */
void sp_regions_end(uint64_t start, uint64_t size, bool lingers);

/* For a context that is about to end, when the tool would take its lingering regions for leaks. */
void sp_regions_end_lingering(unsigned long long context_id);

#endif
