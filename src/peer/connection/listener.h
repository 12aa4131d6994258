/* Listeners: taking callers through the handshake, and handing them to accepts. */
#ifndef SP_PEER_CONNECTION_LISTENER_H
#define SP_PEER_CONNECTION_LISTENER_H

#include "peer/net/address.h"

#include <streampool/peer.h>

/* On the caller's thread, once the library has started. */
streampool_status_t sp_listener_open(const sp_address_t *address, streampool_listener_t **handle);

/* On the engine, at exit. The listeners stay valid until they are closed. */
void sp_listener_stop_all(void);

#endif
