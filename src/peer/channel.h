/* A channel is one connection on a link. Its end here is what callers know as a peer. */
#ifndef SP_PEER_CHANNEL_H
#define SP_PEER_CHANNEL_H

#include "peer/link.h"
#include "peer/numbered.h"
#include "peer/request.h"

/* Messages and eager bytes that a receiver holds, or may hold. */
typedef struct sp_credit {
    uint64_t messages, bytes;
} sp_credit_t;

typedef struct sp_outgoing {
    sp_list_t queued;  /* sends that wait for credit, in order */
    sp_list_t offered; /* the rest, until their data is given to the carrier */
    sp_list_t ready;   /* of those, the ones that could start now */
    uint64_t last_id;
    sp_credit_t spent;
    uint64_t staged_bytes;
    size_t count;       /* of sends that have not ended */
    sp_fault_t unheard; /* for the close to report */
} sp_outgoing_t;

typedef struct sp_incoming {
    sp_list_t messages;  /* whose data has not been taken, by id */
    sp_list_t unmatched; /* of those */
    sp_list_t receives;  /* that have no message yet, in order */
    uint64_t last_id;
    sp_credit_t spent; /* as the sender counts it */
    sp_credit_t owed;  /* of that, what we no longer hold */
} sp_incoming_t;

struct streampool_peer {
    /* Fixed by the time that a caller has it. */
    sp_address_text_t address;
    bool same_host;
    streampool_request_t *closing; /* made beforehand, so that closing cannot fail */

    sp_numbered_t in_link;
    sp_list_t in_listener;
    sp_link_t *link;   /* NULL once no packet of the channel can come or go */
    size_t references; /* the caller's, the link's, and each transfer's */
    sp_fault_t fault;  /* why nothing more can be sent or will arrive */
    sp_task_t wind_down;
    int64_t deadline; /* for its sends, once it is closing; else 0 */
    bool opened, released, said_close, heard_close;
    sp_outgoing_t out;
    sp_incoming_t in;
};

/* On the leader's end: asks for a channel for the handshake with this id. */
streampool_status_t sp_channel_open(sp_link_t *link, uint64_t id);

/* A failure is the link's. */
streampool_status_t sp_channel_deliver(sp_link_t *link, sp_arrival_t *arrival);

/* Sends a packet with no data, unless the channel has closed. */
void sp_channel_tell(streampool_peer_t *peer, sp_packet_t packet);

streampool_status_t sp_channel_malformed(const streampool_peer_t *peer, const char *what);

void sp_channel_release(streampool_peer_t *peer);

void sp_channel_close_all(sp_link_t *link, int64_t deadline);

/* Fails the link's channels with its fault. */
void sp_channel_sever_all(sp_link_t *link);

#endif
