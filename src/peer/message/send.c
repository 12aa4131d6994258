#include "peer/message/send.h"

#include "peer/memory/copy.h"
#include "peer/memory/region.h"
#include "peer/message/count.h"
#include "peer/message/route.h"
#include "peer/message/threshold.h"
#include "trace/trace.h"

#include <stdlib.h>

/* No DATA is queued while this much waits for the socket. */
#define BACKLOG_LIMIT (64 * SP_KIB)

/* While stopped peers hold the whole window, the bytes go as DATA after this long. */
#define PATIENCE_FOR_SLOTS SP_SECOND

typedef struct send {
    sp_transfer_t transfer;
    sp_numbered_t in_peer; /* queued or offered; the id is 0 before the offer */
    sp_list_t in_line;     /* to write or to lend */
    bool wanted;           /* the receiver has asked for the bytes, or must take them unasked */
    bool started;          /* and the stream's prior work is done */
    bool declined;         /* the receiver could not fetch a piece */
    uint64_t offset;       /* of the first byte that has not left */
} send_t;

/*
 * A part of a message that lies in a region until the receiver has fetched it. A piece is made only
 * once its receive is ready, and the receiver needs no slot of its own to fetch it. So nothing that
 * holds a slot waits for one, and slots cannot deadlock.
 */
typedef struct piece {
    sp_list_t link; /* among the peer's `filling` or `lent` */
    send_t *send;
    sp_part_t part;
    sp_region_t *region;
    sp_slots_t slots; /* none in a slab */
} piece_t;

static piece_t *piece_at(sp_list_t *link)
{
    return SP_LIST_ITEM(link, piece_t, link);
}

static send_t *send_at(sp_list_t *link)
{
    return SP_LIST_ITEM(link, send_t, in_peer.link);
}

static bool has_failed(const send_t *send)
{
    return send->transfer.request.fault.status != STREAMPOOL_SUCCESS;
}

/* ---- Ending ---- */

/* Ends a send that has nothing more to move, unless pieces of it are still out. */
static void settle(send_t *send)
{
    sp_transfer_t *transfer = &send->transfer;
    sp_outgoing_t *out = &transfer->peer->out;
    if (transfer->pieces || !sp_list_is_empty(&send->in_line))
        return;
    if (!has_failed(send))
        sp_count_send(transfer);
    else if (transfer->request.freed && !transfer->request.cancelled)
        sp_fault_keep(&out->unheard, sp_fault_raise(&transfer->request.fault));
    sp_list_remove(&send->in_peer.link);
    out->count--;
    sp_transfer_end(transfer);
}

static void fail(send_t *send, streampool_status_t status)
{
    sp_fault_keep(&send->transfer.request.fault, status);
    sp_list_remove(&send->in_peer.link);
    sp_list_remove(&send->in_line);
    settle(send);
}

static void withdraw(send_t *send, streampool_status_t status)
{
    streampool_peer_t *peer = send->transfer.peer;
    uint64_t id = has_failed(send) ? 0 : send->in_peer.id;
    fail(send, status);
    if (id)
        sp_channel_tell(peer, (sp_packet_t){.kind = SP_PACKET_WITHDRAW, .id = id});
}

void sp_send_cancel_waiting(streampool_peer_t *peer)
{
    sp_list_splice(&peer->out.offered, &peer->out.queued);
    SP_LIST_EACH (link, &peer->out.offered) {
        if (send_at(link)->started)
            continue;
        streampool_status_t status = SP_FAIL(STREAMPOOL_ERROR_CANCELLED,
                                             "the close cancelled sends to %s", peer->address.text);
        sp_fault_keep(&peer->out.unheard, status);
        fail(send_at(link), status);
    }
}

void sp_send_abandon_all(streampool_peer_t *peer)
{
    sp_list_splice(&peer->out.offered, &peer->out.queued);
    SP_LIST_EACH (link, &peer->out.offered)
        fail(send_at(link), sp_fault_raise(&peer->fault));
}

/* ---- The bytes ---- */

