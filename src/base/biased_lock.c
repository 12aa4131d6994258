#include "base/biased_lock.h"

#include <linux/membarrier.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    /* About as many turns as it takes to win back the cost of one revocation. */
    STREAK_TO_BIAS = 512,
    /* Enough steps of sp_back_off() to sleep for milliseconds. */
    DRAIN_STEPS = 256
};

static pthread_once_t register_once = PTHREAD_ONCE_INIT;
static bool have_membarrier;

static bool membarrier(int command)
{
    return syscall(SYS_membarrier, command, 0, 0) == 0;
}

static void register_process(void)
{
    have_membarrier = membarrier(MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED);
}

void sp_biased_lock_own(sp_biased_lock_t *lock)
{
    pthread_once(&register_once, register_process);
    sp_spinlock_lock(&lock->spinlock);
    lock->has_owner = have_membarrier;
    lock->owner = pthread_self();
    lock->streak = 0;
    sp_spinlock_unlock(&lock->spinlock);
}

void sp_biased_lock_disown(sp_biased_lock_t *lock)
{
    sp_biased_lock(lock);
    lock->has_owner = false;
    SP_STORE(lock->biased, false);
    sp_biased_unlock(lock);
}

static void revoke_bias(sp_biased_lock_t *lock)
{
    atomic_store(&lock->biased, false);
    if (!membarrier(MEMBARRIER_CMD_PRIVATE_EXPEDITED)) {
        /* A sandbox has forbidden the call since. Outwait the owner's stores, and stop biasing. */
        for (uint64_t step = 0; step < DRAIN_STEPS; step++)
            sp_back_off(step);
        lock->has_owner = false;
    }
    for (uint64_t step = 0; SP_ACQUIRE(lock->inside); step++)
        sp_back_off(step);
}

void sp_biased_lock_settle(sp_biased_lock_t *lock)
{
    if (pthread_equal(lock->owner, pthread_self())) {
        if (++lock->streak == STREAK_TO_BIAS)
            SP_STORE(lock->biased, true);
        return;
    }
    lock->streak = 0;
    if (SP_LOAD(lock->biased))
        revoke_bias(lock);
}
