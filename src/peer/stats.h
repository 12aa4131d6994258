/* Counting what the engine has done. */
#ifndef SP_PEER_STATS_H
#define SP_PEER_STATS_H

#include "base/compiler.h"

void sp_stats_count_send(bool rendezvous, uint64_t bytes);
void sp_stats_count_receive(bool rendezvous, bool lacked_ipc, uint64_t bytes);
void sp_stats_count_refusal(void);
void sp_stats_count_unmapping(void);

#endif
