/*
 * Sharing blocks by CUDA IPC.
 *
 * The driver's handle names a whole slab and fills all 64 bytes, so ours is a token that says where
 * to find it: in a catalogue that the exporter keeps in an anonymous memory file, which importers
 * open through /proc. Only the same user may do that, and the file goes with its process.
 *
 * A block on pages has no such handle. Its token names a socket of the exporter's, which hands out
 * the block's chunks: see chunks.h.
 */
#ifndef SP_IPC_IPC_H
#define SP_IPC_IPC_H

#include "pool/private.h"

#define SP_IPC_MAGIC "strmpool"
#define SP_IPC_FILE "streampool-ipc"

enum {
    SP_IPC_VERSION = 3,
    SP_IPC_ON_PAGES = -1, /* as a token's file */
    SP_IPC_ENTRIES = 1 << 16
};

/* Every version starts with the magic and the version. */
typedef struct sp_ipc_token {
    char magic[8];
    uint32_t version;
    int32_t pid;
    int32_t file;
    /* Of the slab's entry, which is at this position modulo SP_IPC_ENTRIES; or of the socket. */
    uint32_t serial;
    uint64_t secret; /* of the catalogue or the socket, since a process id can be reused */
    uint64_t offset; /* of the block in the slab; or on pages, the block's address */
    uint64_t size;
    uint64_t inner_offset; /* of the exported byte in the block */
    uint64_t block_id;     /* so that no two blocks have the same token */
} sp_ipc_token_t;

_Static_assert(sizeof(sp_ipc_token_t) == sizeof(streampool_ipc_handle_t), "a token is a handle");

typedef struct sp_ipc_entry {
    uint64_t secret;
    uint64_t serial;
    uint64_t slab_size;
    CUipcMemHandle handle;
    uint64_t buffer_id; /* of the slab, in the exporter */
} sp_ipc_entry_t;

SP_PRIVATE_API bool sp_ipc_is_token(const void *handle);

/* streampool_ipc_import() with the flags of cuIpcOpenMemHandle. */
SP_PRIVATE_API streampool_status_t sp_ipc_import(void **ptr, const void *handle, unsigned flags);

/* Whether a slab that we have imported starts here. */
SP_PRIVATE_API bool sp_ipc_maps(uint64_t address);

/* Describes the imported block that contains `ptr`. Returns whether there is one. */
SP_PRIVATE_API bool sp_ipc_describe(const void *ptr, sp_extent_t *extent);

#endif
