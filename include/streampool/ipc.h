/*
 * Sharing blocks between processes. Include <streampool/streampool.h> instead of this file.
 *
 * Both processes must be of the same user, in the same container. The importer maps the block's
 * slab or its chunks, so it can reach the block's neighbours. A thread of the exporter's hands out
 * chunks, so that process must be running, and not stopped, during an import. As with CUDA's own
 * IPC, nothing here orders work, and a block must not be freed while another process uses it.
 */
#ifndef STREAMPOOL_IPC_H
#define STREAMPOOL_IPC_H

#include <streampool/status.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Plain bytes to send. Under the preload, a cudaIpcMemHandle_t of pooled memory is one of these. */
typedef struct streampool_ipc_handle {
    char bytes[64];
} streampool_ipc_handle_t;

/* `ptr` may point anywhere into a live block. The handle lasts while the block is live. */
STREAMPOOL_API streampool_status_t streampool_ipc_export(streampool_ipc_handle_t *handle,
                                                         const void *ptr);

/* Maps another process's block into the current context. *ptr is the byte that was exported. */
STREAMPOOL_API streampool_status_t streampool_ipc_import(void **ptr,
                                                         const streampool_ipc_handle_t *handle);

/* Undoes one import. `ptr` is what that gave. */
STREAMPOOL_API streampool_status_t streampool_ipc_close(void *ptr);

#ifdef __cplusplus
}
#endif

#endif
