#include "base/spinlock.h"

#include <sched.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum {
    SPINS = 64,
    YIELDS = 64,
    NAP_NANOSECONDS = 50000
};

static void relax(void)
{
#if defined(__x86_64__)
    __builtin_ia32_pause();
#elif defined(__aarch64__)
    __asm__ volatile("yield");
#endif
}

/* Sleeping in the end lets a holder of lower priority run. nanosleep() would be cancellable. */
void sp_back_off(uint64_t attempt)
{
    if (attempt < SPINS)
        relax();
    else if (attempt < SPINS + YIELDS)
        sched_yield();
    else
        syscall(SYS_nanosleep, &(struct timespec){.tv_nsec = NAP_NANOSECONDS}, NULL);
}

void sp_spinlock_wait(sp_spinlock_t *lock)
{
    for (uint64_t attempt = 0; SP_LOAD(lock->held) || !sp_spinlock_try(lock); attempt++)
        sp_back_off(attempt);
}
