#include "peer/loop/engine.h"

#include "base/background.h"
#include "base/error.h"
#include "base/fork.h"

#include <errno.h>
#include <poll.h>
#include <sched.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* The pauses between polls grow with the wait, so they add at most an eighth to it. */
#define SHORTEST_PAUSE (SP_SPIN_TIME / 8)
#define LONGEST_PAUSE SP_MILLISECOND

pthread_mutex_t sp_engine_lock = PTHREAD_MUTEX_INITIALIZER;
static sp_list_t inbox = {&inbox, &inbox}; /* these two are guarded by that lock */
static bool started;

/* Each thread sets its own flag and then reads the other's, so one of them sees both. */
static atomic_bool has_mail, asleep;

static bool forked;
static int files = -1; /* epoll's */
static int doorbell = -1;
static sp_list_t ready = {&ready, &ready};
static sp_list_t timers = {&timers, &timers}; /* earliest first */

static sp_task_t *task_at(sp_list_t *link)
{
    return SP_LIST_ITEM(link, sp_task_t, link);
}

/* ---- Tasks ---- */

void sp_task_init(sp_task_t *task, void (*run)(sp_task_t *))
{
    *task = (sp_task_t){.run = run};
    sp_list_init(&task->link);
}

void sp_task_soon(sp_task_t *task)
{
    if (!sp_list_is_empty(&task->link) && !task->due)
        return;
    sp_list_remove(&task->link);
    task->due = 0;
    sp_list_append(&ready, &task->link);
}

void sp_task_at(sp_task_t *task, int64_t time)
{
    if (!sp_list_is_empty(&task->link) && task->due <= time)
        return;
    sp_list_remove(&task->link);
    task->due = time;
    sp_list_t *earlier = timers.prev;
    while (earlier != &timers && task_at(earlier)->due > time)
        earlier = earlier->prev;
    sp_list_prepend(earlier, &task->link);
}

void sp_task_cancel(sp_task_t *task)
{
    sp_list_remove(&task->link);
}

streampool_status_t sp_task_watch(sp_task_t *task, int file, uint32_t events)
{
    struct epoll_event event = {events, {.ptr = task}};
    if (epoll_ctl(files, EPOLL_CTL_ADD, file, &event) == 0 ||
        (errno == EEXIST && epoll_ctl(files, EPOLL_CTL_MOD, file, &event) == 0))
        return STREAMPOOL_SUCCESS;
    return SP_FAIL(STREAMPOOL_ERROR_NETWORK, "cannot watch a file: %s", strerror(errno));
}

void sp_task_unwatch(int file)
{
    epoll_ctl(files, EPOLL_CTL_DEL, file, NULL);
}

/* What these tasks schedule waits for the next turn. */
static void run_all(sp_list_t *tasks)
{
    sp_list_t turn;
    sp_list_init(&turn);
    sp_list_splice(&turn, tasks);
    while (!sp_list_is_empty(&turn)) {
        sp_task_t *task = task_at(turn.next);
        sp_list_remove(&task->link);
        task->run(task);
    }
}

/* ---- Polls ---- */

static sp_list_t polls = {&polls, &polls};
static int64_t last_change;

static void run_polls(sp_task_t *task)
{
    int64_t start = sp_now();
    run_all(&polls);
    sp_task_cancel(task);
    if (sp_list_is_empty(&polls))
        return;
    int64_t now = sp_now();
    int64_t pause = (now - last_change) / 8;
    if (pause < SHORTEST_PAUSE)
        sp_task_soon(task);
    else /* however many polls there are, they take at most a fifth of the time */
        sp_task_at(task, now + (pause < LONGEST_PAUSE ? pause : LONGEST_PAUSE) + 4 * (now - start));
}

static sp_task_t poller = {{&poller.link, &poller.link}, run_polls, .due = 0};

