/*
 * A spinlock that one thread, its owner, can pass with no atomic instruction. An uncontended
 * exchange costs as much as the rest of an allocation.
 *
 * The owner writes `inside` and then reads `biased`. A visitor clears `biased` and then reads
 * `inside`. Each side needs a full barrier in between, and the visitor pays for both: membarrier(2)
 * runs one on every thread of the process. After a visit the owner uses the spinlock too, until it
 * has been left alone for a while, so frequent visits stay cheap. Without membarrier, the lock is
 * never biased.
 *
 * Zeroed memory is an unlocked lock with no owner.
 */
#ifndef SP_BASE_BIASED_LOCK_H
#define SP_BASE_BIASED_LOCK_H

#include "base/spinlock.h"

#include <pthread.h>

typedef struct sp_biased_lock {
    atomic_bool inside; /* written by the owner; its release pairs with a visitor's wait */
    atomic_bool biased; /* written under `spinlock`; set only by the owner */
    sp_spinlock_t spinlock;
    bool has_owner;  /* this and the rest are guarded by `spinlock` */
    uint32_t streak; /* the owner's turns since the last visit */
    pthread_t owner;
} sp_biased_lock_t;

/* Makes the calling thread the owner. Any earlier owner has let go. */
void sp_biased_lock_own(sp_biased_lock_t *lock);

/* For any thread. From now on, sp_biased_enter() fails. */
void sp_biased_lock_disown(sp_biased_lock_t *lock);

/* With the spinlock held: shuts the owner out, or counts its turn. */
void sp_biased_lock_settle(sp_biased_lock_t *lock);

/* For any thread. */
SP_INLINE void sp_biased_lock(sp_biased_lock_t *lock)
{
    sp_spinlock_lock(&lock->spinlock);
    if (lock->has_owner)
        sp_biased_lock_settle(lock);
}

SP_INLINE void sp_biased_unlock(sp_biased_lock_t *lock)
{
    sp_spinlock_unlock(&lock->spinlock);
}

SP_INLINE void sp_biased_exit(sp_biased_lock_t *lock)
{
    SP_RELEASE(lock->inside, false);
}

/* For the owner alone. On true, call sp_biased_exit(); on false, use sp_biased_lock(). */
SP_INLINE bool sp_biased_enter(sp_biased_lock_t *lock)
{
    SP_STORE(lock->inside, true);
    atomic_signal_fence(memory_order_seq_cst);
    if (SP_LIKELY(SP_ACQUIRE(lock->biased)))
        return true;
    sp_biased_exit(lock);
    return false;
}

#endif
