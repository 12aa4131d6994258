/* One connection, which callers know as a peer: its state and its packets. */
#ifndef SP_PEER_MESSAGE_CHANNEL_H
#define SP_PEER_MESSAGE_CHANNEL_H

#include "peer/loop/request.h"
#include "peer/memory/remote.h"
#include "peer/net/socket.h"

/* Where the other process runs. */
typedef enum sp_distance {
    SP_SAME_PROCESS,
    SP_SAME_HOST,
    SP_OTHER_HOST
} sp_distance_t;

/* Messages and eager bytes that a receiver holds, or may hold. */
typedef struct sp_credit {
    uint64_t messages, bytes;
} sp_credit_t;

typedef struct sp_outgoing {
    sp_list_t queued;       /* sends that wait for credit, in order */
    sp_list_t offered;      /* the other sends, by id */
    sp_list_t to_write;     /* of those, the ones with bytes that could go as DATA now */
    sp_list_t to_lend;      /* or as pieces */
    sp_list_t filling;      /* pieces that are being copied into a window, in order */
    sp_list_t lent;         /* pieces that the other side has been told of, in order */
    unsigned slots;         /* that those pieces hold */
    int64_t starved;        /* since when there has been neither a piece nor a free slot; or 0 */
    uint32_t keys_sent[64]; /* regions, each at its number modulo 64 */
    uint64_t last_id;
    sp_credit_t spent;
    size_t count;       /* of sends that have not ended */
    sp_fault_t unheard; /* for the close to report */
} sp_outgoing_t;

typedef struct sp_incoming {
    sp_list_t messages;  /* whose bytes have not been taken, by id */
    sp_list_t unmatched; /* of those */
    sp_list_t receives;  /* that have no message yet, in order */
    sp_list_t pieces;    /* that have no answer yet, in order */
    uint64_t last_id;
    sp_credit_t spent; /* as the sender counts it */
    sp_credit_t owed;  /* of that, what we no longer hold */
} sp_incoming_t;

struct streampool_peer {
    streampool_request_t closing; /* the peer is this request, so that closing cannot fail */
    int64_t close_by;             /* the request's argument */

    /* Fixed by the time that a caller has the peer. */
    sp_address_text_t address, own_address;
    sp_distance_t distance;
    bool near; /* its socket is a local one */

    sp_list_t in_process, in_listener;
    sp_socket_t *socket;  /* NULL once no packet can come or go */
    sp_remote_t *remote;  /* NULL once, after that, no piece is left either */
    sp_task_t hear, work; /* the second polls while there are pieces, or sends wait for slots */
    sp_fault_t broken;    /* why `work` must close the socket */
    sp_fault_t fault;     /* why nothing more can be sent or will arrive */
    int64_t deadline;     /* for the sends, once the peer is closing; else 0 */
    int64_t abandon_at;   /* the time to take the lent pieces back, once the socket has gone */
    size_t transfers;     /* that have started and not ended */
    bool awaits_room, released, said_close, heard_close;
    sp_outgoing_t out;
    sp_incoming_t in;
};

/* Ends the connection soon, unless `status` is success. */
void sp_channel_break(streampool_peer_t *peer, streampool_status_t status);

/* Queues a packet, if the other side can still take one. The second is for one with no data. */
streampool_status_t sp_channel_send(streampool_peer_t *peer, sp_packet_t packet, const void *data,
                                    size_t size);
void sp_channel_tell(streampool_peer_t *peer, sp_packet_t packet);

streampool_status_t sp_channel_malformed(const streampool_peer_t *peer, const char *what);

/* For the lists of what packets name by number. */
typedef struct sp_numbered {
    sp_list_t link;
    uint64_t id;
} sp_numbered_t;

/* The link with this id, or NULL. */
sp_list_t *sp_numbered_find(sp_list_t *head, uint64_t id);

#endif