static streampool_status_t write_data(send_t *send)
{
    static char staging[SP_DATA_LIMIT];
    sp_transfer_t *transfer = &send->transfer;
    sp_buffer_t *buffer = &transfer->buffer;
    if (transfer->peer->socket->backlog >= BACKLOG_LIMIT)
        return STREAMPOOL_ERROR_NOT_READY;
    sp_part_t part = {send->offset, sp_min(SP_DATA_LIMIT, buffer->size - send->offset)};
    sp_packet_t packet = {SP_PACKET_DATA, .id = send->in_peer.id, .offset = part.offset};
    void *data = buffer->on_device ? staging : sp_buffer_at(buffer, part.offset);
    streampool_status_t status =
        buffer->on_device ? sp_buffer_read(buffer, part, data, NULL) : STREAMPOOL_SUCCESS;
    if (status || (status = sp_channel_send(transfer->peer, packet, data, part.size)))
        return status;
    sp_route_note_detour(transfer);
    send->offset += part.size;
    return STREAMPOOL_SUCCESS;
}

/* Gives STREAMPOOL_ERROR_NOT_READY if the window has no slot for this connection. */
static streampool_status_t make_piece(send_t *send, sp_region_t *region)
{
    sp_transfer_t *transfer = &send->transfer;
    sp_outgoing_t *out = &transfer->peer->out;
    sp_part_t part = {send->offset, transfer->buffer.size - send->offset};
    sp_slots_t slots = {0};
    if (region->slot_size) {
        slots = sp_window_take(region, part.size, out->slots);
        if (!(part.size = sp_min(part.size, slots.count * region->slot_size)))
            return STREAMPOOL_ERROR_NOT_READY;
    }
    piece_t *piece = malloc(sizeof *piece);
    streampool_status_t status = piece ? STREAMPOOL_SUCCESS : SP_FAIL_HOST_MEMORY();
    if (!piece ||
        (slots.count && (status = sp_window_fill(region, slots, &transfer->buffer, part)))) {
        sp_window_give_back(region, slots);
        free(piece);
        return status;
    }
    *piece = (piece_t){.send = send, part, region, slots};
    sp_list_append(&out->filling, &piece->link);
    out->slots += slots.count;
    transfer->pieces++;
    send->offset += part.size;
    return STREAMPOOL_SUCCESS;
}

/* Falls back on DATA only while the send has no piece, which DATA could overtake. */
static streampool_status_t piece_or_data(send_t *send)
{
    sp_transfer_t *transfer = &send->transfer;
    sp_outgoing_t *out = &transfer->peer->out;
    sp_medium_t medium = sp_route_medium(transfer);
    sp_region_t *region = sp_region_for(&transfer->buffer, medium);
    if (!region)
        return write_data(send);
    streampool_status_t status = make_piece(send, region);
    if (medium != SP_MEDIUM_IPC)
        sp_route_note_detour(transfer);
    if (status != STREAMPOOL_ERROR_NOT_READY || out->slots || transfer->pieces) {
        out->starved = 0;
        return status;
    }
    if (!out->starved)
        out->starved = sp_now();
    return sp_now() - out->starved < PATIENCE_FOR_SLOTS ? status : write_data(send);
}

static bool push_line(sp_list_t *line, streampool_status_t (*step)(send_t *))
{
    bool moved = false;
    for (; !sp_list_is_empty(line); moved = true) {
        send_t *send = SP_LIST_ITEM(line->next, send_t, in_line);
        streampool_status_t status = step(send);
        if (status == STREAMPOOL_ERROR_NOT_READY)
            break;
        if (status) {
            withdraw(send, status);
        } else if (send->offset == send->transfer.buffer.size) {
            sp_list_remove(&send->in_line);
            settle(send);
        }
    }
    return moved;
}

/* Once no copy reads or writes the piece's slots. */
static void take_back(piece_t *piece)
{
    send_t *send = piece->send;
    sp_window_give_back(piece->region, piece->slots);
    send->transfer.peer->out.slots -= piece->slots.count;
    send->transfer.pieces--;
    sp_list_remove(&piece->link);
    free(piece);
    settle(send);
}

static void send_key(streampool_peer_t *peer, const sp_key_t *key)
{
    uint32_t *sent = &peer->out.keys_sent[key->region % SP_COUNT(peer->out.keys_sent)];
    if (*sent != key->region)
        sp_channel_break(
            peer, sp_channel_send(peer, (sp_packet_t){.kind = SP_PACKET_KEY}, key, sizeof *key));
    *sent = key->region;
}

