/*
 * A connection from the end of its handshake to its close: hearing packets, and keeping it moving.
 */
#ifndef SP_PEER_CONNECTION_TRAFFIC_H
#define SP_PEER_CONNECTION_TRAFFIC_H

#include "peer/message/channel.h"

/* Takes the socket, unless it fails. */
streampool_status_t sp_traffic_open(sp_socket_t *socket, sp_identity_t other,
                                    sp_distance_t distance, streampool_peer_t **peer);

/* For a request whose result is a peer. */
void sp_traffic_discard(streampool_result_t *result);

/*
 * For exit: closes every connection, giving its sends until the deadline, and breaks it if the
 * second time has passed. Returns whether none was left.
 */
bool sp_traffic_wind_up(int64_t deadline, int64_t give_up_at);

#endif
