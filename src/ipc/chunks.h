/*
 * Sharing a block that lies on pages.
 *
 * The driver shares a chunk as a file descriptor, and containers let a descriptor pass only through
 * a socket. So the importer sends the token to the exporter's socket (neighbour/listener.h), and
 * gets one answer for each of the block's chunks, with that chunk's descriptor.
 */
#ifndef SP_IPC_CHUNKS_H
#define SP_IPC_CHUNKS_H

#include "ipc/ipc.h"
#include "neighbour/socket.h"

typedef struct sp_ipc_answer {
    uint64_t chunk_size; /* 0 for a refusal, which has no descriptor */
    uint64_t all_size;   /* of all the block's chunks */
    uint64_t offset;     /* of the block in the first chunk */
    char refusal[104];
} sp_ipc_answer_t;

static inline sp_socket_name_t sp_ipc_socket_name(const sp_ipc_token_t *token)
{
    return (sp_socket_name_t){token->pid, token->serial};
}

/* ---- serve.c ---- */

/* Starts to answer if need be, and fills in the token's way to the socket. */
streampool_status_t sp_ipc_serve(sp_ipc_token_t *token);

/* ---- fetch.c ---- */

/* Maps the token's chunks at new addresses, for the current device. Sets the block's start there.
 */
streampool_status_t sp_ipc_fetch(const sp_ipc_token_t *token, sp_run_t *mapped, uint64_t *start);

#endif
