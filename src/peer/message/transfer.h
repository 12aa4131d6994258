/* What sends and receives share. */
#ifndef SP_PEER_MESSAGE_TRANSFER_H
#define SP_PEER_MESSAGE_TRANSFER_H

#include "peer/message/channel.h"

typedef struct sp_transfer {
    streampool_request_t request;
    streampool_peer_t *peer;
    uint64_t tag;
    sp_buffer_t buffer;
    uint16_t flags, other_flags; /* of the message and our buffer, and of the other side's */
    size_t pieces;               /* on their way; even a failed request ends only after them */
    int64_t began;               /* when its first byte moved, if there is a trace */
    bool lacks_ipc;              /* some bytes went from device to device through the host */
    bool direct;                 /* the bytes came from the sender's slab */
    void (*after_wait)(struct sp_transfer *transfer, streampool_status_t status);
} sp_transfer_t;

/* On the caller's thread. `size` is that of a struct that starts with the transfer. */
streampool_status_t sp_transfer_create(const sp_request_kind_t *kind, size_t size,
                                       streampool_peer_t *peer, sp_buffer_t unopened,
                                       CUstream stream, sp_transfer_t **transfer);

/* Calls `then` when the buffer waits no more, which may be at once, unless the transfer ends. */
void sp_transfer_await(sp_transfer_t *transfer, void (*then)(sp_transfer_t *, streampool_status_t));

/* Ends the request, with the fault that the request has kept, if any. */
void sp_transfer_end(sp_transfer_t *transfer);

#endif
