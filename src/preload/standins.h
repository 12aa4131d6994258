/*
 * A stand-in serves the allocations of one of the driver's stream-ordered pools from our pages, and
 * keeps the counts that the pool would have kept. The program still holds the driver's own handle,
 * which has the pool's settings, and serves whatever we leave to the driver.
 */
#ifndef SP_PRELOAD_STANDINS_H
#define SP_PRELOAD_STANDINS_H

#include "preload/hooks.h"
#include "preload/meter.h"

/* The fields are fixed while the pool exists or has blocks, unless they are atomic. */
typedef struct sp_standin {
    _Atomic CUmemoryPool handle;
    _Atomic CUdevice device;
    unsigned tag;              /* of its blocks */
    atomic_bool exists;        /* the program has not destroyed the pool */
    atomic_bool reuses_freely; /* the program has turned off none of the driver's ways to reuse */
    _Atomic uint64_t threshold;
    sp_meter_t meter;
} sp_standin_t;

/* Of this pool or, with NULL, of the device's current one. NULL if the driver must serve that. */
sp_standin_t *sp_standin_find(CUmemoryPool pool, CUdevice device);

/* Empties the driver's own side of the device's pools. Returns whether any held memory. */
bool sp_standin_trim_drivers_pools(CUdevice device);

/* Of the pool that a tagged block belongs to. */
sp_standin_t *sp_standin_of_tag(unsigned tag);

#endif
