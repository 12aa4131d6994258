/*
 * Sharing a block that lies on pages.
 *
 * The driver shares a chunk as a file descriptor, and containers let a descriptor pass only through
 * a socket. So from its first such export on, a process has a thread that answers on a local
 * socket, to its own user alone. The importer sends the token, and gets one answer for each of the
 * block's chunks, with that chunk's descriptor.
 */
#ifndef SP_IPC_CHUNKS_H
#define SP_IPC_CHUNKS_H

#include "ipc/ipc.h"

#include <sys/socket.h>
#include <sys/un.h>

typedef struct sp_ipc_answer {
    uint64_t chunk_size; /* 0 for a refusal, which has no descriptor */
    uint64_t all_size;   /* of all the block's chunks */
    uint64_t offset;     /* of the block in the first chunk */
    char refusal[104];
} sp_ipc_answer_t;

/* ---- socket.c ---- */

/* Sets the socket's address from the token's process id and serial, and returns its length. */
socklen_t sp_ipc_address(const sp_ipc_token_t *token, struct sockaddr_un *address);

/* Makes the socket's calls give up after so many seconds. */
void sp_ipc_limit_waits(int connection, int seconds);

/* Whether the other side is of this user, or is root. */
bool sp_ipc_is_trusted(int connection);

/* Each returns false and sets errno on a failure. A file of -1 is none. */
bool sp_ipc_send(int connection, const void *message, size_t size, int file);
bool sp_ipc_receive(int connection, void *message, size_t size, int *file);

/* ---- serve.c ---- */

/* Starts to answer if need be, and fills in the token's way to the socket. */
streampool_status_t sp_ipc_serve(sp_ipc_token_t *token);

/* ---- fetch.c ---- */

/* Maps the token's chunks at new addresses, for the current device. Sets the block's start there.
 */
streampool_status_t sp_ipc_fetch(const sp_ipc_token_t *token, sp_run_t *mapped, uint64_t *start);

#endif
