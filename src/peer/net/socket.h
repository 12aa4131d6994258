/* Sockets that never block, and that no child process inherits, and the frames on them. */
#ifndef SP_PEER_NET_SOCKET_H
#define SP_PEER_NET_SOCKET_H

#include "base/list.h"
#include "peer/net/address.h"
#include "peer/net/wire.h"

/* The bytes from `start` to `end` wait to be parsed, or written. */
typedef struct sp_bytes {
    unsigned char *data;
    size_t start, end, capacity;
} sp_bytes_t;

typedef struct sp_socket {
    sp_list_t in_process; /* guarded by a lock of its own */
    int file;
    sp_address_text_t own_name, name; /* the TCP addresses of this end and of the other */
    bool near;                        /* see sp_address_is_near() */
    sp_bytes_t inbox, outbox;         /* each holds memory only while it holds bytes */
    size_t backlog;                   /* the bytes that the last flush left, and those sent since */
} sp_socket_t;

streampool_status_t sp_socket_listen(const sp_address_t *address, sp_socket_t **socket);

/* STREAMPOOL_ERROR_NOT_READY if nobody is waiting. */
streampool_status_t sp_socket_accept(const sp_socket_t *listening, sp_socket_t **socket);

/* Begins to connect. Once the socket is writable, the second call says how that went. */
streampool_status_t sp_socket_connect(const sp_address_t *address, sp_socket_t **socket);
streampool_status_t sp_socket_finish_connect(sp_socket_t *socket);

/* Stops watching the socket too. Harmless on NULL. */
void sp_socket_close(sp_socket_t *socket);

/* Whether the other side has closed the socket, whatever is still to be read. */
bool sp_socket_is_cut(const sp_socket_t *socket);

/*
 * ---- Local sockets ----
 * A door is a listening local socket with no file name, which one TCP connection moves to.
 */

streampool_status_t sp_socket_open_door(sp_identity_t name, sp_socket_t **door);

/* Each puts a local connection in the place of the socket's TCP connection. */
streampool_status_t sp_socket_call_at_door(sp_socket_t *socket, sp_identity_t name);
streampool_status_t sp_socket_answer_door(sp_socket_t *socket, const sp_socket_t *door);

/* Whether the kernel vouches that the other end is our own user's. Over TCP it never does. */
bool sp_socket_is_own_user(const sp_socket_t *socket);

/* ---- Frames ---- */

/* Takes in what has arrived, with one system call. Fails once the other side has gone. */
streampool_status_t sp_frame_receive(sp_socket_t *socket);

/*
 * The next whole frame that was taken in, or STREAMPOOL_ERROR_NOT_READY. The body has at most
 * `limit` bytes, is not aligned, and lasts until the next call of either function.
 */
streampool_status_t sp_frame_next(sp_socket_t *socket, size_t limit, sp_frame_t *frame,
                                  const unsigned char **body);

streampool_status_t sp_frame_unexpected(const sp_socket_t *socket, const sp_frame_t *frame);

/* Queues a frame whose body is `head` and then `data`. The kernel may get some of it at once. */
streampool_status_t sp_frame_send(sp_socket_t *socket, sp_frame_kind_t kind, const void *head,
                                  size_t head_size, const void *data, size_t size);

/* Writes what the kernel will take. If the other side has gone, sp_frame_receive() will say so. */
void sp_frame_flush(sp_socket_t *socket);

#endif
