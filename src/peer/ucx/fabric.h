/*
 * A fabric is UCX set up for one medium, with one worker for all peers.
 *
 * No packet goes through a worker. Its queue lies in shared memory, and a process that is killed or
 * stopped while it writes there would block that queue for every other peer.
 */
#ifndef SP_PEER_UCX_FABRIC_H
#define SP_PEER_UCX_FABRIC_H

#include "peer/ucx/ucx.h"

/* ---- From any thread. ---- */

/* Starts UCX for the medium, the first time. It is no failure if UCX lacks the medium. */
streampool_status_t sp_fabric_open(sp_medium_t medium);

/* Why the medium cannot be used, or NULL if it can. */
const char *sp_fabric_lack(sp_medium_t medium);

/* ---- On the engine, for a medium that can be used. ---- */

/* Lets UCX work on every medium. Returns whether it had anything to do. */
bool sp_fabric_progress(void);

/* The memory is on the device, whose context is current, or for the network on the host. */
streampool_status_t sp_fabric_register(sp_medium_t medium, uint64_t start, uint64_t size,
                                       ucp_mem_h *memory);
void sp_fabric_unregister(sp_medium_t medium, ucp_mem_h memory);

/* Registers the memory that the key describes, and fills in UCX's parts of the key. */
streampool_status_t sp_fabric_publish(sp_key_t *key, ucp_mem_h *memory);

/* An endpoint to the process that wrote the key, with a lane for the key's medium. */
streampool_status_t sp_fabric_connect(const sp_key_t *key, ucp_ep_h *endpoint);

/* Ends the endpoint's fetches over the network. One by CUDA IPC must not be running. */
void sp_fabric_disconnect(ucp_ep_h endpoint);

/* At exit, once no endpoint and no registration is left. None can be opened afterwards. */
void sp_fabric_close_all(void);

#endif
