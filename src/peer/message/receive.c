#include "peer/message/receive.h"

#include "peer/memory/copy.h"
#include "peer/message/count.h"
#include "peer/message/route.h"
#include "trace/trace.h"

#include <stdlib.h>
#include <string.h>

typedef struct message {
    sp_numbered_t in_peer;
    sp_list_t in_unmatched;
    sp_packet_t offer;
    struct receive *receive;
    bool asked;       /* so the bytes go straight into the receive's buffer */
    bool declined;    /* one piece could not be fetched, so no later one is */
    bool whole;       /* every byte has arrived, or is being fetched */
    uint64_t arrived; /* that many of them have */
    char *data;       /* the bytes that came unasked */
} message_t;

typedef struct receive {
    sp_transfer_t transfer; /* until it matches, its request is among the peer's receives */
    message_t *message;     /* NULL before the match, and after a failure */
} receive_t;

typedef struct piece {
    sp_list_t link;
    receive_t *receive; /* NULL if the piece is declined */
    sp_fetch_t fetch;
} piece_t;

static message_t *message_at(sp_list_t *link)
{
    return SP_LIST_ITEM(link, message_t, in_peer.link);
}

static receive_t *receive_at(sp_list_t *link)
{
    return (receive_t *)sp_request_at(link);
}

/* ---- Ending ---- */

/* The request ends only with the last fetch into its buffer, which calls this again. */
static void end(receive_t *receive, streampool_status_t status)
{
    sp_transfer_t *transfer = &receive->transfer;
    sp_fault_keep(&transfer->request.fault, status);
    receive->message = NULL;
    if (transfer->pieces)
        return;
    if (!transfer->request.fault.status) {
        sp_count_receive(transfer);
        if (transfer->buffer.is_new)
            transfer->request.result.block = sp_buffer_take_block(&transfer->buffer);
    }
    sp_transfer_end(transfer);
}

/* Credit goes back in lots, or at once if the sender has none left. */
static void return_credit(streampool_peer_t *peer)
{
    sp_incoming_t *in = &peer->in;
    bool starved = in->owed.messages && in->spent.messages == SP_CREDIT_MESSAGES;
    if (!starved && in->owed.messages < SP_CREDIT_MESSAGES / 8 &&
        in->owed.bytes < SP_CREDIT_BYTES / 8)
        return;
    sp_channel_tell(peer, (sp_packet_t){.kind = SP_PACKET_CREDIT,
                                        .messages = in->owed.messages,
                                        .size = in->owed.bytes});
    in->spent.messages -= in->owed.messages;
    in->spent.bytes -= in->owed.bytes;
    in->owed = (sp_credit_t){0};
}

static void drop(streampool_peer_t *peer, message_t *message)
{
    peer->in.owed.messages++;
    peer->in.owed.bytes += message->offer.flags & SP_FLAG_UNASKED ? message->offer.size : 0;
    return_credit(peer);
    sp_list_remove(&message->in_peer.link);
    sp_list_remove(&message->in_unmatched);
    free(message->data);
    free(message);
}

/* Ends the message, and its receive if it has one. */
static void conclude(streampool_peer_t *peer, message_t *message, streampool_status_t status)
{
    if (message->receive)
        end(message->receive, status);
    drop(peer, message);
}

static void refuse(streampool_peer_t *peer, message_t *message, streampool_status_t status)
{
    sp_packet_t refusal = {.kind = SP_PACKET_REFUSE,
                           .id = message->in_peer.id,
                           .status = peer->deadline ? STREAMPOOL_ERROR_PEER_CLOSED : status};
    conclude(peer, message, status);
    sp_channel_tell(peer, refusal);
}

void sp_receive_abandon_all(streampool_peer_t *peer)
{
    SP_LIST_EACH (link, &peer->in.messages)
        if (!message_at(link)->whole)
            conclude(peer, message_at(link), sp_fault_raise(&peer->fault));
    SP_LIST_EACH (link, &peer->in.receives)
        end(receive_at(link), sp_fault_raise(&peer->fault));
}

static streampool_status_t cancelled(void)
{
    return SP_FAIL(STREAMPOOL_ERROR_CANCELLED, "the receive was cancelled");
}

void sp_receive_refuse_all(streampool_peer_t *peer)
{
    SP_LIST_EACH (link, &peer->in.messages)
        refuse(peer, message_at(link), cancelled());
    SP_LIST_EACH (link, &peer->in.receives)
        end(receive_at(link), cancelled());
}

/* ---- A receive that has a message ---- */

