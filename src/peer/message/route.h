/* The way that a message takes: as pieces over one of the media, or through the socket. */
#ifndef SP_PEER_MESSAGE_ROUTE_H
#define SP_PEER_MESSAGE_ROUTE_H

#include "peer/message/transfer.h"

/* What an OFFER, or for a receive a GO, says of our buffer and of the media that we can use. */
uint16_t sp_route_flags(const sp_transfer_t *transfer, bool receives);

/* The medium that both sides can use, or SP_MEDIA if the bytes must go as DATA. */
sp_medium_t sp_route_medium(const sp_transfer_t *transfer);

/* Notes that some of the transfer's bytes go through the host. Tells the user why, once. */
void sp_route_note_detour(sp_transfer_t *transfer);

#endif