static void lend(streampool_peer_t *peer, piece_t *piece)
{
    const sp_region_t *region = piece->region;
    uint64_t address = piece->slots.count
                           ? region->key.start + piece->slots.first * region->slot_size
                           : (uintptr_t)piece->send->transfer.buffer.address + piece->part.offset;
    send_key(peer, &region->key);
    sp_channel_tell(peer, (sp_packet_t){.kind = SP_PACKET_PIECE,
                                        .flags = piece->slots.count ? 0 : SP_FLAG_DIRECT,
                                        .region = region->key.region,
                                        .id = piece->send->in_peer.id,
                                        .offset = piece->part.offset,
                                        .size = piece->part.size,
                                        .address = address});
    sp_list_remove(&piece->link);
    sp_list_append(&peer->out.lent, &piece->link);
}

static bool lend_filled(streampool_peer_t *peer)
{
    bool moved = false;
    SP_LIST_EACH (link, &peer->out.filling) {
        piece_t *piece = piece_at(link);
        send_t *send = piece->send;
        streampool_status_t status = sp_window_poll(piece->region, piece->slots);
        if (status == STREAMPOOL_ERROR_NOT_READY)
            break;
        if (status)
            withdraw(send, status);
        if (has_failed(send) || send->declined)
            take_back(piece);
        else
            lend(peer, piece);
        moved = true;
    }
    return moved;
}

bool sp_send_push(streampool_peer_t *peer)
{
    sp_outgoing_t *out = &peer->out;
    bool moved = push_line(&out->to_lend, piece_or_data);
    moved |= lend_filled(peer);
    moved |= push_line(&out->to_write, write_data);
    if (!peer->socket && sp_now() >= peer->abandon_at)
        SP_LIST_EACH (link, &out->lent)
            take_back(piece_at(link));
    return moved;
}

streampool_status_t sp_send_taken(streampool_peer_t *peer, const sp_packet_t *packet)
{
    if (sp_list_is_empty(&peer->out.lent))
        return sp_channel_malformed(peer, "an answer to no piece");
    piece_t *piece = piece_at(peer->out.lent.next);
    send_t *send = piece->send;
    if (packet->flags & SP_FLAG_DECLINED && !send->declined && !has_failed(send)) {
        send->declined = true;
        send->offset = piece->part.offset;
        send->transfer.other_flags &= (uint16_t)~SP_FLAG_IPC;
        sp_list_remove(&send->in_line);
        sp_list_append(&peer->out.to_write, &send->in_line);
    }
    take_back(piece);
    return STREAMPOOL_SUCCESS;
}

static void advance(send_t *send)
{
    sp_transfer_t *transfer = &send->transfer;
    sp_outgoing_t *out = &transfer->peer->out;
    if (!send->wanted || transfer->buffer.waits)
        return;
    send->started = true;
    transfer->began = sp_trace_clock();
    sp_list_append(sp_route_medium(transfer) == SP_MEDIA ? &out->to_write : &out->to_lend,
                   &send->in_line);
    sp_task_soon(&transfer->peer->work);
}

static void after_wait(sp_transfer_t *transfer, streampool_status_t status)
{
    if (status)
        withdraw((send_t *)transfer, status);
    else
        advance((send_t *)transfer);
}

/* ---- Offers. They do not wait for the stream, so a slow one holds up no other send. ---- */

static void offer(send_t *send)
{
    sp_transfer_t *transfer = &send->transfer;
    streampool_peer_t *peer = transfer->peer;
    sp_outgoing_t *out = &peer->out;
    uint64_t size = transfer->buffer.size;
    transfer->flags |= sp_route_flags(transfer, false);
    if (!(transfer->flags & SP_FLAG_RENDEZVOUS) && out->spent.bytes + size <= SP_CREDIT_BYTES) {
        transfer->flags |= SP_FLAG_UNASKED;
        out->spent.bytes += size;
        send->wanted = true;
    }
    out->spent.messages++;
    send->in_peer.id = ++out->last_id;
    sp_list_remove(&send->in_peer.link);
    sp_list_append(&out->offered, &send->in_peer.link);
    sp_channel_tell(peer, (sp_packet_t){.kind = SP_PACKET_OFFER,
                                        .id = send->in_peer.id,
                                        .tag = transfer->tag,
                                        .size = size,
                                        .flags = transfer->flags});
    sp_transfer_await(transfer, after_wait);
}

static void offer_queued(streampool_peer_t *peer)
{
    while (!sp_list_is_empty(&peer->out.queued) && peer->out.spent.messages < SP_CREDIT_MESSAGES)
        offer(send_at(peer->out.queued.next));
}

