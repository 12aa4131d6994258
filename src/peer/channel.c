#include "peer/channel.h"

#include "peer/handshake.h"
#include "peer/receive.h"
#include "peer/send.h"

#include <stdlib.h>

static streampool_peer_t *peer_at(sp_list_t *item)
{
    return SP_LIST_ITEM(item, streampool_peer_t, in_link.link);
}

void sp_channel_release(streampool_peer_t *peer)
{
    if (--peer->references)
        return;
    sp_task_cancel(&peer->wind_down);
    free(peer);
}

void sp_channel_tell(streampool_peer_t *peer, sp_packet_t packet)
{
    packet.channel = peer->in_link.id;
    if (peer->link && !peer->said_close)
        sp_carrier_tell(&peer->link->carrier, packet);
}

streampool_status_t sp_channel_malformed(const streampool_peer_t *peer, const char *what)
{
    return SP_FAIL(STREAMPOOL_ERROR_PROTOCOL, "%s sent %s", peer->address.text, what);
}

/* ---- Closing ---- */

/* Ends what has not been given to the carrier. Messages that are whole can still be received. */
static void shut(streampool_peer_t *peer, streampool_status_t status)
{
    sp_fault_keep(&peer->fault, status);
    sp_channel_tell(peer, (sp_packet_t){.kind = SP_PACKET_CLOSE});
    peer->said_close = true;
    sp_send_abandon_all(peer);
    sp_receive_abandon_all(peer);
    sp_task_soon(&peer->wind_down);
}

static void shut_here(streampool_peer_t *peer)
{
    const char *name = peer->address.text;
    if (!sp_list_is_empty(&peer->out.offered) || !sp_list_is_empty(&peer->out.queued))
        sp_fault_keep(&peer->out.unheard,
                      SP_FAIL(STREAMPOOL_ERROR_CANCELLED, "the close cancelled sends to %s", name));
    shut(peer, SP_FAIL(STREAMPOOL_ERROR_CANCELLED, "the connection with %s was closed here", name));
}

/* Runs whenever one of its conditions may have changed. */
static void wind_down(sp_task_t *task)
{
    streampool_peer_t *peer = SP_LIST_ITEM(task, streampool_peer_t, wind_down);
    if (peer->deadline && !peer->said_close) {
        if (peer->out.count && sp_now() < peer->deadline)
            sp_task_at(task, peer->deadline);
        else
            shut_here(peer);
    }
    if (peer->link && peer->heard_close) {
        sp_task_soon(&peer->link->work); /* it may be the last */
        sp_list_remove(&peer->in_link.link);
        peer->link = NULL;
        peer->references--;
    }
    if (peer->released && !peer->link && !peer->out.count) {
        peer->released = false; /* so that this happens once */
        sp_request_end(peer->closing, sp_fault_raise(&peer->out.unheard));
        sp_channel_release(peer);
    }
}

static void begin_closing(streampool_peer_t *peer, int64_t deadline)
{
    if (!peer->deadline || deadline < peer->deadline)
        peer->deadline = deadline;
    sp_receive_refuse_all(peer);
    sp_task_soon(&peer->wind_down);
}

typedef struct closing {
    streampool_request_t request;
    int64_t deadline;
} closing_t;

static void start_closing(streampool_request_t *request)
{
    streampool_peer_t *peer = request->subject;
    peer->released = true;
    begin_closing(peer, ((closing_t *)request)->deadline);
}

streampool_status_t streampool_peer_close(streampool_peer_t *peer, int timeout)
{
    streampool_status_t status = peer ? sp_engine_check() : SP_FAIL_NULL("peer");
    if (status)
        return status;
    ((closing_t *)peer->closing)->deadline =
        timeout < 0 ? SP_NEVER : sp_now() + timeout * SP_MILLISECOND;
    if (timeout)
        return sp_request_perform(peer->closing, timeout);
    sp_request_post(peer->closing, NULL);
    return STREAMPOOL_SUCCESS;
}

