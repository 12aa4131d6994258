/*
 * Every connection begins on a socket of its own, before UCX hears of the other side:
 *
 *   1. both send HELLO;
 *   2. the connector sends its PROOF, and the listener answers with its own or with a REFUSAL;
 *   3. if the two have no link yet, the one that leads sends ADOPT, and the socket becomes that;
 *   4. it opens a channel on the link, and the other answers.
 */
#ifndef SP_PEER_HANDSHAKE_H
#define SP_PEER_HANDSHAKE_H

#include "peer/link.h"

#include <streampool/peer.h>

/* Called once, with a peer or with the failure as the thread's last error. */
typedef void (*sp_handshake_done_t)(void *owner, streampool_status_t status,
                                    streampool_peer_t *peer);

/* Takes the socket, which is accepted or connecting. It may call `done` at once. */
void sp_handshake_begin(sp_socket_t *socket, bool connects, sp_handshake_done_t done, void *owner);

/* Fails the handshakes of one owner, or with NULL of all. */
void sp_handshake_cancel(const void *owner);

/* Those that wait for the link fail with its fault, unless their own socket can take its place. */
void sp_handshake_fail_on(const sp_link_t *link);

/* Gives the peer to the handshake that an OPEN names. False if that has ended. */
bool sp_handshake_finish(const sp_link_t *link, uint64_t id, streampool_peer_t *peer);

#endif
