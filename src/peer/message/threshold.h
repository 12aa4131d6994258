/* Whether a message goes eagerly or by rendezvous. */
#ifndef SP_PEER_MESSAGE_THRESHOLD_H
#define SP_PEER_MESSAGE_THRESHOLD_H

#include "peer/message/transfer.h"

/* The size from which a send goes by rendezvous. From any thread, once UCX is loaded. */
uint64_t sp_threshold_for(const sp_transfer_t *transfer);

#endif
