/*
 * The order of libstreampool's locks. A thread may take a lock only if every lock that the thread
 * holds stands earlier in the list below, so no circle of waiting threads can form. A build with
 * assertions checks that at each lock, and lets a function assert which locks its caller holds.
 */
#ifndef SP_BASE_LOCK_H
#define SP_BASE_LOCK_H

#include "base/assert.h"

#include <pthread.h>

typedef enum sp_rank {
    /* These may be held across a driver call. */
    SP_RANK_IDLE_THREAD,
    SP_RANK_LULL,
    SP_RANK_HOST_POOL,
    SP_RANK_IPC,
    SP_RANK_RECLAIM_TURN,
    SP_RANK_GROW_TURN,
    SP_RANK_LISTENER,
    SP_RANK_GATE,
    SP_RANK_HEAPS,
    SP_RANK_REGIONS,
    /* These may not: the driver can block for long, and can call back into the pool. */
    SP_RANK_POOL,
    SP_RANK_ARENA,
    SP_RANK_DEPOT,
    SP_RANK_OOM_HANDLER,
    SP_RANK_OPTIONS,
    SP_RANK_COUNT
} sp_rank_t;

/* The lock of each rank that this thread holds, or NULL. Only assertions read or write it. */
extern _Thread_local const void *sp_held_locks[SP_RANK_COUNT];

#define SP_ASSERT_HELD(lock, rank) SP_ASSERT(sp_held_locks[rank] == (lock))

/* Asserts that the thread holds no lock of this rank or of a later one. */
SP_INLINE void sp_assert_may_lock(sp_rank_t rank)
{
    for (; rank < SP_RANK_COUNT; rank++)
        SP_ASSERT(!sp_held_locks[rank]);
}

SP_INLINE void sp_assert_may_call_driver(void)
{
    sp_assert_may_lock(SP_RANK_POOL);
}

/* For a lock that is no mutex: call these just before taking the lock, and on dropping it. */
SP_INLINE void sp_lock_note_taken(const void *lock, sp_rank_t rank)
{
    sp_assert_may_lock(rank);
    SP_ASSERT(sp_held_locks[rank] = lock);
}

SP_INLINE void sp_lock_note_dropped(const void *lock, sp_rank_t rank)
{
    SP_ASSERT_HELD(lock, rank);
    SP_ASSERT(!(sp_held_locks[rank] = NULL));
}

SP_INLINE void sp_lock(pthread_mutex_t *mutex, sp_rank_t rank)
{
    sp_lock_note_taken(mutex, rank);
    pthread_mutex_lock(mutex);
}

SP_INLINE bool sp_try_lock(pthread_mutex_t *mutex, sp_rank_t rank)
{
    bool taken = pthread_mutex_trylock(mutex) == 0;
    if (taken)
        sp_lock_note_taken(mutex, rank);
    return taken;
}

SP_INLINE void sp_unlock(pthread_mutex_t *mutex, sp_rank_t rank)
{
    sp_lock_note_dropped(mutex, rank);
    pthread_mutex_unlock(mutex);
}

#endif
