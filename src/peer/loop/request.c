#include "peer/loop/request.h"

#include <errno.h>
#include <sched.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Guarded by sp_engine_lock. */
struct streampool_queue {
    sp_list_t pending;
    sp_list_t completed;
    int file; /* an eventfd, above 0 while `completed` is not empty */
};

static streampool_request_t *request_at(sp_list_t *link)
{
    return SP_LIST_ITEM(link, streampool_request_t, in_queue);
}

static void announce_locked(streampool_request_t *request)
{
    streampool_queue_t *queue = request->queue;
    if (sp_list_is_empty(&queue->completed))
        eventfd_write(queue->file, 1);
    sp_list_remove(&request->in_queue);
    sp_list_append(&queue->completed, &request->in_queue);
}

static void leave_locked(streampool_request_t *request)
{
    streampool_queue_t *queue = request->queue;
    eventfd_t count = 0;
    sp_list_remove(&request->in_queue);
    request->queue = NULL;
    if (queue && sp_list_is_empty(&queue->completed))
        eventfd_read(queue->file, &count);
}

static void release(streampool_request_t *request)
{
    if (--request->references)
        return;
    if (!request->collected && request->kind->discard)
        request->kind->discard(&request->result);
    pthread_cond_destroy(&request->has_ended);
    free(request);
}

/* ---- On the engine ---- */

static void run_start(sp_task_t *task)
{
    streampool_request_t *request = SP_LIST_ITEM(task, streampool_request_t, task);
    request->kind->start(request);
}

static void run_cancel(sp_task_t *task)
{
    streampool_request_t *request = SP_LIST_ITEM(task, streampool_request_t, cancel);
    if (!SP_LOAD(request->ended) && request->kind->cancel)
        request->kind->cancel(request);
    release(request);
}

void sp_request_end(streampool_request_t *request, streampool_status_t status)
{
    sp_fault_keep(&request->fault, status);
    sp_task_cancel(&request->task);
    sp_list_remove(&request->link);
    pthread_mutex_lock(&sp_engine_lock);
    SP_RELEASE(request->ended, true);
    pthread_cond_broadcast(&request->has_ended);
    if (request->queue)
        announce_locked(request);
    pthread_mutex_unlock(&sp_engine_lock);
    release(request);
}

/* ---- Posting ---- */

streampool_status_t sp_request_create(const sp_request_kind_t *kind, size_t size,
                                      streampool_request_t **out)
{
    streampool_status_t status = sp_engine_check();
    streampool_request_t *request = status ? NULL : calloc(1, size);
    if (!request)
        return status ? status : SP_FAIL_HOST_MEMORY();
    request->kind = kind;
    request->references = 2;
    sp_task_init(&request->task, run_start);
    sp_task_init(&request->cancel, run_cancel);
    sp_condition_init(&request->has_ended);
    sp_list_init(&request->in_queue);
    sp_list_init(&request->link);
    *out = request;
    return STREAMPOOL_SUCCESS;
}

void sp_request_post(streampool_request_t *request, streampool_request_t **handle)
{
    request->freed = !handle;
    sp_engine_submit(&request->task);
    if (handle)
        *handle = request;
    else
        release(request);
}

streampool_status_t sp_request_perform(streampool_request_t *request, int timeout)
{
    sp_request_post(request, &request);
    streampool_status_t status = streampool_request_wait(request, timeout);
    release(request);
    return status;
}

/* ---- The public calls ---- */

streampool_status_t streampool_request_test(streampool_request_t *request)
{
    if (!request)
        return SP_FAIL_NULL("request");
    if (!SP_ACQUIRE(request->ended))
        return STREAMPOOL_ERROR_NOT_READY;
    request->collected = true;
    return sp_fault_raise(&request->fault);
}

static void await(streampool_request_t *request, int timeout)
{
    int64_t start = sp_now();
    while (!SP_LOAD(request->ended) && sp_now() - start < SP_SPIN_TIME)
        sched_yield();
    if (SP_LOAD(request->ended))
        return;
    struct timespec deadline = sp_timespec(start + timeout * SP_MILLISECOND);
    pthread_mutex_lock(&sp_engine_lock);
    for (int expired = 0; !SP_LOAD(request->ended) && !expired;)
        expired = timeout < 0
                      ? pthread_cond_wait(&request->has_ended, &sp_engine_lock)
                      : pthread_cond_timedwait(&request->has_ended, &sp_engine_lock, &deadline);
    pthread_mutex_unlock(&sp_engine_lock);
}

