#include "pool/order/thread.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/meta.h"
#include "pool/context/gate.h"
#include "pool/context/open.h"
#include "pool/order/fence.h"
#include "pool/pool.h"
#include "store/scrutiny.h"

#include <sys/syscall.h>
#include <unistd.h>

/* How many explicit streams a thread finds again without the pool's lock. */
enum {
    NAMED_SLOTS = 64
};

_Thread_local sp_thread_t sp_this_thread;

static uint64_t thread_id(void)
{
    return (uint64_t)syscall(SYS_gettid);
}

/* ---- Exit: ledger/life.h draws the states ---- */

/*
 * We hear of a thread's exit three times.
 *
 *  1. With the C++ thread-local destructors. Those run first, while the driver surely still knows
 *     the thread, so this is when the first farewell is recorded.
 *  2. With the destructors of pthread keys, the driver's among them. Another farewell covers the
 *     work that was queued since. Setting our key again asks for one more round.
 *  3. In that last round, when the program's destructors have had their turn. The arenas close.
 */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the C library's names
extern int __cxa_thread_atexit_impl(void (*destructor)(void *), void *argument, void *library);
extern void *__dso_handle __attribute__((visibility("hidden")));
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

static pthread_key_t exit_key; /* its value is the address of one of these two: */
static const char first_round, last_round;
static bool have_exit_key;

void sp_thread_say_farewell(void)
{
    for (sp_arena_t *arena = sp_this_thread.arenas; arena; arena = arena->next_of_thread)
        sp_fence_hand_back(arena, SP_HAND_BACK_FAREWELL);
}

static void begin_exit(void *unused)
{
    (void)unused;
    sp_door_count_this_thread_always();
    sp_this_thread.home = NULL;
    sp_this_thread.life = SP_LIFE_EXITING;
    sp_thread_say_farewell();
}

static void close_arena(sp_arena_t *arena)
{
    sp_biased_lock_disown(&arena->lock);
    sp_pool_lock(arena->pool);
    arena->life = arena->life == SP_LIFE_FENCED ? SP_LIFE_CLOSED : SP_LIFE_PARKED;
    if (arena->life == SP_LIFE_CLOSED)
        sp_batch_drain_closed(arena);
    sp_budget_reset(arena);
    sp_arena_release_locked(arena);
    sp_pool_unlock(arena->pool);
}

static void finish_exit(void *round)
{
    sp_thread_t *self = &sp_this_thread;
    if (round == &first_round) {
        begin_exit(NULL);
        if (pthread_setspecific(exit_key, &last_round) == 0)
            return;
    }
    for (sp_arena_t *arena; (arena = self->arenas);) {
        self->arenas = arena->next_of_thread;
        close_arena(arena);
    }
    for (size_t slot = 0; self->named && slot < NAMED_SLOTS; slot++)
        sp_arena_release(self->named[slot]);
    sp_meta_free(self->named);
    *self = (sp_thread_t){.life = SP_LIFE_CLOSED};
}

/* At load, so that our key comes before the driver's if it can. */
__attribute__((constructor)) static void create_exit_key(void)
{
    have_exit_key = pthread_key_create(&exit_key, finish_exit) == 0;
}

static void listen_for_exit(const sp_thread_t *self)
{
    if (have_exit_key && pthread_getspecific(exit_key))
        return;
    if (have_exit_key)
        pthread_setspecific(exit_key, self->life == SP_LIFE_CLOSED ? &last_round : &first_round);
    /* The main thread's destructor would run only in exit(), when nothing needs a fence. */
    if (self->life == SP_LIFE_RUNNING && thread_id() != (uint64_t)getpid())
        __cxa_thread_atexit_impl(begin_exit, NULL, &__dso_handle);
}

/* ---- Default streams ---- */

void sp_thread_note_switch(void)
{
    sp_this_thread.stays_at_home = false;
}

__attribute__((constructor)) static void hear_of_own_switches(void)
{
    sp_driver_on_switch = sp_thread_note_switch;
}

static void drop_retired_arenas(sp_thread_t *self)
{
    for (sp_arena_t **link = &self->arenas, *arena; (arena = *link);) {
        if (sp_pool_is_retired(arena->pool)) {
            *link = arena->next_of_thread;
            close_arena(arena);
        } else {
            link = &arena->next_of_thread;
        }
    }
}

static streampool_status_t identify_default_stream(sp_pool_t *pool, sp_stream_t *stream)
{
    *stream = (sp_stream_t){
        .kind = STREAMPOOL_ARENA_THREAD, .handle = CU_STREAM_PER_THREAD, .thread_id = thread_id()};
    /* The stream may have been replaced by now. An id of 0 matches none, so the arena will park. */
    if (sp_this_thread.life == SP_LIFE_CLOSED)
        return STREAMPOOL_SUCCESS;
    sp_entrance_t entrance;
    streampool_status_t status = sp_pool_enter(pool, &entrance);
    if (!status)
        status = sp_driver_status(sp_cuda.stream_id(stream->handle, &stream->id), "cuStreamGetId");
    sp_pool_leave(entrance);
    return status;
}

