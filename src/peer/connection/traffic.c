#include "peer/connection/traffic.h"

#include "peer/message/receive.h"
#include "peer/message/send.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

/*
 * A receiver trusts a piece only if the socket was still open after the fetch. Our closing the
 * socket takes a while to reach another host, and the lent slots keep their bytes meanwhile.
 */
#define GRACE SP_SECOND

static sp_list_t peers = {&peers, &peers}; /* that still have their remote */

/* Or a send that waits for slots. */
static bool has_pieces(const streampool_peer_t *peer)
{
    return !sp_list_is_empty(&peer->out.to_lend) || !sp_list_is_empty(&peer->out.filling) ||
           !sp_list_is_empty(&peer->out.lent) || !sp_list_is_empty(&peer->in.pieces);
}

/* ---- Closing ---- */

/* Fails what is under way. Messages that are whole can still be received. */
static void shut(streampool_peer_t *peer, streampool_status_t status)
{
    sp_fault_keep(&peer->fault, status);
    sp_channel_tell(peer, (sp_packet_t){.kind = SP_PACKET_CLOSE});
    peer->said_close = true;
    sp_send_abandon_all(peer);
    sp_receive_abandon_all(peer);
}

static void hang_up(streampool_peer_t *peer)
{
    sp_task_cancel(&peer->hear);
    sp_socket_close(peer->socket);
    peer->socket = NULL;
    peer->abandon_at = sp_now() + (peer->near ? 0 : GRACE);
    shut(peer, sp_fault_raise(&peer->broken));
}

/* Sends that have started get as long as they need. */
static void close_in_time(streampool_peer_t *peer)
{
    if (sp_now() >= peer->deadline)
        sp_send_cancel_waiting(peer);
    else if (peer->deadline != SP_NEVER)
        sp_task_at(&peer->work, peer->deadline);
    if (!peer->out.count)
        shut(peer, SP_FAIL(STREAMPOOL_ERROR_CANCELLED, "the connection with %s was closed here",
                           peer->address.text));
}

/* Once the socket and the pieces have gone. May free the peer. */
static void finish(streampool_peer_t *peer)
{
    if (peer->remote)
        sp_remote_release(peer->remote);
    peer->remote = NULL;
    sp_list_remove(&peer->in_process);
    if (!peer->released || peer->transfers)
        return;
    sp_task_cancel(&peer->work);
    sp_request_end(&peer->closing, sp_fault_raise(&peer->out.unheard));
}

/* ---- Moving on ---- */

static void flush(streampool_peer_t *peer)
{
    sp_frame_flush(peer->socket);
    bool awaits_room = peer->socket->backlog != 0;
    if (awaits_room != peer->awaits_room)
        sp_channel_break(peer, sp_task_watch(&peer->hear, peer->socket->file,
                                             awaits_room ? EPOLLIN | EPOLLOUT : EPOLLIN));
    peer->awaits_room = awaits_room;
    if (!awaits_room && !sp_list_is_empty(&peer->out.to_write))
        sp_task_soon(&peer->work);
}

/* Runs whenever there may be something to do. May free the peer. */
static void work(sp_task_t *task)
{
    streampool_peer_t *peer = SP_LIST_ITEM(task, streampool_peer_t, work);
    bool changed = has_pieces(peer) && sp_fabric_progress();
    changed |= sp_receive_collect(peer);
    if (!peer->broken.status || !peer->socket) /* no send may end on a socket that is about to go */
        changed |= sp_send_push(peer);
    if (peer->deadline && !peer->said_close)
        close_in_time(peer);
    if (peer->socket && !peer->broken.status)
        flush(peer);
    if (peer->socket &&
        (peer->broken.status || (peer->heard_close && !peer->awaits_room && !has_pieces(peer))))
        hang_up(peer);
    if (changed && has_pieces(peer))
        sp_engine_note_change();
    if (has_pieces(peer))
        sp_task_poll(task);
    else if (!peer->socket)
        finish(peer);
}

/* ---- Hearing ---- */

static streampool_status_t dispatch(streampool_peer_t *peer, const sp_packet_t *packet,
                                    const void *data, size_t size)
{
    /* Pieces are answered even while the connection closes. */
    if (peer->said_close && packet->kind != SP_PACKET_TAKEN && packet->kind != SP_PACKET_PIECE &&
        packet->kind != SP_PACKET_CLOSE)
        return STREAMPOOL_SUCCESS;
    switch (packet->kind) {
    case SP_PACKET_TAKEN:
        return sp_send_taken(peer, packet);
    case SP_PACKET_PIECE:
        return sp_receive_piece(peer, packet);
    case SP_PACKET_CLOSE:
        peer->heard_close = true;
        shut(peer,
             SP_FAIL(STREAMPOOL_ERROR_PEER_CLOSED, "%s closed the connection", peer->address.text));
        return STREAMPOOL_SUCCESS;
    case SP_PACKET_OFFER:
        return sp_receive_offer(peer, packet);
    case SP_PACKET_DATA:
        return sp_receive_data(peer, packet->id, (sp_part_t){packet->offset, size}, data);
    case SP_PACKET_KEY:
        return sp_remote_learn(peer->remote, data);
    case SP_PACKET_WITHDRAW:
        return sp_receive_withdrawal(peer, packet);
    case SP_PACKET_GO:
    case SP_PACKET_REFUSE:
        return sp_send_answer(peer, packet);
    case SP_PACKET_CREDIT:
        return sp_send_credit(peer, packet);
    default:
        return sp_channel_malformed(peer, "a packet of an unknown kind");
    }
}

