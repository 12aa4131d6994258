#include "peer/message/channel.h"

void sp_channel_break(streampool_peer_t *peer, streampool_status_t status)
{
    sp_fault_keep(&peer->broken, status);
    if (status)
        sp_task_soon(&peer->work);
}

streampool_status_t sp_channel_send(streampool_peer_t *peer, sp_packet_t packet, const void *data,
                                    size_t size)
{
    if (!peer->socket || (peer->said_close && packet.kind != SP_PACKET_TAKEN))
        return STREAMPOOL_SUCCESS;
    sp_task_soon(&peer->work);
    return sp_frame_send(peer->socket, SP_FRAME_PACKET, &packet, sizeof packet, data, size);
}

void sp_channel_tell(streampool_peer_t *peer, sp_packet_t packet)
{
    sp_channel_break(peer, sp_channel_send(peer, packet, NULL, 0));
}

streampool_status_t sp_channel_malformed(const streampool_peer_t *peer, const char *what)
{
    return SP_FAIL(STREAMPOOL_ERROR_PROTOCOL, "%s sent %s", peer->address.text, what);
}

/* The link is usually one of the oldest or the newest. */
sp_list_t *sp_numbered_find(sp_list_t *head, uint64_t id)
{
    for (sp_list_t *old = head->next, *new = head->prev; old != head;
         old = old->next, new = new->prev) {
        if (SP_LIST_ITEM(old, sp_numbered_t, link)->id == id)
            return old;
        if (SP_LIST_ITEM(new, sp_numbered_t, link)->id == id)
            return new;
    }
    return NULL;
}
