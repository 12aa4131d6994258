/* The sending half of a channel. The functions that take a packet fail only if it is malformed. */
#ifndef SP_PEER_SEND_H
#define SP_PEER_SEND_H

#include "peer/channel.h"

/* A GO or a REFUSE. */
streampool_status_t sp_send_answer(streampool_peer_t *peer, const sp_packet_t *packet);

streampool_status_t sp_send_credit(streampool_peer_t *peer, const sp_packet_t *packet);

/* Fails the sends that are not moving, with the peer's fault. */
void sp_send_abandon_all(streampool_peer_t *peer);

/* The header maps the plain name to this in translation units with per-thread default streams. */
STREAMPOOL_API streampool_status_t streampool_peer_send_ptsz(streampool_peer_t *peer, uint64_t tag,
                                                             const void *buffer, size_t size,
                                                             CUstream stream,
                                                             streampool_request_t **request);

#endif
