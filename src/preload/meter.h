/*
 * A meter keeps the four counts that one of the driver's pools reports: its used and its reserved
 * bytes, and the peak of each. The reserved bytes are those that the driver would have held.
 *
 * A peak needs one total, but a total that every thread writes would cost more than the allocation.
 * So the meter only knows a level that the used bytes have reached, and lends what is unused below
 * that level to the threads, as credit:
 *
 *     used = level - the sum of the credits
 *
 * A free adds to its thread's credit, and an allocation spends that credit or another thread's.
 * Only when there is none left does the level rise, under the lock, and the peaks with it. The
 * counts are exact whenever no call is in progress.
 */
#ifndef SP_PRELOAD_METER_H
#define SP_PRELOAD_METER_H

#include "base/compiler.h"

#include <pthread.h>

/* The driver reserves, and rounds a pool's limit, in steps of this size. */
#define SP_METER_STEP (32 * SP_MIB)

enum {
    SP_METER_SHARES = 32 /* further threads double up */
};

typedef struct sp_reading {
    uint64_t used, used_peak, reserved, reserved_peak;
} sp_reading_t;

typedef struct sp_meter {
    uint64_t limit; /* or 0; fixed */

    SP_CACHE_ALIGNED pthread_mutex_t lock; /* guards these four */
    uint64_t level, used_peak, reserved_peak;
    _Atomic uint64_t reserved; /* which may also be read without the lock */

    struct {
        SP_CACHE_ALIGNED _Atomic uint64_t credit;
    } shares[SP_METER_SHARES];
} sp_meter_t;

/* A limit of 0 means none. */
void sp_meter_init(sp_meter_t *meter, uint64_t limit);

/* Whether `size` more bytes would stay within the limit, just now. */
bool sp_meter_has_room(sp_meter_t *meter, uint64_t size);

/* Counts an allocation, unless that would pass the limit. Returns whether it did. */
bool sp_meter_charge(sp_meter_t *meter, uint64_t size);

/* Counts a free. */
void sp_meter_refund(sp_meter_t *meter, uint64_t size);

sp_reading_t sp_meter_read(sp_meter_t *meter);

/* Brings one of the peaks down to its count. */
void sp_meter_reset_peak(sp_meter_t *meter, bool of_reserved);

/* Lowers the reserved bytes to `keep`, as far as the used ones allow. Returns whether they fell. */
bool sp_meter_trim(sp_meter_t *meter, uint64_t keep);

#endif