void sp_task_poll(sp_task_t *task)
{
    if (!sp_list_is_empty(&task->link) && task->due <= 1)
        return;
    sp_list_remove(&task->link);
    task->due = 1;
    sp_list_append(&polls, &task->link);
    if (sp_list_is_empty(&poller.link))
        sp_task_soon(&poller);
}

void sp_engine_note_change(void)
{
    last_change = sp_now();
    sp_task_soon(&poller);
}

/* ---- The loop ---- */

/* Returns whether there was any. */
static bool take_mail(void)
{
    if (!SP_LOAD(has_mail))
        return false;
    pthread_mutex_lock(&sp_engine_lock);
    sp_list_splice(&ready, &inbox);
    SP_STORE(has_mail, false);
    pthread_mutex_unlock(&sp_engine_lock);
    return true;
}

/* Returns whether any file had an event. */
static bool take_events(int64_t now)
{
    struct epoll_event events[64];
    int count = epoll_wait(files, events, SP_COUNT(events), 0);
    for (int i = 0; i < count; i++)
        sp_task_soon(events[i].data.ptr);
    while (!sp_list_is_empty(&timers) && task_at(timers.next)->due <= now)
        sp_task_soon(task_at(timers.next));
    return count > 0;
}

static void sleep_until_needed(void)
{
    int64_t left = sp_list_is_empty(&timers) ? 0 : task_at(timers.next)->due - sp_now();
    struct timespec timeout = sp_timespec(left > 0 ? left : 0);
    struct pollfd wanted[] = {{doorbell, .events = POLLIN}, {files, .events = POLLIN}};
    asleep = true;
    if (!has_mail)
        ppoll(wanted, SP_COUNT(wanted), sp_list_is_empty(&timers) ? NULL : &timeout, NULL);
    asleep = false;
    eventfd_t rings = 0;
    if (wanted[0].revents)
        eventfd_read(doorbell, &rings);
}

static void *loop(void *unused)
{
    for (int64_t last_news = 0;;) {
        int64_t now = sp_now();
        bool had_mail = take_mail();
        if (take_events(now) || had_mail)
            last_news = now;
        run_all(&ready);
        if (sp_list_is_empty(&ready) && now - last_news > SP_SPIN_TIME)
            sleep_until_needed();
        else
            sched_yield();
    }
    return unused;
}

/* ---- Other threads ---- */

static streampool_status_t start_locked(void)
{
    pthread_t thread;
    if ((files < 0 && (files = epoll_create1(EPOLL_CLOEXEC)) < 0) ||
        (doorbell < 0 && (doorbell = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0))
        return SP_FAIL(STREAMPOOL_ERROR_NETWORK, "cannot open a file: %s", strerror(errno));
    if (!(started = sp_background_start(&thread, "streampool-peer", loop, NULL)))
        return SP_FAIL(STREAMPOOL_ERROR_HOST_MEMORY, "cannot start a thread");
    pthread_detach(thread);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_engine_start(void)
{
    pthread_mutex_lock(&sp_engine_lock);
    streampool_status_t status = started ? sp_engine_check() : start_locked();
    pthread_mutex_unlock(&sp_engine_lock);
    return status;
}

streampool_status_t sp_engine_check(void)
{
    if (forked)
        return SP_FAIL(STREAMPOOL_ERROR_UCX,
                       "peers do not work in a fork of a process that had any");
    return STREAMPOOL_SUCCESS;
}

void sp_engine_submit(sp_task_t *task)
{
    task->due = 0;
    pthread_mutex_lock(&sp_engine_lock);
    sp_list_append(&inbox, &task->link);
    has_mail = true;
    pthread_mutex_unlock(&sp_engine_lock);
    if (atomic_exchange(&asleep, false))
        eventfd_write(doorbell, 1);
}

static void forget(void)
{
    sp_engine_lock = SP_FRESH_MUTEX;
    forked = started;
}
SP_IN_FORKED_CHILD(forget)
