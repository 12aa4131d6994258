#include "cli/log/crew.h"

#include <errno.h>
#include <malloc.h>
#include <pthread.h>
#include <stdlib.h>

/* By default each thread would take 8 MiB of addresses for its stack, and 64 MiB for its heap. */
#define STACK_SIZE (512 * SP_KIB)

typedef struct crew_member {
    crew_t *crew;
    uint32_t number;
    pthread_t thread;
    sem_t go;
    bool dismissed;
} member_t;

static void await(sem_t *semaphore)
{
    while (sem_wait(semaphore) != 0)
        continue;
}

static void *work(void *argument)
{
    member_t *self = argument;
    crew_t *crew = self->crew;
    for (await(&self->go); !self->dismissed; await(&self->go)) {
        uint32_t next = crew->turn(crew->data, self->number);
        sem_post(next == CREW_DONE ? &crew->done : &crew->members[next]->go);
    }
    return NULL;
}

void crew_init(crew_t *crew, crew_turn_t turn, void *data)
{
    mallopt(M_ARENA_MAX, 1); /* threads that take turns cannot contend */
    crew->turn = turn;
    crew->data = data;
    crew->count = 0;
    sem_init(&crew->done, 0, 0);
}

static int start(member_t *member)
{
    pthread_attr_t attributes;
    pthread_attr_init(&attributes);
    pthread_attr_setstacksize(&attributes, STACK_SIZE);
    int error = pthread_create(&member->thread, &attributes, work, member);
    pthread_attr_destroy(&attributes);
    return error;
}

bool crew_hire(crew_t *crew, uint32_t count)
{
    while (crew->count < count) {
        member_t *member = calloc(1, sizeof *member);
        if (!member)
            return false;
        *member = (member_t){.crew = crew, .number = crew->count};
        sem_init(&member->go, 0, 0);
        int error = start(member);
        if (error) {
            free(member);
            errno = error;
            return false;
        }
        crew->members[crew->count++] = member;
    }
    return true;
}

void crew_run(crew_t *crew, uint32_t first)
{
    sem_post(&crew->members[first]->go);
    await(&crew->done);
}

void crew_destroy(crew_t *crew)
{
    for (uint32_t i = 0; i < crew->count; i++) {
        crew->members[i]->dismissed = true;
        sem_post(&crew->members[i]->go);
        pthread_join(crew->members[i]->thread, NULL);
        free(crew->members[i]);
    }
    sem_destroy(&crew->done);
}
