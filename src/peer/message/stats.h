/* Counting what the engine has done. */
#ifndef SP_PEER_MESSAGE_STATS_H
#define SP_PEER_MESSAGE_STATS_H

#include "peer/message/channel.h"

void sp_stats_count_send(const sp_transfer_t *transfer);
void sp_stats_count_receive(const sp_transfer_t *transfer);
void sp_stats_count_refusal(void);

#endif
