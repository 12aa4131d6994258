#include "peer/message/route.h"

#include "base/log.h"

/* Why this side cannot use the medium with the peer, or NULL. */
static const char *obstacle(const sp_transfer_t *transfer, sp_medium_t medium, bool receives)
{
    const streampool_peer_t *peer = transfer->peer;
    if (medium == SP_MEDIUM_IPC && peer->distance != SP_SAME_HOST)
        return peer->distance == SP_OTHER_HOST ? "the peer is on another host"
                                               : "the peer is this very process";
    if (medium == SP_MEDIUM_NETWORK && peer->near)
        return "a local socket is quicker";
    if (sp_fabric_lack(medium))
        return sp_fabric_lack(medium);
    return receives ? sp_remote_trouble(peer->remote, medium, &transfer->buffer) : NULL;
}

uint16_t sp_route_flags(const sp_transfer_t *transfer, bool receives)
{
    uint16_t flags = obstacle(transfer, SP_MEDIUM_NETWORK, receives) ? 0 : SP_FLAG_NETWORK;
    if (transfer->buffer.on_device)
        flags |= obstacle(transfer, SP_MEDIUM_IPC, receives) ? SP_FLAG_DEVICE
                                                             : SP_FLAG_DEVICE | SP_FLAG_IPC;
    return flags;
}

sp_medium_t sp_route_medium(const sp_transfer_t *transfer)
{
    uint16_t both = transfer->flags & transfer->other_flags;
    if (!(transfer->flags & SP_FLAG_RENDEZVOUS) || !transfer->buffer.size)
        return SP_MEDIA;
    if (both & SP_FLAG_IPC)
        return SP_MEDIUM_IPC;
    return both & SP_FLAG_NETWORK ? SP_MEDIUM_NETWORK : SP_MEDIA;
}

static const char *explain(const sp_transfer_t *transfer)
{
    const char *own = obstacle(transfer, SP_MEDIUM_IPC, true);
    if (own)
        return own;
    return transfer->other_flags & SP_FLAG_IPC
               ? "the sender has no window, or no room in it (see the option window_size)"
               : "the peer's UCX has no cuda_ipc, or the peer cannot map our memory";
}

void sp_route_note_detour(sp_transfer_t *transfer)
{
    static bool told;
    if (!((transfer->flags | transfer->other_flags) & SP_FLAG_RENDEZVOUS) ||
        !(transfer->flags & transfer->other_flags & SP_FLAG_DEVICE))
        return;
    transfer->lacks_ipc = true;
    if (!told)
        sp_log(SP_LOG_WARN,
               "CUDA IPC is unavailable, so device memory is staged through the host: %s",
               explain(transfer));
    told = true;
}