static void advance(receive_t *receive)
{
    sp_transfer_t *transfer = &receive->transfer;
    streampool_peer_t *peer = transfer->peer;
    message_t *message = receive->message;
    if (transfer->buffer.waits)
        return;
    if (message->whole) {
        sp_part_t all = {0, message->offer.size};
        conclude(peer, message, sp_buffer_write(&transfer->buffer, all, message->data));
    } else if (!(message->offer.flags & SP_FLAG_UNASKED)) {
        message->asked = true;
        transfer->flags = sp_route_flags(transfer, true);
        sp_channel_tell(peer, (sp_packet_t){.kind = SP_PACKET_GO,
                                            .id = message->in_peer.id,
                                            .flags = transfer->flags});
    }
}

static void after_wait(sp_transfer_t *transfer, streampool_status_t status)
{
    receive_t *receive = (receive_t *)transfer;
    if (status && receive->message)
        refuse(transfer->peer, receive->message, status);
    else if (status)
        end(receive, status);
    else if (receive->message)
        advance(receive);
}

static void match(receive_t *receive, message_t *message)
{
    sp_transfer_t *transfer = &receive->transfer;
    const sp_packet_t *offer = &message->offer;
    size_t capacity = transfer->buffer.size;
    sp_list_remove(&transfer->request.link);
    sp_list_remove(&message->in_unmatched);
    message->receive = receive;
    receive->message = message;
    transfer->request.result = (streampool_result_t){.tag = offer->tag, .size = offer->size};
    transfer->other_flags = offer->flags;
    transfer->buffer.size = offer->size;
    if (offer->size > capacity) {
        refuse(transfer->peer, message,
               SP_FAIL(STREAMPOOL_ERROR_TOO_LARGE, "%s sent %zu bytes to a receive of at most %zu",
                       transfer->peer->address.text, (size_t)offer->size, capacity));
        return;
    }
    if (transfer->buffer.is_new)
        sp_buffer_allocate(&transfer->buffer);
    sp_transfer_await(transfer, after_wait);
}

static bool takes(const receive_t *receive, const message_t *message)
{
    return receive->transfer.tag == message->offer.tag ||
           receive->transfer.tag == STREAMPOOL_ANY_TAG;
}

static receive_t *oldest_taker(sp_incoming_t *in, const message_t *message)
{
    SP_LIST_EACH (link, &in->receives)
        if (takes(receive_at(link), message))
            return receive_at(link);
    return NULL;
}

/* ---- Packets ---- */

streampool_status_t sp_receive_offer(streampool_peer_t *peer, const sp_packet_t *packet)
{
    sp_incoming_t *in = &peer->in;
    if (packet->id != ++in->last_id || packet->size >= SP_RANGE_LIMIT ||
        packet->tag == STREAMPOOL_ANY_TAG)
        return sp_channel_malformed(peer, "a malformed offer");
    in->spent.bytes += packet->flags & SP_FLAG_UNASKED ? packet->size : 0;
    if (++in->spent.messages > SP_CREDIT_MESSAGES || in->spent.bytes > SP_CREDIT_BYTES)
        return sp_channel_malformed(peer, "more than it had credit for");
    return_credit(peer);
    message_t *message = malloc(sizeof *message);
    if (!message)
        return SP_FAIL_HOST_MEMORY();
    *message = (message_t){.in_peer.id = packet->id, .offer = *packet};
    sp_list_append(&in->messages, &message->in_peer.link);
    sp_list_append(&in->unmatched, &message->in_unmatched);
    receive_t *receive = oldest_taker(in, message);
    if (receive)
        match(receive, message);
    else if (peer->deadline)
        refuse(peer, message, STREAMPOOL_ERROR_PEER_CLOSED);
    return STREAMPOOL_SUCCESS;
}

/* Gives NULL for a message that we have refused meanwhile. */
static streampool_status_t find(streampool_peer_t *peer, uint64_t id, message_t **message)
{
    sp_list_t *link = sp_numbered_find(&peer->in.messages, id);
    *message = link ? message_at(link) : NULL;
    if (id - 1 >= peer->in.last_id || (*message && (*message)->whole))
        return sp_channel_malformed(peer, "a packet for no message");
    return STREAMPOOL_SUCCESS;
}

/* Counts a part of the message, which must be the next. */
static streampool_status_t admit(streampool_peer_t *peer, message_t *message, sp_part_t part)
{
    uint64_t left = message->offer.size - message->arrived;
    if (part.offset != message->arrived || (left && !part.size))
        return sp_channel_malformed(peer, "a message with a gap in it");
    if (part.size > left)
        return sp_channel_malformed(peer, "a message that was longer than it had said");
    if (message->asked && !message->arrived)
        message->receive->transfer.began = sp_trace_clock();
    return STREAMPOOL_SUCCESS;
}

static void count(message_t *message, sp_part_t part)
{
    message->arrived += part.size;
    message->whole = message->arrived == message->offer.size;
}

