/* What sends and receives share: a request with a buffer, which waits for its stream's work. */
#ifndef SP_PEER_TRANSFER_H
#define SP_PEER_TRANSFER_H

#include "peer/channel.h"

typedef struct sp_transfer sp_transfer_t;

struct sp_transfer {
    streampool_request_t request;
    streampool_peer_t *peer;
    uint64_t tag;
    sp_buffer_t buffer;
    uint32_t flags, other_flags; /* of the message and our buffer, and of the other side's */
    bool lacks_ipc;
    sp_move_t move;
    bool moving; /* the carrier has it, so only the move can end it */
    sp_list_t at_gate;
    void (*after_gate)(sp_transfer_t *transfer, streampool_status_t status);
};

/* On the caller's thread. `size` is that of a struct that starts with the transfer. */
streampool_status_t sp_transfer_create(const sp_request_kind_t *kind, size_t size,
                                       streampool_peer_t *peer, uint64_t tag,
                                       sp_transfer_t **transfer);

/* Posts it, or if `status` is a failure undoes it. Returns `status`. */
streampool_status_t sp_transfer_post(sp_transfer_t *transfer, streampool_status_t status,
                                     streampool_request_t **handle);

/*
 * Looks at the buffer's gate, and fails if the stream has. If the gate stays, this calls `then`
 * when it opens or fails, unless the transfer has ended by then.
 */
streampool_status_t sp_transfer_await_gate(sp_transfer_t *transfer,
                                           void (*then)(sp_transfer_t *, streampool_status_t));

/* Gives the buffer a host copy for UCX to use, which is not filled. */
streampool_status_t sp_transfer_stage(sp_transfer_t *transfer);

void sp_transfer_end(sp_transfer_t *transfer, streampool_status_t status);

#endif
