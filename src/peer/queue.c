#include "peer/queue.h"

#include "peer/request.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

/* Guarded by sp_request_lock. */
struct streampool_queue {
    sp_list_t pending;
    sp_list_t completed;
    int file; /* an eventfd, above 0 while `completed` is not empty */
};

static streampool_request_t *request_at(sp_list_t *link)
{
    return SP_LIST_ITEM(link, streampool_request_t, in_queue);
}

void sp_queue_complete(streampool_request_t *request)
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

void sp_queue_leave(streampool_request_t *request)
{
    pthread_mutex_lock(&sp_request_lock);
    leave_locked(request);
    pthread_mutex_unlock(&sp_request_lock);
}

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
    pthread_mutex_lock(&sp_request_lock);
    sp_list_splice(&queue->completed, &queue->pending);
    SP_LIST_EACH (link, &queue->completed)
        leave_locked(request_at(link));
    pthread_mutex_unlock(&sp_request_lock);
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
    pthread_mutex_lock(&sp_request_lock);
    leave_locked(request);
    request->queue = queue;
    request->queue_data = data;
    sp_list_append(&queue->pending, &request->in_queue);
    if (SP_LOAD(request->ended))
        sp_queue_complete(request);
    pthread_mutex_unlock(&sp_request_lock);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t streampool_queue_pop(streampool_queue_t *queue, streampool_request_t **request,
                                         void **data)
{
    streampool_status_t status = check(queue, request);
    if (status)
        return status;
    pthread_mutex_lock(&sp_request_lock);
    bool empty = sp_list_is_empty(&queue->completed);
    if (!empty) {
        *request = request_at(queue->completed.next);
        if (data)
            *data = (*request)->queue_data;
        leave_locked(*request);
    }
    pthread_mutex_unlock(&sp_request_lock);
    return empty ? STREAMPOOL_ERROR_NOT_READY : STREAMPOOL_SUCCESS;
}
