/* Queues of completed requests, for event loops. */
#ifndef SP_PEER_QUEUE_H
#define SP_PEER_QUEUE_H

#include <streampool/peer.h>

/* With sp_request_lock held: a request that a queue watches has ended. */
void sp_queue_complete(streampool_request_t *request);

/* Without it: takes a request out of its queue, if it has one. */
void sp_queue_leave(streampool_request_t *request);

#endif