void sp_channel_close_all(sp_link_t *link, int64_t deadline)
{
    SP_LIST_EACH (item, &link->peers)
        begin_closing(peer_at(item), deadline);
}

void sp_channel_sever_all(sp_link_t *link)
{
    SP_LIST_EACH (item, &link->peers) {
        streampool_peer_t *peer = peer_at(item);
        sp_list_remove(item);
        peer->link = NULL;
        peer->references--;
        shut(peer, sp_fault_raise(&link->carrier.fault));
        if (!peer->opened)
            streampool_peer_close(peer, 0);
    }
}

/* ---- Opening ---- */

static streampool_status_t create(sp_link_t *link, uint64_t id, streampool_peer_t **out)
{
    static const sp_request_kind_t kind = {.start = start_closing};
    streampool_peer_t *peer = calloc(1, sizeof *peer);
    if (!peer || sp_request_create(&kind, sizeof(closing_t), &peer->closing)) {
        free(peer);
        return SP_FAIL_HOST_MEMORY();
    }
    peer->closing->subject = peer;
    peer->address = link->socket->name;
    peer->same_host = link->same_host;
    peer->link = link;
    peer->references = 2;
    sp_task_init(&peer->wind_down, wind_down);
    sp_list_t *lists[] = {&peer->out.queued,  &peer->out.offered,  &peer->out.ready,
                          &peer->in.messages, &peer->in.unmatched, &peer->in.receives};
    for (size_t i = 0; i < SP_COUNT(lists); i++)
        sp_list_init(lists[i]);
    peer->in_link.id = ++link->last_channel;
    sp_list_append(&link->peers, &peer->in_link.link);
    sp_channel_tell(peer, (sp_packet_t){.kind = SP_PACKET_OPEN, .id = id});
    *out = peer;
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_channel_open(sp_link_t *link, uint64_t id)
{
    streampool_peer_t *peer = NULL;
    return create(link, id, &peer);
}

static streampool_status_t hear_open(streampool_peer_t *peer, const sp_packet_t *packet)
{
    if (packet->kind != SP_PACKET_OPEN)
        return sp_channel_malformed(peer, "a packet on a channel that it had not opened");
    peer->opened = true;
    if (!sp_handshake_finish(peer->link, packet->id, peer))
        streampool_peer_close(peer, 0);
    return STREAMPOOL_SUCCESS;
}

const char *streampool_peer_address(const streampool_peer_t *peer)
{
    return peer ? peer->address.text : "";
}

/* ---- Packets ---- */

static streampool_status_t dispatch(streampool_peer_t *peer, sp_arrival_t *arrival)
{
    const sp_packet_t *packet = &arrival->header.packet;
    if (packet->kind == SP_PACKET_CLOSE) {
        peer->heard_close = true;
        shut(peer,
             SP_FAIL(STREAMPOOL_ERROR_PEER_CLOSED, "%s closed the connection", peer->address.text));
    }
    if (peer->said_close)
        return STREAMPOOL_SUCCESS;
    switch (packet->kind) {
    case SP_PACKET_OFFER:
        return sp_receive_offer(peer, packet);
    case SP_PACKET_DATA:
        return sp_receive_data(peer, arrival);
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

streampool_status_t sp_channel_deliver(sp_link_t *link, sp_arrival_t *arrival)
{
    const sp_packet_t *packet = &arrival->header.packet;
    sp_list_t *item = sp_numbered_find(&link->peers, packet->channel);
    streampool_peer_t *peer = item ? peer_at(item) : NULL;
    streampool_status_t status = STREAMPOOL_SUCCESS;
    if (!link->leads && packet->channel == link->last_channel + 1)
        status = create(link, packet->id, &peer);
    else if (!peer || peer->heard_close)
        status = SP_FAIL(STREAMPOOL_ERROR_PROTOCOL, "%s sent a packet on no channel",
                         link->socket->name.text);
    if (status)
        return status;
    if (arrival->size && packet->kind != SP_PACKET_DATA)
        return sp_channel_malformed(peer, "data in a packet that has none");
    return peer->opened ? dispatch(peer, arrival) : hear_open(peer, packet);
}