/* After some bytes of a message that was asked for have reached its buffer, or have failed to. */
static void settle(streampool_peer_t *peer, message_t *message, streampool_status_t status)
{
    if (status)
        refuse(peer, message, status);
    else if (message->whole && !message->receive->transfer.pieces)
        conclude(peer, message, STREAMPOOL_SUCCESS);
}

static streampool_status_t keep_unasked(streampool_peer_t *peer, message_t *message, sp_part_t part,
                                        const void *data)
{
    if (!(message->offer.flags & SP_FLAG_UNASKED))
        return sp_channel_malformed(peer, "data that was not asked for");
    if (part.size) {
        if (!message->data && !(message->data = malloc(message->offer.size)))
            return SP_FAIL_HOST_MEMORY();
        memcpy(message->data + part.offset, data, part.size);
    }
    count(message, part);
    if (message->whole && message->receive)
        advance(message->receive);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_receive_data(streampool_peer_t *peer, uint64_t id, sp_part_t part,
                                    const void *data)
{
    message_t *message = NULL;
    streampool_status_t status = find(peer, id, &message);
    if (status || !message || (status = admit(peer, message, part)))
        return status;
    if (!message->asked)
        return keep_unasked(peer, message, part, data);
    sp_transfer_t *transfer = &message->receive->transfer;
    sp_route_note_detour(transfer);
    count(message, part);
    settle(peer, message, sp_buffer_write(&transfer->buffer, part, data));
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_receive_withdrawal(streampool_peer_t *peer, const sp_packet_t *packet)
{
    message_t *message = NULL;
    streampool_status_t status = find(peer, packet->id, &message);
    if (!status && message)
        conclude(peer, message,
                 SP_FAIL(STREAMPOOL_ERROR_CANCELLED, "the send at %s was cancelled, or failed",
                         peer->address.text));
    return status;
}

/* ---- Pieces ---- */

/* The key of a piece that lies within its region, and that uses a medium which the GO allowed. */
static const sp_key_t *key_of(const sp_packet_t *packet, const sp_transfer_t *transfer)
{
    static const uint16_t allowing[] = {
        [SP_MEDIUM_IPC] = SP_FLAG_IPC, [SP_MEDIUM_NETWORK] = SP_FLAG_NETWORK};
    const sp_key_t *key = sp_remote_key(transfer->peer->remote, packet->region);
    bool fits = key && packet->size <= key->size &&
                packet->address - key->start <= key->size - packet->size;
    return fits && key->medium < SP_MEDIA && transfer->flags & allowing[key->medium] ? key : NULL;
}

static streampool_status_t fetch(piece_t *piece, message_t *message, const sp_packet_t *packet,
                                 streampool_peer_t *peer)
{
    sp_part_t part = piece->fetch.part = (sp_part_t){packet->offset, packet->size};
    if (!message->asked || !part.size)
        return sp_channel_malformed(peer, "a piece that was not asked for");
    sp_transfer_t *transfer = &message->receive->transfer;
    const sp_key_t *key = key_of(packet, transfer);
    streampool_status_t status = admit(peer, message, part);
    if (status || !key)
        return status ? status : sp_channel_malformed(peer, "a piece that lies in no region");
    message->declined =
        !sp_fetch_start(&piece->fetch, peer->remote, key, packet->address, &transfer->buffer);
    if (message->declined)
        return STREAMPOOL_SUCCESS;
    piece->receive = message->receive;
    transfer->pieces++;
    transfer->direct = packet->flags & SP_FLAG_DIRECT;
    if (key->medium != SP_MEDIUM_IPC)
        sp_route_note_detour(transfer);
    count(message, part);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_receive_piece(streampool_peer_t *peer, const sp_packet_t *packet)
{
    message_t *message = NULL;
    piece_t *piece = calloc(1, sizeof *piece);
    if (!piece)
        return SP_FAIL_HOST_MEMORY();
    sp_list_append(&peer->in.pieces, &piece->link);
    sp_engine_note_change();
    streampool_status_t status =
        peer->said_close ? STREAMPOOL_SUCCESS : find(peer, packet->id, &message);
    return status || !message || message->declined ? status : fetch(piece, message, packet, peer);
}

/* A sender that has given up closes the socket first, and then reuses what we were reading. */
static streampool_status_t judge(streampool_peer_t *peer, ucs_status_t result)
{
    if (!peer->socket)
        return sp_fault_raise(&peer->fault);
    if (!result && !sp_socket_is_cut(peer->socket))
        return STREAMPOOL_SUCCESS;
    streampool_status_t status =
        SP_FAIL(STREAMPOOL_ERROR_PEER_LOST, "lost %s during a transfer: %s", peer->address.text,
                result ? sp_ucx.ucs_status_string(result) : "it has exited, or has given up on us");
    if (result)
        sp_channel_break(peer, status);
    return status;
}

static void answer(streampool_peer_t *peer, piece_t *piece, ucs_status_t result)
{
    receive_t *receive = piece->receive;
    sp_fetch_t *fetch = &piece->fetch;
    streampool_status_t status = receive ? judge(peer, result) : STREAMPOOL_SUCCESS;
    if (receive && !status && fetch->staging)
        status = sp_buffer_write(&receive->transfer.buffer, fetch->part, fetch->staging);
    sp_channel_tell(peer, (sp_packet_t){SP_PACKET_TAKEN, .flags = receive ? 0 : SP_FLAG_DECLINED});
    sp_fetch_end(fetch);
    sp_list_remove(&piece->link);
    free(piece);
    if (!receive)
        return;
    receive->transfer.pieces--;
    if (receive->message)
        settle(peer, receive->message, status);
    else
        end(receive, status);
}

bool sp_receive_collect(streampool_peer_t *peer)
{
    bool any = false;
    SP_LIST_EACH (link, &peer->in.pieces) {
        piece_t *piece = SP_LIST_ITEM(link, piece_t, link);
        /* With the socket gone, only a copy by CUDA IPC is sure to end by itself. */
        if (!peer->socket && piece->fetch.medium == SP_MEDIUM_NETWORK)
            sp_remote_cut(peer->remote, SP_MEDIUM_NETWORK);
        ucs_status_t result = sp_fetch_poll(&piece->fetch);
        if (result == UCS_INPROGRESS)
            break;
        answer(peer, piece, result);
        any = true;
    }
    return any;
}

/* ---- Requests ---- */

static message_t *oldest_match(const receive_t *receive)
{
    SP_LIST_EACH (link, &receive->transfer.peer->in.unmatched)
        if (takes(receive, SP_LIST_ITEM(link, message_t, in_unmatched)))
            return SP_LIST_ITEM(link, message_t, in_unmatched);
    return NULL;
}

static void start(streampool_request_t *request)
{
    receive_t *receive = (receive_t *)request;
    streampool_peer_t *peer = receive->transfer.peer;
    message_t *message = oldest_match(receive);
    peer->transfers++;
    if (message) {
        match(receive, message);
    } else if (peer->fault.status || peer->deadline) {
        end(receive, peer->fault.status ? sp_fault_raise(&peer->fault) : cancelled());
    } else {
        sp_list_append(&peer->in.receives, &request->link);
        sp_transfer_await(&receive->transfer, after_wait);
    }
}

static void cancel(streampool_request_t *request)
{
    receive_t *receive = (receive_t *)request;
    if (!receive->message && !receive->transfer.pieces)
        end(receive, cancelled());
}

static void discard(streampool_result_t *result)
{
    streampool_free_detached(result->block);
}

static streampool_status_t post(streampool_peer_t *peer, uint64_t tag, sp_buffer_t buffer,
                                CUstream stream, streampool_request_t **handle)
{
    static const sp_request_kind_t kind = {start, cancel, .discard = discard};
    sp_transfer_t *transfer = NULL;
    streampool_status_t status =
        handle ? sp_transfer_create(&kind, sizeof(receive_t), peer, buffer, stream, &transfer)
               : SP_FAIL_NULL("request");
    if (status)
        return status;
    transfer->tag = tag;
    sp_request_post(&transfer->request, handle);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t streampool_peer_recv(streampool_peer_t *peer, uint64_t tag, void *buffer,
                                         size_t capacity, CUstream stream,
                                         streampool_request_t **request)
{
    return post(peer, tag, (sp_buffer_t){buffer, .size = capacity}, sp_or_legacy(stream), request);
}

streampool_status_t streampool_peer_recv_ptsz(streampool_peer_t *peer, uint64_t tag, void *buffer,
                                              size_t capacity, CUstream stream,
                                              streampool_request_t **request)
{
    return post(peer, tag, (sp_buffer_t){buffer, .size = capacity}, sp_or_per_thread(stream),
                request);
}

streampool_status_t streampool_peer_recv_host(streampool_peer_t *peer, uint64_t tag, void *buffer,
                                              size_t capacity, streampool_request_t **request)
{
    return post(peer, tag, (sp_buffer_t){buffer, .size = capacity}, NULL, request);
}

streampool_status_t streampool_peer_recv_new(streampool_peer_t *peer, uint64_t tag, size_t limit,
                                             CUstream stream, streampool_request_t **request)
{
    sp_buffer_t buffer = {.size = limit, .is_new = true};
    return post(peer, tag, buffer, sp_or_legacy(stream), request);
}

streampool_status_t streampool_peer_recv_new_ptsz(streampool_peer_t *peer, uint64_t tag,
                                                  size_t limit, CUstream stream,
                                                  streampool_request_t **request)
{
    return streampool_peer_recv_new(peer, tag, limit, sp_or_per_thread(stream), request);
}
