/*
 * The library's main thread, which runs tasks. It alone touches UCX's workers, the sockets, and
 * every structure under src/peer that does not say otherwise, so those need no locks.
 */
#ifndef SP_PEER_LOOP_ENGINE_H
#define SP_PEER_LOOP_ENGINE_H

#include "base/clock.h"
#include "base/list.h"

#include <streampool/status.h>

/* Waking a thread takes longer than a small transfer, so a thread that was busy polls this long. */
#define SP_SPIN_TIME SP_MILLISECOND

typedef struct sp_task {
    sp_list_t link;
    void (*run)(struct sp_task *task);
    int64_t due; /* 0 while it is ready to run, and 1 while it polls */
} sp_task_t;

void sp_task_init(sp_task_t *task, void (*run)(sp_task_t *));

/* ---- From any thread. ---- */

/* Guards what passes between the engine and other threads. No lock is taken under it. */
extern pthread_mutex_t sp_engine_lock;

/* Starts the thread, the first time. */
streampool_status_t sp_engine_start(void);

/* Fails in a forked child, which has the handles but not the thread. */
streampool_status_t sp_engine_check(void);

/* Runs a task that is not scheduled, after those submitted before it. */
void sp_engine_submit(sp_task_t *task);

/* ---- On the thread. A task runs once, at the earliest time that was asked for. ---- */

void sp_task_soon(sp_task_t *task);
void sp_task_at(sp_task_t *task, int64_t time);
void sp_task_cancel(sp_task_t *task);

/*
 * Runs the task after a pause, to look for what wakes nobody: a CUDA event, or the end of one of
 * UCX's copies. A callback would need a stream that waits, and such streams hold up other streams.
 * The pauses grow from nothing, and start again at sp_engine_note_change().
 */
void sp_task_poll(sp_task_t *task);
void sp_engine_note_change(void);

/* Runs the task whenever the file has one of these epoll events, in place of any other task. */
streampool_status_t sp_task_watch(sp_task_t *task, int file, uint32_t events);
void sp_task_unwatch(int file);

#endif
