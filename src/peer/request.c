#include "peer/request.h"

#include "base/fork.h"
#include "peer/queue.h"

#include <sched.h>
#include <stdlib.h>

pthread_mutex_t sp_request_lock = PTHREAD_MUTEX_INITIALIZER;

static void release(streampool_request_t *request)
{
    if (--request->references)
        return;
    if (!request->collected && request->result.block)
        streampool_free_detached(request->result.block);
    if (!request->collected && request->result.peer)
        streampool_peer_close(request->result.peer, 0);
    pthread_cond_destroy(&request->has_ended);
    free(request);
}

/* ---- On the engine ---- */

static void run_start(sp_task_t *task)
{
    streampool_request_t *request = SP_LIST_ITEM(task, streampool_request_t, start);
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
    sp_task_cancel(&request->start);
    sp_list_remove(&request->link);
    pthread_mutex_lock(&sp_request_lock);
    SP_RELEASE(request->ended, true);
    pthread_cond_broadcast(&request->has_ended);
    if (request->queue)
        sp_queue_complete(request);
    pthread_mutex_unlock(&sp_request_lock);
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
    sp_task_init(&request->start, run_start);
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
    sp_engine_submit(&request->start);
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
    pthread_mutex_lock(&sp_request_lock);
    for (int expired = 0; !SP_LOAD(request->ended) && !expired;)
        expired = timeout < 0
                      ? pthread_cond_wait(&request->has_ended, &sp_request_lock)
                      : pthread_cond_timedwait(&request->has_ended, &sp_request_lock, &deadline);
    pthread_mutex_unlock(&sp_request_lock);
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
    sp_queue_leave(request);
    request->freed = true;
    if (!request->kind->outlives_handle)
        streampool_request_cancel(request);
    release(request);
}

static void forget(void)
{
    sp_request_lock = SP_FRESH_MUTEX;
}
SP_IN_FORKED_CHILD(forget)
