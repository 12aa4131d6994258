/* The way that a message takes: eagerly or by rendezvous, and as pieces or through the socket. */
#ifndef SP_PEER_MESSAGE_ROUTE_H
#define SP_PEER_MESSAGE_ROUTE_H

#include "peer/message/channel.h"

/* The size from which a send goes by rendezvous. From any thread, once UCX is loaded. */
uint64_t sp_route_threshold(const sp_transfer_t *transfer);

/* What an OFFER, or for a receive a GO, says of our buffer and of the media that we can use. */
uint16_t sp_route_flags(const sp_transfer_t *transfer, bool receives);

/* The medium that both sides can use, or SP_MEDIA if the bytes must go as DATA. */
sp_medium_t sp_route_medium(const sp_transfer_t *transfer);

/* Notes that some of the transfer's bytes go through the host. Tells the user why, once. */
void sp_route_note_detour(sp_transfer_t *transfer);

/* For the statistics and the trace: a transfer has succeeded, or a listener has refused a caller.
 */
void sp_route_count_send(const sp_transfer_t *transfer);
void sp_route_count_receive(const sp_transfer_t *transfer);
void sp_count_refused_connection(void);

#endif