streampool_status_t streampool_request_wait(streampool_request_t *request, int timeout)
{
    streampool_status_t status = request ? sp_engine_check() : SP_FAIL_NULL("request");
    if (status)
        return status;
    if (timeout)
        await(request, timeout);
    if (!SP_LOAD(request->ended))
        return SP_FAIL(STREAMPOOL_ERROR_NOT_READY, "not complete after %d ms", timeout);
    return streampool_request_test(request);
}

const streampool_result_t *streampool_request_result(const streampool_request_t *request)
{
    return request && SP_ACQUIRE(request->ended) ? &request->result : NULL;
}

streampool_status_t streampool_request_cancel(streampool_request_t *request)
{
    streampool_status_t status = request ? sp_engine_check() : SP_FAIL_NULL("request");
    if (!status && !SP_LOAD(request->ended) && !atomic_exchange(&request->cancelled, true)) {
        request->references++;
        sp_engine_submit(&request->cancel);
    }
    return status;
}

void streampool_request_free(streampool_request_t *request)
{
    if (!request || sp_engine_check())
        return;
    pthread_mutex_lock(&sp_engine_lock);
    leave_locked(request);
    pthread_mutex_unlock(&sp_engine_lock);
    request->freed = true;
    if (!request->kind->outlives_handle)
        streampool_request_cancel(request);
    release(request);
}

/* ---- Queues ---- */

streampool_status_t streampool_queue_create(streampool_queue_t **out)
{
    streampool_queue_t *queue = out ? malloc(sizeof *queue) : NULL;
    if (!queue)
        return out ? SP_FAIL_HOST_MEMORY() : SP_FAIL_NULL("queue");
    sp_list_init(&queue->pending);
    sp_list_init(&queue->completed);
    if ((queue->file = eventfd(0, EFD_CLOEXEC | EFD_NONBLOCK)) < 0) {
        int cause = errno;
        free(queue);
        return SP_FAIL(STREAMPOOL_ERROR_NETWORK, "cannot open a file: %s", strerror(cause));
    }
    *out = queue;
    return STREAMPOOL_SUCCESS;
}

void streampool_queue_destroy(streampool_queue_t *queue)
{
    if (!queue || sp_engine_check())
        return;
    pthread_mutex_lock(&sp_engine_lock);
    sp_list_splice(&queue->completed, &queue->pending);
    SP_LIST_EACH (link, &queue->completed)
        leave_locked(request_at(link));
    pthread_mutex_unlock(&sp_engine_lock);
    close(queue->file);
    free(queue);
}

int streampool_queue_fd(const streampool_queue_t *queue)
{
    return queue ? queue->file : -1;
}

static streampool_status_t check(const streampool_queue_t *queue, const void *request)
{
    return queue && request ? sp_engine_check() : SP_FAIL_NULL(queue ? "request" : "queue");
}

streampool_status_t streampool_queue_watch(streampool_queue_t *queue, streampool_request_t *request,
                                           void *data)
{
    streampool_status_t status = check(queue, request);
    if (status)
        return status;
    pthread_mutex_lock(&sp_engine_lock);
    leave_locked(request);
    request->queue = queue;
    request->queue_data = data;
    sp_list_append(&queue->pending, &request->in_queue);
    if (SP_LOAD(request->ended))
        announce_locked(request);
    pthread_mutex_unlock(&sp_engine_lock);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t streampool_queue_pop(streampool_queue_t *queue, streampool_request_t **request,
                                         void **data)
{
    streampool_status_t status = check(queue, request);
    if (status)
        return status;
    pthread_mutex_lock(&sp_engine_lock);
    bool empty = sp_list_is_empty(&queue->completed);
    if (!empty) {
        *request = request_at(queue->completed.next);
        if (data)
            *data = (*request)->queue_data;
        leave_locked(*request);
    }
    pthread_mutex_unlock(&sp_engine_lock);
    return empty ? STREAMPOOL_ERROR_NOT_READY : STREAMPOOL_SUCCESS;
}