static streampool_status_t open_default_arena(sp_thread_t *self, sp_pool_t *pool, sp_arena_t **out)
{
    sp_stream_t stream;
    streampool_status_t status = identify_default_stream(pool, &stream);
    if (status)
        return status;
    sp_pool_lock(pool);
    sp_arena_t *arena = sp_arena_open(pool, stream);
    if (arena && self->life != SP_LIFE_RUNNING)
        arena->life = SP_LIFE_EXITING;
    sp_pool_unlock(pool);
    if (!arena)
        return SP_FAIL_HOST_MEMORY();

    if (!sp_scrutiny()) /* an arena with no owner keeps its thread off the fast path */
        sp_biased_lock_own(&arena->lock);
    listen_for_exit(self);
    arena->next_of_thread = self->arenas;
    *out = self->arenas = arena;
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_thread_default_arena(sp_pool_t *pool, sp_arena_t **arena)
{
    sp_thread_t *self = &sp_this_thread;
    drop_retired_arenas(self);
    *arena = self->arenas;
    while (*arena && (*arena)->pool != pool)
        *arena = (*arena)->next_of_thread;
    streampool_status_t status =
        *arena ? STREAMPOOL_SUCCESS : open_default_arena(self, pool, arena);
    self->home = self->life == SP_LIFE_RUNNING ? *arena : NULL;
    self->home_is_watched = SP_LOAD(pool->door.watched);
    self->stays_at_home = false;
    self->has_several_contexts = self->arenas && self->arenas->next_of_thread;
    return status;
}

static streampool_status_t origin_of_default_stream(CUstream stream, sp_origin_t **origin)
{
    sp_context_t context;
    sp_pool_t *pool = NULL;
    streampool_status_t status = sp_context_current(&context);
    if (status || (status = sp_pool_of(&context, &pool)))
        return status;
    bool green = context.id != pool->context.id;
    sp_arena_t *arena = pool->arenas.legacy;
    if (!green && stream == CU_STREAM_PER_THREAD &&
        (status = sp_thread_default_arena(pool, &arena)))
        return status;
    *origin = green ? &pool->any_stream : &arena->origin;
    return STREAMPOOL_SUCCESS;
}

/* ---- Explicit streams ---- */

static SP_NOINLINE streampool_status_t remember_stream(sp_thread_t *self, sp_stream_t stream)
{
    sp_pool_t *pool = NULL;
    streampool_status_t status = sp_pool_of_stream(stream.handle, &pool);
    if (status)
        return status;
    if (!self->named && !(self->named = sp_meta_alloc(NAMED_SLOTS * sizeof(sp_arena_t *))))
        return SP_FAIL_HOST_MEMORY();
    listen_for_exit(self);

    sp_pool_lock(pool);
    sp_arena_t *arena = sp_arena_of_stream(pool, stream);
    sp_pool_unlock(pool);
    if (!arena)
        return SP_FAIL_HOST_MEMORY();
    sp_arena_t **slot = &self->named[stream.id % NAMED_SLOTS];
    sp_arena_release(*slot);
    *slot = arena;
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_thread_find_origin(CUstream handle, sp_origin_t **origin)
{
    if (!sp_stream_is_explicit(handle))
        return origin_of_default_stream(handle, origin);
    sp_thread_t *self = &sp_this_thread;
    if (!self->named && !sp_driver_open())
        return STREAMPOOL_ERROR_NO_DRIVER;
    sp_stream_t stream = {.kind = STREAMPOOL_ARENA_STREAM, .handle = handle};
    CUresult result = sp_cuda.stream_id(handle, &stream.id);
    if (result)
        return sp_driver_status(result, "cuStreamGetId");

    size_t slot = stream.id % NAMED_SLOTS;
    if (!self->named || !self->named[slot] || self->named[slot]->stream.id != stream.id) {
        streampool_status_t status = remember_stream(self, stream);
        if (status)
            return status;
    }
    *origin = &self->named[slot]->origin;
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_thread_ask_capture(CUstream stream, bool *capturing)
{
    if (!sp_driver_open())
        return STREAMPOOL_ERROR_NO_DRIVER;
    streampool_status_t status = sp_gate_ask_capture(stream, capturing);
    if (status)
        return sp_driver_start() ? status : STREAMPOOL_ERROR_NO_DRIVER;
    if (stream == CU_STREAM_PER_THREAD)
        sp_this_thread.was_capturing = *capturing;
    return status;
}

static void forget(void)
{
    sp_this_thread = (sp_thread_t){0};
}
SP_IN_FORKED_CHILD(forget)
