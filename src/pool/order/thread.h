/* From a stream, as the calling thread names the stream, to its arena; and the thread's exit. */
#ifndef SP_POOL_ORDER_THREAD_H
#define SP_POOL_ORDER_THREAD_H

#include "pool/ledger/life.h"
#include "pool/ledger/registry.h"

typedef struct sp_thread {
    /*
     * The arena of the default stream that the thread used last. NULL once the thread is exiting.
     */
    sp_arena_t *home;
    bool home_is_watched;      /* the preload will report the end of that arena's context */
    bool stays_at_home;        /* that context is current, and the preload will report a switch */
    bool has_several_contexts; /* so a free must ask which context is current */
    bool was_capturing;        /* the default stream, when last asked; so a free must ask again */
    sp_life_t life;
    sp_arena_t *arenas; /* of its default streams, one for each context; each holds a reference */
    sp_arena_t **named; /* of explicit streams, by id; each holds a reference */
} sp_thread_t;

extern _Thread_local sp_thread_t sp_this_thread __attribute__((visibility("hidden")));

/* The compiler would look the thread up again after each call, rather than keep its address. */
SP_INLINE sp_thread_t *sp_thread_self(void)
{
    sp_thread_t *self = &sp_this_thread;
    __asm__("" : "+r"(self));
    return self;
}

/*
 * Whether the home's context is known to be current. A library can get past the preload's hooks and
 * switch unseen, so that knowledge counts only while there is no other context to switch to.
 */
SP_INLINE bool sp_thread_stays_at_home(const sp_thread_t *self)
{
    return self->stays_at_home && SP_LOAD(sp_pools_at_work) == 1;
}

/*
 * Whether the context of the thread's home, which has this id, is current. Under the preload the
 * answer is remembered, even through a reset. So the caller must also see that the pool has not
 * been retired, as by passing the arena's lock as its owner.
 */
SP_INLINE bool sp_thread_is_at_home(sp_thread_t *self, unsigned long long id)
{
    if (sp_thread_stays_at_home(self))
        return true;
    bool current = sp_context_is_current(id);
    self->stays_at_home = current & self->home_is_watched;
    return current;
}

/*
 * The origin of a stream that is not capturing. Its arena lasts until the thread's next call here.
 * A green context's default stream has no arena, and gets the pool's origin for any stream.
 */
streampool_status_t sp_thread_find_origin(CUstream stream, sp_origin_t **origin);

/* The arena of the thread's default stream in the pool's context, current or not. */
streampool_status_t sp_thread_default_arena(sp_pool_t *pool, sp_arena_t **arena);

/* sp_gate_ask_capture() as the first step of a call, which may be the process's first. */
streampool_status_t sp_thread_ask_capture(CUstream stream, bool *capturing);

/* Hands back everything in the arenas of an exiting thread's default streams. */
void sp_thread_say_farewell(void);

/* Ends a call that used those functions. Any call of an exiting thread may be the thread's last. */
SP_INLINE streampool_status_t sp_thread_end_call(streampool_status_t status)
{
    if (SP_UNLIKELY(sp_this_thread.life != SP_LIFE_RUNNING))
        sp_thread_say_farewell();
    return status;
}

#endif