static streampool_status_t explain_refusal(const send_t *send, uint64_t status)
{
    const char *name = send->transfer.peer->address.text;
    size_t size = send->transfer.buffer.size;
    switch (status) {
    case STREAMPOOL_ERROR_TOO_LARGE:
        return SP_FAIL(status, "%zu bytes are more than the receive at %s allows", size, name);
    case STREAMPOOL_ERROR_OUT_OF_MEMORY:
        return SP_FAIL(status, "%s has no room for %zu bytes", name, size);
    case STREAMPOOL_ERROR_PEER_CLOSED:
        return SP_FAIL(status, "%s closed the connection", name);
    default:
        return SP_FAIL(STREAMPOOL_ERROR_CANCELLED, "the receive at %s failed", name);
    }
}

streampool_status_t sp_send_answer(streampool_peer_t *peer, const sp_packet_t *packet)
{
    if (packet->id - 1 >= peer->out.last_id)
        return sp_channel_malformed(peer, "an answer to no offer");
    sp_list_t *link = sp_numbered_find(&peer->out.offered, packet->id);
    send_t *send = link ? send_at(link) : NULL; /* else the send has ended or failed */
    if (send && packet->kind == SP_PACKET_REFUSE) {
        fail(send, explain_refusal(send, packet->status));
    } else if (send) {
        if (send->wanted)
            return sp_channel_malformed(peer, "a second answer to an offer");
        send->wanted = true;
        send->transfer.other_flags = packet->flags;
        advance(send);
    }
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_send_credit(streampool_peer_t *peer, const sp_packet_t *packet)
{
    sp_credit_t *spent = &peer->out.spent;
    if (packet->messages > spent->messages || packet->size > spent->bytes)
        return sp_channel_malformed(peer, "more credit than it owed");
    spent->messages -= packet->messages;
    spent->bytes -= packet->size;
    offer_queued(peer);
    return STREAMPOOL_SUCCESS;
}

/* ---- Requests ---- */

static void start(streampool_request_t *request)
{
    send_t *send = (send_t *)request;
    streampool_peer_t *peer = send->transfer.peer;
    peer->transfers++;
    peer->out.count++;
    sp_list_init(&send->in_line);
    sp_list_append(&peer->out.queued, &send->in_peer.link);
    if (peer->fault.status)
        sp_send_abandon_all(peer);
    else
        offer_queued(peer);
}

static void cancel(streampool_request_t *request)
{
    send_t *send = (send_t *)request;
    if (!send->offset && !send->declined)
        withdraw(send, SP_FAIL(STREAMPOOL_ERROR_CANCELLED, "the send was cancelled"));
}

static streampool_status_t post(streampool_peer_t *peer, uint64_t tag, const void *address,
                                size_t size, CUstream stream, streampool_request_t **handle)
{
    static const sp_request_kind_t kind = {start, cancel, .outlives_handle = true};
    if (tag == STREAMPOOL_ANY_TAG)
        return SP_FAIL(STREAMPOOL_ERROR_INVALID_ARGUMENT, "STREAMPOOL_ANY_TAG cannot be sent");
    sp_transfer_t *transfer = NULL;
    sp_buffer_t buffer = {(void *)address, .size = size};
    streampool_status_t status =
        sp_transfer_create(&kind, sizeof(send_t), peer, buffer, stream, &transfer);
    if (status)
        return status;
    transfer->tag = tag;
    transfer->flags = size >= sp_threshold_for(transfer) ? SP_FLAG_RENDEZVOUS : 0;
    sp_request_post(&transfer->request, handle);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t streampool_peer_send(streampool_peer_t *peer, uint64_t tag, const void *buffer,
                                         size_t size, CUstream stream,
                                         streampool_request_t **request)
{
    return post(peer, tag, buffer, size, sp_or_legacy(stream), request);
}

streampool_status_t streampool_peer_send_ptsz(streampool_peer_t *peer, uint64_t tag,
                                              const void *buffer, size_t size, CUstream stream,
                                              streampool_request_t **request)
{
    return post(peer, tag, buffer, size, sp_or_per_thread(stream), request);
}

streampool_status_t streampool_peer_send_host(streampool_peer_t *peer, uint64_t tag,
                                              const void *buffer, size_t size,
                                              streampool_request_t **request)
{
    return post(peer, tag, buffer, size, NULL, request);
}
