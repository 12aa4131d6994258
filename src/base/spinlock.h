/*
 * A lock for short sections that are almost never contended. It costs one atomic exchange to take
 * and a plain store to drop, where a mutex costs two atomics and two calls.
 */
#ifndef SP_BASE_SPINLOCK_H
#define SP_BASE_SPINLOCK_H

#include "base/compiler.h"

typedef struct sp_spinlock {
    atomic_bool held;
} sp_spinlock_t;

/* One step of waiting for another thread: spins at first, then yields, then sleeps. */
void sp_back_off(uint64_t attempt);

void sp_spinlock_wait(sp_spinlock_t *lock);

SP_INLINE bool sp_spinlock_try(sp_spinlock_t *lock)
{
    return !atomic_exchange_explicit(&lock->held, true, memory_order_acquire);
}

SP_INLINE void sp_spinlock_lock(sp_spinlock_t *lock)
{
    if (SP_UNLIKELY(!sp_spinlock_try(lock)))
        sp_spinlock_wait(lock);
}

SP_INLINE void sp_spinlock_unlock(sp_spinlock_t *lock)
{
    SP_RELEASE(lock->held, false);
}

#endif
