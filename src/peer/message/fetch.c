#include "peer/message/fetch.h"

#include "peer/message/route.h"

#include <stdlib.h>

typedef struct fetch {
    sp_list_t link;
    sp_transfer_t *transfer; /* NULL if the piece is declined */
    sp_medium_t medium;
    sp_part_t part;
    ucp_mem_h memory; /* the target's registration, on a device */
    void *staging;    /* the target, for a piece that comes over the network to a device */
    void *request;    /* UCX's, unless the fetch ended at once */
} fetch_t;

static void release_target(fetch_t *fetch)
{
    if (fetch->request)
        sp_ucx.ucp_request_free(fetch->request);
    sp_fabric_unregister(fetch->medium, fetch->memory);
    free(fetch->staging);
}

static streampool_status_t get(fetch_t *fetch, const sp_key_t *key, uint64_t address)
{
    sp_buffer_t *buffer = &fetch->transfer->buffer;
    void *target = (char *)buffer->address + fetch->part.offset;
    ucp_request_param_t parameters = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                      .memory_type = UCS_MEMORY_TYPE_HOST};
    streampool_status_t status = STREAMPOOL_SUCCESS;
    if (fetch->medium == SP_MEDIUM_IPC) {
        if (!(status = sp_buffer_use(buffer)))
            status = sp_fabric_register(fetch->medium, (uintptr_t)target, fetch->part.size,
                                        &fetch->memory);
        parameters =
            (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH, .memh = fetch->memory};
    } else if (buffer->on_device && !(target = fetch->staging = malloc(fetch->part.size))) {
        status = SP_FAIL_HOST_MEMORY();
    }
    ucp_ep_h endpoint = NULL;
    ucp_rkey_h rkey = NULL;
    if (status ||
        (status = sp_remote_reach(fetch->transfer->peer->remote, key, buffer, &endpoint, &rkey)))
        return status;
    void *request =
        sp_ucx.ucp_get_nbx(endpoint, target, fetch->part.size, address, rkey, &parameters);
    fetch->request = UCS_PTR_IS_PTR(request) ? request : NULL;
    ucs_status_t result =
        fetch->request ? sp_ucx.ucp_request_check_status(request) : UCS_PTR_STATUS(request);
    return result == UCS_INPROGRESS ? STREAMPOOL_SUCCESS : sp_ucx_status(result, "ucp_get_nbx");
}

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

streampool_status_t sp_fetch_start(streampool_peer_t *peer, const sp_packet_t *packet,
                                   sp_transfer_t *transfer, bool *started)
{
    const sp_key_t *key = transfer ? key_of(packet, transfer) : NULL;
    if (transfer && !key)
        return sp_channel_malformed(peer, "a piece that lies in no region");
    fetch_t *fetch = malloc(sizeof *fetch);
    if (!fetch)
        return SP_FAIL_HOST_MEMORY();
    *fetch = (fetch_t){.transfer = transfer, .part = {packet->offset, packet->size}};
    if (key) {
        fetch->medium = key->medium;
        streampool_status_t status = get(fetch, key, packet->address);
        if (status) {
            sp_remote_fail(peer->remote, fetch->medium, &transfer->buffer, status);
            fetch->transfer = NULL;
        }
    }
    if ((*started = fetch->transfer != NULL)) {
        transfer->pieces++;
        transfer->direct = packet->flags & SP_FLAG_DIRECT;
        if (fetch->medium != SP_MEDIUM_IPC)
            sp_route_note_detour(transfer);
    }
    sp_list_append(&peer->in.fetches, &fetch->link);
    sp_poll_start(&peer->poll);
    return STREAMPOOL_SUCCESS;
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

bool sp_fetch_finish(streampool_peer_t *peer, sp_transfer_t **transfer, streampool_status_t *status)
{
    if (sp_list_is_empty(&peer->in.fetches))
        return false;
    fetch_t *fetch = SP_LIST_ITEM(peer->in.fetches.next, fetch_t, link);
    ucs_status_t result = fetch->request ? sp_ucx.ucp_request_check_status(fetch->request) : UCS_OK;
    if (result == UCS_INPROGRESS)
        return false;
    if ((*transfer = fetch->transfer)) {
        fetch->transfer->pieces--;
        if (!(*status = judge(peer, result)) && fetch->staging)
            *status = sp_buffer_write(&fetch->transfer->buffer, fetch->part, fetch->staging);
    }
    sp_channel_tell(peer,
                    (sp_packet_t){SP_PACKET_TAKEN, .flags = *transfer ? 0 : SP_FLAG_DECLINED});
    release_target(fetch);
    sp_list_remove(&fetch->link);
    free(fetch);
    return true;
}

/* A copy by CUDA IPC ends by itself, since the mapping outlives the sender. */
void sp_fetch_hurry(streampool_peer_t *peer)
{
    SP_LIST_EACH (link, &peer->in.fetches)
        if (SP_LIST_ITEM(link, fetch_t, link)->medium == SP_MEDIUM_NETWORK)
            sp_remote_cut(peer->remote, SP_MEDIUM_NETWORK);
}
