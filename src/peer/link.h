/*
 * A link joins two processes, and carries all the connections between them as channels. There must
 * be only one: UCX keeps one cache of mappings for each remote process, and closing any endpoint to
 * that process empties it, even under a running copy.
 *
 * That is also the only way to make UCX let go of a slab. So the two ends go round a cycle in step,
 * by frames on their socket. Each takes a step only once the other has taken the one before:
 *
 *   READY    make an endpoint, and run until either end wants its slabs back
 *   PAUSED   post nothing, and let what is in flight end
 *   QUIET    close the endpoint
 *
 * The end with the lower identity leads. It alone opens channels, and it ends the link, after
 * QUIET, when none is left.
 */
#ifndef SP_PEER_LINK_H
#define SP_PEER_LINK_H

#include "peer/carrier.h"
#include "peer/socket.h"

typedef struct sp_link {
    sp_list_t in_process; /* oldest first */
    sp_identity_t other;
    bool leads;
    bool same_host;
    sp_socket_t *socket; /* NULL once it is ending */
    sp_carrier_t carrier;
    sp_task_t work, listen;
    int64_t last_busy, pause;

    uint64_t steps, other_steps;
    uint64_t other_sent;
    unsigned char other_address[SP_FRAME_LIMIT];

    int64_t earliest_end, latest_end;
    sp_list_t peers;
    uint64_t last_channel;
} sp_link_t;

/* The running link to that process, or NULL. A process that connects to itself has both ends. */
sp_link_t *sp_link_find(const sp_identity_t *other, bool leads);

/* Takes the socket, unless it fails. A running link to the same process ends. */
streampool_status_t sp_link_create(sp_socket_t *socket, const sp_identity_t *other, bool leads,
                                   sp_link_t **link);

/* For exit. The first closes every connection, and the second gives up on them. */
void sp_link_close_all(int64_t deadline);
void sp_link_end_all(void);
bool sp_link_any(void);

#endif
