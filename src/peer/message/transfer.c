#include "peer/message/transfer.h"

#include <stdlib.h>

streampool_status_t sp_transfer_create(const sp_request_kind_t *kind, size_t size,
                                       streampool_peer_t *peer, sp_buffer_t unopened,
                                       CUstream stream, sp_transfer_t **out)
{
    streampool_request_t *request = NULL;
    streampool_status_t status =
        peer ? sp_request_create(kind, size, &request) : SP_FAIL_NULL("peer");
    if (status)
        return status;
    sp_transfer_t *transfer = *out = (sp_transfer_t *)request;
    transfer->peer = peer;
    transfer->buffer = unopened;
    if ((status = sp_buffer_open(&transfer->buffer, stream))) {
        sp_buffer_close(&transfer->buffer);
        free(transfer);
    }
    return status;
}

static void look_again(sp_task_t *task)
{
    sp_transfer_t *transfer = SP_LIST_ITEM(task, sp_transfer_t, request.task);
    streampool_status_t status = sp_buffer_poll(&transfer->buffer);
    if (transfer->buffer.waits) {
        sp_task_poll(task);
    } else {
        sp_engine_note_change();
        transfer->after_wait(transfer, status);
    }
}

void sp_transfer_await(sp_transfer_t *transfer, void (*then)(sp_transfer_t *, streampool_status_t))
{
    sp_task_t *task = &transfer->request.task;
    streampool_status_t status = sp_buffer_poll(&transfer->buffer);
    if (transfer->buffer.waits) {
        transfer->after_wait = then;
        task->run = look_again;
        sp_task_poll(task);
        sp_engine_note_change();
    } else {
        sp_task_cancel(task); /* of an earlier call */
        then(transfer, status);
    }
}

void sp_transfer_end(sp_transfer_t *transfer)
{
    streampool_peer_t *peer = transfer->peer;
    sp_buffer_close(&transfer->buffer);
    sp_request_end(&transfer->request, STREAMPOOL_SUCCESS);
    peer->transfers--;
    if (peer->deadline)
        sp_task_soon(&peer->work);
}
