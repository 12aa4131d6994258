/* Monotonic time, in nanoseconds. */
#ifndef SP_BASE_CLOCK_H
#define SP_BASE_CLOCK_H

#include <pthread.h>
#include <stdint.h>
#include <time.h>

#define SP_MICROSECOND INT64_C(1000)
#define SP_MILLISECOND (1000 * SP_MICROSECOND)
#define SP_SECOND (1000 * SP_MILLISECOND)
#define SP_NEVER INT64_MAX

static inline int64_t sp_now(void)
{
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * SP_SECOND + now.tv_nsec;
}

static inline struct timespec sp_timespec(int64_t time)
{
    return (struct timespec){time / SP_SECOND, time % SP_SECOND};
}

/* A condition whose timed waits go by this clock. */
static inline void sp_condition_init(pthread_cond_t *condition)
{
    pthread_condattr_t attributes;
    pthread_condattr_init(&attributes);
    pthread_condattr_setclock(&attributes, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &attributes);
    pthread_condattr_destroy(&attributes);
}

#endif
