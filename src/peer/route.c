#include "peer/route.h"

#include "base/log.h"

#include <string.h>

uint32_t sp_route_flags(const sp_carrier_t *carrier, const sp_buffer_t *buffer)
{
    if (!buffer->on_device)
        return 0;
    bool has_lane = carrier->has_ipc_lane || carrier->has_rdma_lane;
    bool direct = buffer->shareable && carrier->fabric->has_cuda && has_lane;
    return SP_FLAG_DEVICE | (direct ? SP_FLAG_DIRECT : 0);
}

bool sp_route_needs_staging(uint32_t own_flags, uint32_t other_flags)
{
    bool direct =
        (own_flags | other_flags) & SP_FLAG_RENDEZVOUS && own_flags & other_flags & SP_FLAG_DIRECT;
    return own_flags & SP_FLAG_DEVICE && !direct;
}

size_t sp_route_attach_key(sp_move_t *move, ucp_mem_h memory)
{
    sp_carrier_t *carrier = move->carrier;
    void *key = NULL;
    size_t size = 0;
    if (!carrier->has_ipc_lane || carrier->keyed_context == move->buffer->context.id ||
        sp_ucx.ucp_rkey_pack(carrier->fabric->context, memory, &key, &size) != UCS_OK)
        return 0;
    carrier->keyed_context = move->buffer->context.id;
    size = size <= SP_KEY_LIMIT ? size : 0;
    memcpy(move->header.key, key, size);
    move->header.packet.address = (uintptr_t)move->buffer->address;
    sp_ucx.ucp_rkey_buffer_release(key);
    return size;
}

/* The mapping goes into UCX's cache, where the transfer finds it. */
void sp_route_try_key(sp_carrier_t *carrier, const sp_header_t *header)
{
    ucp_rkey_h key = NULL;
    void *mapped = NULL;
    carrier->cannot_map = true;
    if (sp_ucx.ucp_ep_rkey_unpack(carrier->endpoint, header->key, &key) != UCS_OK)
        return;
    carrier->cannot_map = sp_ucx.ucp_rkey_ptr(key, header->packet.address, &mapped) != UCS_OK;
    sp_ucx.ucp_rkey_destroy(key);
}

static const char *explain(const sp_carrier_t *carrier, bool same_host, uint32_t both_flags)
{
    if (!same_host)
        return "the peer is on another host";
    if (sp_fabric_lack(carrier->fabric))
        return sp_fabric_lack(carrier->fabric);
    if (!carrier->has_ipc_lane)
        return "the peer's UCX has no cuda_ipc, or cannot reach ours";
    if (!(both_flags & SP_FLAG_DIRECT))
        return "a buffer is managed, async or cuMemCreate memory, or the peer's UCX lacks "
               "cuda_copy";
    if (carrier->cannot_map)
        return "the driver would not map the peer's memory; the two GPUs may lack peer access, or "
               "the context may not be the primary one";
    return NULL;
}

bool sp_route_lacks_ipc(const sp_carrier_t *carrier, bool same_host, uint32_t own_flags,
                        uint32_t other_flags)
{
    static bool told;
    same_host |= carrier->has_ipc_lane; /* containers have addresses of their own */
    uint32_t both_flags = own_flags & other_flags;
    const char *reason =
        both_flags & SP_FLAG_DEVICE ? explain(carrier, same_host, both_flags) : NULL;
    if (reason && !told) {
        told = true;
        sp_log(SP_LOG_WARN,
               "CUDA IPC is unavailable, so device memory is staged through the host%s: %s",
               same_host ? "" : " unless the network has GPUDirect RDMA", reason);
    }
    return reason != NULL;
}
