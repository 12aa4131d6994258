/* The peers' statistics, and their part of the trace. */
#ifndef SP_PEER_MESSAGE_COUNT_H
#define SP_PEER_MESSAGE_COUNT_H

#include "peer/message/transfer.h"

/* A transfer has succeeded, or a listener has refused a caller. */
void sp_count_send(const sp_transfer_t *transfer);
void sp_count_receive(const sp_transfer_t *transfer);
void sp_count_refused_connection(void);

#endif
