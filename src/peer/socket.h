/* TCP sockets that never block, and the frames on them. */
#ifndef SP_PEER_SOCKET_H
#define SP_PEER_SOCKET_H

#include "base/list.h"
#include "peer/address.h"
#include "peer/wire.h"

typedef struct sp_socket {
    sp_list_t in_process; /* guarded by a lock of its own */
    int file;
    sp_address_text_t name; /* its own address if it listens, else the other side's */
    sp_reach_t reach;
    bool same_host;
    size_t filled;
    sp_frame_t frame;
    unsigned char body[SP_FRAME_LIMIT];
} sp_socket_t;

streampool_status_t sp_socket_listen(const sp_address_t *address, sp_socket_t **socket);

/* STREAMPOOL_ERROR_NOT_READY if nobody is waiting. */
streampool_status_t sp_socket_accept(const sp_socket_t *listening, sp_socket_t **socket);

/* Begins to connect. Once the socket is writable, the second call says how that went. */
streampool_status_t sp_socket_connect(const sp_address_t *address, sp_socket_t **socket);
streampool_status_t sp_socket_finish_connect(sp_socket_t *socket);

/* Stops watching it too. Harmless on NULL. */
void sp_socket_close(sp_socket_t *socket);

/* Frames are few and small, so one that does not fit in the kernel's buffer is a failure. */
streampool_status_t sp_socket_write(sp_socket_t *socket, sp_frame_kind_t kind, const void *body,
                                    size_t length);

/* Reads the next frame into `frame` and `body`, or gives STREAMPOOL_ERROR_NOT_READY. */
streampool_status_t sp_socket_read(sp_socket_t *socket);

/* Fails unless the frame that was read has this kind and length. */
streampool_status_t sp_socket_expect(const sp_socket_t *socket, sp_frame_kind_t kind,
                                     size_t length);

/* Fails if the other side has closed it, whatever is still to be read. */
streampool_status_t sp_socket_check(const sp_socket_t *socket);

#endif
