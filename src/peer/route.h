/*
 * The way that device memory takes. UCX falls back from CUDA IPC without a word, so we work out
 * whether it is there, and try the mapping ourselves with a key that comes with the first such
 * message.
 */
#ifndef SP_PEER_ROUTE_H
#define SP_PEER_ROUTE_H

#include "peer/carrier.h"

/* A buffer's packet flags. SP_FLAG_DIRECT means that UCX could reach it on the device. */
uint32_t sp_route_flags(const sp_carrier_t *carrier, const sp_buffer_t *buffer);

/* Whether we copy our buffer through the host. UCX would too, but a few KiB at a time. */
bool sp_route_needs_staging(uint32_t own_flags, uint32_t other_flags);

/* Puts the key in the move's header if the other side needs one, and returns its size. */
size_t sp_route_attach_key(sp_move_t *move, ucp_mem_h memory);

/* With the receiving buffer's context current. */
void sp_route_try_key(sp_carrier_t *carrier, const sp_header_t *header);

/* Whether a rendezvous from device to device lacks CUDA IPC. The user is told why, once. */
bool sp_route_lacks_ipc(const sp_carrier_t *carrier, bool same_host, uint32_t own_flags,
                        uint32_t other_flags);

#endif
