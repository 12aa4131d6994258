/* The sending half of a connection. The functions that take a packet fail if it is malformed. */
#ifndef SP_PEER_MESSAGE_SEND_H
#define SP_PEER_MESSAGE_SEND_H

#include "peer/message/channel.h"

/* A GO or a REFUSE. */
streampool_status_t sp_send_answer(streampool_peer_t *peer, const sp_packet_t *packet);

streampool_status_t sp_send_taken(streampool_peer_t *peer, const sp_packet_t *packet);
streampool_status_t sp_send_credit(streampool_peer_t *peer, const sp_packet_t *packet);

/* Moves what the window and the socket have room for. Returns whether anything moved. */
bool sp_send_push(streampool_peer_t *peer);

/* The peer is closing here, and its time is up: cancels the sends that could not start yet. */
void sp_send_cancel_waiting(streampool_peer_t *peer);

/* Fails every send with the peer's fault. A send ends once its pieces are back. */
void sp_send_abandon_all(streampool_peer_t *peer);

/* The header maps the plain name to this in translation units with per-thread default streams. */
STREAMPOOL_API __typeof__(streampool_peer_send) streampool_peer_send_ptsz;

#endif