static streampool_status_t hear_frame(streampool_peer_t *peer)
{
    sp_frame_t frame;
    sp_packet_t packet;
    const unsigned char *body = NULL;
    streampool_status_t status =
        sp_frame_next(peer->socket, sizeof packet + SP_DATA_LIMIT, &frame, &body);
    if (status)
        return status;
    if (frame.kind != SP_FRAME_PACKET || frame.length < sizeof packet)
        return sp_frame_unexpected(peer->socket, &frame);
    memcpy(&packet, body, sizeof packet);
    size_t size = frame.length - sizeof packet;
    if (packet.kind != SP_PACKET_DATA && size != (packet.kind == SP_PACKET_KEY) * sizeof(sp_key_t))
        return sp_channel_malformed(peer, "a packet of the wrong size");
    return dispatch(peer, &packet, body + sizeof packet, size);
}

/* The handshake may have taken in the first packets, even of a socket that has ended since. */
static void hear(sp_task_t *task)
{
    streampool_peer_t *peer = SP_LIST_ITEM(task, streampool_peer_t, hear);
    sp_fault_t ending = {0};
    sp_fault_keep(&ending, sp_frame_receive(peer->socket));
    streampool_status_t status = STREAMPOOL_SUCCESS;
    while (!status && !peer->broken.status)
        status = hear_frame(peer);
    sp_channel_break(peer, status == STREAMPOOL_ERROR_NOT_READY ? sp_fault_raise(&ending) : status);
    work(&peer->work);
}

/* ---- The peer ---- */

static void begin_closing(streampool_peer_t *peer, int64_t deadline)
{
    if (!peer->deadline || deadline < peer->deadline)
        peer->deadline = deadline;
    sp_receive_refuse_all(peer);
    sp_task_soon(&peer->work);
}

static void start_closing(streampool_request_t *request)
{
    streampool_peer_t *peer = (streampool_peer_t *)request;
    peer->released = true;
    begin_closing(peer, peer->close_by);
}

streampool_status_t sp_traffic_open(sp_socket_t *socket, sp_identity_t other,
                                    sp_distance_t distance, streampool_peer_t **out)
{
    static const sp_request_kind_t kind = {.start = start_closing};
    streampool_request_t *closing = NULL;
    sp_request_create(&kind, sizeof(streampool_peer_t), &closing);
    streampool_peer_t *peer = (streampool_peer_t *)closing;
    if (!peer || !(peer->remote = sp_remote_acquire(other))) {
        free(peer);
        return SP_FAIL_HOST_MEMORY();
    }
    peer->address = socket->name;
    peer->own_address = socket->own_name;
    peer->distance = distance;
    peer->near = socket->near;
    peer->socket = socket;
    sp_list_t *lists[] = {&peer->out.queued,  &peer->out.offered,  &peer->out.to_write,
                          &peer->out.to_lend, &peer->out.filling,  &peer->out.lent,
                          &peer->in.messages, &peer->in.unmatched, &peer->in.receives,
                          &peer->in.pieces};
    for (size_t i = 0; i < SP_COUNT(lists); i++)
        sp_list_init(lists[i]);
    sp_list_append(&peers, &peer->in_process);
    sp_task_init(&peer->hear, hear);
    sp_task_init(&peer->work, work);
    sp_task_soon(&peer->hear);
    sp_channel_break(peer, sp_task_watch(&peer->hear, socket->file, EPOLLIN));
    *out = peer;
    return STREAMPOOL_SUCCESS;
}

streampool_status_t streampool_peer_close(streampool_peer_t *peer, int timeout)
{
    streampool_status_t status = peer ? sp_engine_check() : SP_FAIL_NULL("peer");
    if (status)
        return status;
    peer->close_by = timeout < 0 ? SP_NEVER : sp_now() + timeout * SP_MILLISECOND;
    if (timeout)
        return sp_request_perform(&peer->closing, timeout);
    sp_request_post(&peer->closing, NULL);
    return STREAMPOOL_SUCCESS;
}

void sp_traffic_discard(streampool_result_t *result)
{
    if (result->peer)
        streampool_peer_close(result->peer, 0);
}

const char *streampool_peer_address(const streampool_peer_t *peer)
{
    return peer ? peer->address.text : "";
}

const char *streampool_peer_local_address(const streampool_peer_t *peer)
{
    return peer ? peer->own_address.text : "";
}

bool sp_traffic_wind_up(int64_t deadline, int64_t give_up_at)
{
    SP_LIST_EACH (link, &peers) {
        streampool_peer_t *peer = SP_LIST_ITEM(link, streampool_peer_t, in_process);
        begin_closing(peer, deadline);
        if (sp_now() > give_up_at)
            sp_channel_break(peer, SP_FAIL(STREAMPOOL_ERROR_CANCELLED, "the process is exiting"));
    }
    return sp_list_is_empty(&peers);
}
