#include "peer/transfer.h"

#include <stdlib.h>

streampool_status_t sp_transfer_create(const sp_request_kind_t *kind, size_t size,
                                       streampool_peer_t *peer, uint64_t tag, sp_transfer_t **out)
{
    streampool_request_t *request = NULL;
    streampool_status_t status =
        peer ? sp_request_create(kind, size, &request) : SP_FAIL_NULL("peer");
    if (status)
        return status;
    sp_transfer_t *transfer = *out = (sp_transfer_t *)request;
    transfer->peer = peer;
    transfer->tag = tag;
    transfer->move.buffer = &transfer->buffer;
    sp_list_init(&transfer->at_gate);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_transfer_post(sp_transfer_t *transfer, streampool_status_t status,
                                     streampool_request_t **handle)
{
    if (status) {
        sp_buffer_close(&transfer->buffer);
        free(transfer);
    } else {
        sp_request_post(&transfer->request, handle);
    }
    return status;
}

streampool_status_t sp_transfer_stage(sp_transfer_t *transfer)
{
    sp_buffer_t *buffer = &transfer->buffer;
    if ((buffer->staging = malloc(buffer->size)))
        return STREAMPOOL_SUCCESS;
    return SP_FAIL(STREAMPOOL_ERROR_HOST_MEMORY, "no host memory to stage %zu bytes", buffer->size);
}

void sp_transfer_end(sp_transfer_t *transfer, streampool_status_t status)
{
    streampool_peer_t *peer = transfer->peer;
    sp_fault_keep(&transfer->request.fault, status);
    sp_list_remove(&transfer->at_gate);
    sp_buffer_close(&transfer->buffer);
    sp_request_end(&transfer->request, status);
    sp_channel_release(peer);
}

/* ---- Gates ---- */

/*
 * They are polled, because a callback would need a stream that waits for each, and those hold up
 * other streams. The pauses grow with the wait, so they add at most an eighth to it.
 */
#define SHORTEST_PAUSE (50 * SP_MICROSECOND)
#define LONGEST_PAUSE SP_MILLISECOND

static void poll_gates(sp_task_t *task);

static sp_list_t at_gates = {&at_gates, &at_gates};
static sp_task_t poller = {{&poller.link, &poller.link}, poll_gates, .due = 0};
static int64_t last_change;

static void poll_gate(sp_transfer_t *transfer)
{
    sp_list_remove(&transfer->at_gate);
    streampool_status_t status = sp_buffer_poll(&transfer->buffer);
    if (status == STREAMPOOL_ERROR_NOT_READY) {
        sp_list_append(&at_gates, &transfer->at_gate);
    } else {
        last_change = sp_now();
        transfer->after_gate(transfer, status);
    }
}

static void poll_gates(sp_task_t *task)
{
    /* One transfer's gate can end others. */
    sp_list_t round;
    sp_list_init(&round);
    sp_list_splice(&round, &at_gates);
    int64_t start = sp_now();
    while (!sp_list_is_empty(&round))
        poll_gate(SP_LIST_ITEM(round.next, sp_transfer_t, at_gate));
    if (sp_list_is_empty(&at_gates))
        return;
    int64_t now = sp_now();
    int64_t pause = (now - last_change) / 8;
    if (pause < SHORTEST_PAUSE)
        sp_task_soon(task);
    else /* however many there are, polling takes at most a fifth of the time */
        sp_task_at(task, now + (pause < LONGEST_PAUSE ? pause : LONGEST_PAUSE) + 4 * (now - start));
}

streampool_status_t sp_transfer_await_gate(sp_transfer_t *transfer,
                                           void (*then)(sp_transfer_t *, streampool_status_t))
{
    streampool_status_t status = sp_buffer_poll(&transfer->buffer);
    if (status != STREAMPOOL_ERROR_NOT_READY)
        return status;
    transfer->after_gate = then;
    sp_list_append(&at_gates, &transfer->at_gate);
    last_change = sp_now();
    sp_task_soon(&poller);
    return STREAMPOOL_SUCCESS;
}
