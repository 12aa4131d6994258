/*
 * Asking the neighbours on a device for their idle memory, with no more trouble to them than the
 * need calls for:
 *
 *   1. each says how much it could give, and a need that all of them could not meet ends here;
 *   2. each gives what it can without holding up its program;
 *   3. one after another, from the richest down, gives the rest.
 *
 * The plea ends as soon as the device has enough free, and after SP_NEIGHBOUR_PATIENCE at the
 * latest. Memory goes back to the driver, and is not set aside for the process that asked.
 */
#ifndef SP_NEIGHBOUR_PLEA_H
#define SP_NEIGHBOUR_PLEA_H

#include "base/compiler.h"

#include <cuda.h>

/* In bytes that the driver has free. */
typedef struct sp_need {
    uint64_t least;  /* with fewer, the allocation is sure to fail */
    uint64_t enough; /* with these, the allocation should work */
} sp_need_t;

/* For a call that does not say how much it needs: the neighbours give all that is idle. */
#define SP_NEED_UNKNOWN ((sp_need_t){0, UINT64_MAX})

/*
 * Returns whether the allocation is worth another try. Unless the need is unknown, the device is
 * that of the current context. Call this with no lock held.
 */
bool sp_plead(CUdevice device, sp_need_t need);

#endif
