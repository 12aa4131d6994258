#include "peer/connection/listener.h"

#include "peer/connection/handshake.h"
#include "peer/message/count.h"

#include <stdlib.h>
#include <sys/epoll.h>

/* Connections that no accept has taken, finished or not. More wait in the kernel. */
enum {
    BACKLOG = 256
};

/* When the process is out of files. */
#define RETRY_TIME (100 * SP_MILLISECOND)

struct streampool_listener {
    streampool_request_t closing; /* the listener is this request, so that closing cannot fail */
    sp_list_t in_process;
    sp_address_text_t address; /* fixed */
    sp_socket_t *socket;       /* NULL once it has stopped */
    sp_task_t admit;
    size_t backlog;
    sp_list_t unclaimed; /* peers */
    sp_list_t accepts;   /* requests */
};

static sp_list_t listeners = {&listeners, &listeners};

static streampool_peer_t *take_unclaimed(streampool_listener_t *listener)
{
    streampool_peer_t *peer =
        SP_LIST_ITEM(listener->unclaimed.next, streampool_peer_t, in_listener);
    sp_list_remove(&peer->in_listener);
    listener->backlog--;
    return peer;
}

static void hand_over(streampool_listener_t *listener)
{
    while (!sp_list_is_empty(&listener->unclaimed) && !sp_list_is_empty(&listener->accepts)) {
        streampool_request_t *request = sp_request_at(listener->accepts.next);
        request->result.peer = take_unclaimed(listener);
        sp_request_end(request, STREAMPOOL_SUCCESS);
    }
    sp_task_soon(&listener->admit);
}

static void greeted(void *owner, streampool_status_t status, streampool_peer_t *peer)
{
    streampool_listener_t *listener = owner;
    if (status) {
        listener->backlog--;
        if (status != STREAMPOOL_ERROR_CANCELLED)
            sp_count_refused_connection();
    } else {
        sp_list_append(&listener->unclaimed, &peer->in_listener);
    }
    hand_over(listener);
}

static void admit(sp_task_t *task)
{
    streampool_listener_t *listener = SP_LIST_ITEM(task, streampool_listener_t, admit);
    sp_socket_t *socket = NULL;
    streampool_status_t status = STREAMPOOL_SUCCESS;
    if (sp_list_is_empty(&listener->in_process))
        sp_list_append(&listeners, &listener->in_process);
    while (listener->backlog < BACKLOG && !(status = sp_socket_accept(listener->socket, &socket))) {
        listener->backlog++;
        sp_handshake_begin(socket, false, greeted, listener);
    }
    if (status == STREAMPOOL_ERROR_NOT_READY &&
        !(status = sp_task_watch(task, listener->socket->file, EPOLLIN)))
        return;
    sp_task_unwatch(listener->socket->file);
    if (status)
        sp_task_at(task, sp_now() + RETRY_TIME);
}

static void cancel_accept(streampool_request_t *request)
{
    sp_request_end(request, SP_FAIL(STREAMPOOL_ERROR_CANCELLED, "the accept was cancelled"));
}

static void stop(streampool_listener_t *listener)
{
    sp_handshake_cancel(listener);
    SP_LIST_EACH (link, &listener->accepts)
        cancel_accept(sp_request_at(link));
    while (!sp_list_is_empty(&listener->unclaimed))
        streampool_peer_close(take_unclaimed(listener), 0);
    sp_task_cancel(&listener->admit);
    sp_socket_close(listener->socket);
    listener->socket = NULL;
}

static void start_accept(streampool_request_t *request)
{
    streampool_listener_t *listener = request->subject;
    sp_list_append(&listener->accepts, &request->link);
    if (listener->socket)
        hand_over(listener);
    else
        cancel_accept(request);
}

static void start_closing(streampool_request_t *request)
{
    streampool_listener_t *listener = (streampool_listener_t *)request;
    stop(listener);
    sp_list_remove(&listener->in_process);
    sp_request_end(request, STREAMPOOL_SUCCESS);
}

void sp_listener_stop_all(void)
{
    SP_LIST_EACH (link, &listeners)
        stop(SP_LIST_ITEM(link, streampool_listener_t, in_process));
}

/* ---- On the caller's thread ---- */

streampool_status_t sp_listener_open(const sp_address_t *address, streampool_listener_t **handle)
{
    static const sp_request_kind_t kind = {.start = start_closing};
    streampool_request_t *closing = NULL;
    streampool_status_t status = sp_request_create(&kind, sizeof **handle, &closing);
    if (status)
        return status;
    streampool_listener_t *listener = (streampool_listener_t *)closing;
    if ((status = sp_socket_listen(address, &listener->socket))) {
        free(listener);
        return status;
    }
    listener->address = listener->socket->own_name;
    sp_list_init(&listener->in_process);
    sp_list_init(&listener->unclaimed);
    sp_list_init(&listener->accepts);
    sp_task_init(&listener->admit, admit);
    sp_engine_submit(&listener->admit);
    *handle = listener;
    return STREAMPOOL_SUCCESS;
}

const char *streampool_listener_address(const streampool_listener_t *listener)
{
    return listener ? listener->address.text : "";
}

streampool_status_t streampool_peer_accept(streampool_listener_t *listener,
                                           streampool_request_t **handle)
{
    static const sp_request_kind_t kind = {start_accept, cancel_accept,
                                           .discard = sp_traffic_discard};
    if (!listener || !handle)
        return SP_FAIL_NULL(listener ? "request" : "listener");
    streampool_request_t *request = NULL;
    streampool_status_t status = sp_request_create(&kind, sizeof *request, &request);
    if (status)
        return status;
    request->subject = listener;
    sp_request_post(request, handle);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t streampool_listener_close(streampool_listener_t *listener)
{
    streampool_status_t status = listener ? sp_engine_check() : SP_FAIL_NULL("listener");
    return status ? status : sp_request_perform(&listener->closing, -1);
}
