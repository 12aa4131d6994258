#include "support/actor.h"

#include <pthread.h>
#include <stdlib.h>
#include <streampool/streampool.h>

typedef struct step {
    enum {
        MALLOC,
        FREE,
        RECORD_USE,
        FILL,
        FILL_LATE,
        EXIT
    } action;
    void *block;
    size_t size;
    unsigned char byte;
} step_t;

struct actor {
    pthread_t thread;
    pthread_barrier_t turn;
    step_t step;
};

static void take(step_t *step)
{
    if (step->action == MALLOC) {
        streampool_status_t status = streampool_malloc(&step->block, step->size);
        EXPECT(status == STREAMPOOL_SUCCESS || status == STREAMPOOL_ERROR_OUT_OF_MEMORY);
    } else if (step->action == FREE) {
        EXPECT_OK(streampool_free(step->block));
    } else if (step->action == RECORD_USE) {
        EXPECT_OK(streampool_record_use(step->block, CU_STREAM_PER_THREAD));
    } else {
        if (step->action == FILL_LATE)
            slow_kernel(CU_STREAM_PER_THREAD);
        fill(step->block, step->size, step->byte, CU_STREAM_PER_THREAD);
    }
}

static void *act(void *argument)
{
    actor_t *actor = argument;
    EXPECT_OK(cuCtxSetCurrent(test_context));
    for (bool more = true; more; pthread_barrier_wait(&actor->turn)) {
        pthread_barrier_wait(&actor->turn);
        if ((more = actor->step.action != EXIT))
            take(&actor->step);
    }
    return NULL;
}

static void *perform(actor_t *actor, step_t step)
{
    actor->step = step;
    pthread_barrier_wait(&actor->turn);
    pthread_barrier_wait(&actor->turn);
    return actor->step.block;
}

actor_t *actor_start(void)
{
    actor_t *actor = test_calloc(1, sizeof *actor);
    assert_ok(pthread_barrier_init(&actor->turn, NULL, 2));
    assert_ok(pthread_create(&actor->thread, NULL, act, actor));
    return actor;
}

void actor_exit(actor_t *actor)
{
    perform(actor, (step_t){.action = EXIT});
    assert_ok(pthread_join(actor->thread, NULL));
    pthread_barrier_destroy(&actor->turn);
    test_free(actor);
}

void *actor_malloc(actor_t *actor, size_t size)
{
    return perform(actor, (step_t){.action = MALLOC, .size = size});
}

void actor_free(actor_t *actor, void *block)
{
    perform(actor, (step_t){.action = FREE, .block = block});
}

void actor_record_use(actor_t *actor, void *block)
{
    perform(actor, (step_t){.action = RECORD_USE, .block = block});
}

void actor_fill(actor_t *actor, void *block, size_t size, unsigned char byte)
{
    perform(actor, (step_t){FILL, block, size, byte});
}

void actor_fill_late(actor_t *actor, void *block, size_t size, unsigned char byte)
{
    perform(actor, (step_t){FILL_LATE, block, size, byte});
}
