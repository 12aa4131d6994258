/* The receiving half of a connection. The functions that take a packet fail if it is malformed. */
#ifndef SP_PEER_MESSAGE_RECEIVE_H
#define SP_PEER_MESSAGE_RECEIVE_H

#include "peer/message/channel.h"

streampool_status_t sp_receive_offer(streampool_peer_t *peer, const sp_packet_t *packet);
streampool_status_t sp_receive_data(streampool_peer_t *peer, uint64_t id, sp_part_t part,
                                    const void *data);
streampool_status_t sp_receive_piece(streampool_peer_t *peer, const sp_packet_t *packet);
streampool_status_t sp_receive_withdrawal(streampool_peer_t *peer, const sp_packet_t *packet);

/* Answers, in their order, the pieces whose fetches have ended. Returns whether there were any. */
bool sp_receive_collect(streampool_peer_t *peer);

/* Nothing more will arrive: fails, with the peer's fault, whatever waits for that. */
void sp_receive_abandon_all(streampool_peer_t *peer);

/* The peer is closing here: cancels the receives, and drops every message. */
void sp_receive_refuse_all(streampool_peer_t *peer);

/* The header maps the plain names to these in translation units with per-thread default streams. */
STREAMPOOL_API __typeof__(streampool_peer_recv) streampool_peer_recv_ptsz;
STREAMPOOL_API __typeof__(streampool_peer_recv_new) streampool_peer_recv_new_ptsz;

#endif
