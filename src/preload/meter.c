#include "preload/meter.h"

static atomic_size_t threads_seen;

void sp_meter_init(sp_meter_t *meter, uint64_t limit)
{
    *meter = (sp_meter_t){.limit = sp_align_up(sp_min(limit, UINT64_MAX / 2), SP_METER_STEP),
                          .lock = PTHREAD_ADAPTIVE_MUTEX_INITIALIZER_NP};
}

/* ---- Credit ---- */

/*
 * Credit that moves between shares is missing for a moment, which could make a limit refuse an
 * allocation that fits. So with a limit, all threads have the same share.
 */
static size_t own_share(const sp_meter_t *meter)
{
    static _Thread_local size_t number; /* from 1 */
    if (SP_UNLIKELY(!number))
        number = ++threads_seen;
    return meter->limit ? 0 : (number - 1) % SP_METER_SHARES;
}

static size_t shares_in_use(void)
{
    return sp_min(threads_seen, SP_METER_SHARES);
}

void sp_meter_refund(sp_meter_t *meter, uint64_t size)
{
    SP_ADD(meter->shares[own_share(meter)].credit, size);
}

/* Takes `size` if the share has that much. From another thread, also half of what would be left. */
static bool spend(sp_meter_t *meter, size_t share, uint64_t size, bool is_own)
{
    _Atomic uint64_t *credit = &meter->shares[share].credit;
    for (uint64_t had = SP_LOAD(*credit); had >= size;) {
        uint64_t extra = is_own ? 0 : (had - size) / 2;
        if (atomic_compare_exchange_weak(credit, &had, had - size - extra)) {
            if (extra)
                sp_meter_refund(meter, extra);
            return true;
        }
    }
    return false;
}

/* ---- The level, with the lock held ---- */

/* Calls all the credit in, and returns how much there was. The level is then the used bytes. */
static uint64_t call_in(sp_meter_t *meter)
{
    uint64_t credit = 0;
    for (size_t share = 0; share < shares_in_use(); share++)
        if (SP_LOAD(meter->shares[share].credit))
            credit += atomic_exchange(&meter->shares[share].credit, 0);
    meter->level -= credit;
    return credit;
}

static void raise_level(sp_meter_t *meter, uint64_t bytes)
{
    meter->level += bytes;
    meter->used_peak = sp_max(meter->used_peak, meter->level);
    uint64_t reserved = sp_max(SP_LOAD(meter->reserved), sp_align_up(meter->level, SP_METER_STEP));
    SP_STORE(meter->reserved, reserved);
    meter->reserved_peak = sp_max(meter->reserved_peak, reserved);
}

/* ---- Counting ---- */

static SP_NOINLINE bool charge_slowly(sp_meter_t *meter, uint64_t size)
{
    size_t own = own_share(meter);
    size_t count = meter->limit ? 0 : shares_in_use();
    for (size_t step = 1; step < count; step++)
        if (spend(meter, (own + step) % count, size, false))
            return true;
    pthread_mutex_lock(&meter->lock);
    uint64_t credit = call_in(meter);
    bool fits = !meter->limit || size <= meter->limit - meter->level;
    uint64_t spent = fits ? size : 0;
    raise_level(meter, sp_max(credit, spent));
    sp_meter_refund(meter, sp_less(credit, spent));
    pthread_mutex_unlock(&meter->lock);
    return fits;
}

bool sp_meter_charge(sp_meter_t *meter, uint64_t size)
{
    return SP_LIKELY(spend(meter, own_share(meter), size, true)) || charge_slowly(meter, size);
}

sp_reading_t sp_meter_read(sp_meter_t *meter)
{
    pthread_mutex_lock(&meter->lock);
    sp_reading_t reading = {meter->level, meter->used_peak, SP_LOAD(meter->reserved),
                            meter->reserved_peak};
    for (size_t share = 0; share < shares_in_use(); share++)
        reading.used = sp_less(reading.used, SP_LOAD(meter->shares[share].credit));
    pthread_mutex_unlock(&meter->lock);
    return reading;
}

bool sp_meter_has_room(sp_meter_t *meter, uint64_t size)
{
    return !meter->limit || SP_LOAD(meter->shares[0].credit) >= size ||
           size <= meter->limit - sp_meter_read(meter).used;
}

void sp_meter_reset_peak(sp_meter_t *meter, bool of_reserved)
{
    pthread_mutex_lock(&meter->lock);
    call_in(meter);
    if (of_reserved)
        meter->reserved_peak = SP_LOAD(meter->reserved);
    else
        meter->used_peak = meter->level;
    pthread_mutex_unlock(&meter->lock);
}

/* A synchronise comes here each time, so the threads keep their credit unless something falls. */
bool sp_meter_trim(sp_meter_t *meter, uint64_t keep)
{
    if (SP_LOAD(meter->reserved) <= keep)
        return false;
    sp_reading_t reading = sp_meter_read(meter);
    if (reading.reserved <= sp_align_up(reading.used, SP_METER_STEP))
        return false;
    pthread_mutex_lock(&meter->lock);
    call_in(meter);
    SP_STORE(meter->reserved, sp_max(sp_min(SP_LOAD(meter->reserved), keep),
                                     sp_align_up(meter->level, SP_METER_STEP)));
    pthread_mutex_unlock(&meter->lock);
    return true;
}
