/*
 * Another process, as a place to fetch pieces from: our endpoints to it, and our views of its
 * regions. All the connections to a process share one of these, because closing any endpoint can
 * make UCX drop every mapping that it has of that process, even under a running copy.
 */
#ifndef SP_PEER_MEMORY_REMOTE_H
#define SP_PEER_MEMORY_REMOTE_H

#include "peer/memory/buffer.h"
#include "peer/ucx/fabric.h"

typedef struct sp_remote sp_remote_t;

/* NULL for want of memory. The last release unmaps the regions, so no fetch may be running. */
sp_remote_t *sp_remote_acquire(sp_identity_t identity);
void sp_remote_release(sp_remote_t *remote);

/* Keeps the key in these bytes, which need not be aligned, unless the key is known already. */
streampool_status_t sp_remote_learn(sp_remote_t *remote, const void *bytes);

/* NULL if the remote has sent no such key. */
const sp_key_t *sp_remote_key(const sp_remote_t *remote, uint32_t region);

/* For a while after a fetch by the medium into the buffer's context has failed, why; else NULL. */
const char *sp_remote_trouble(const sp_remote_t *remote, sp_medium_t medium,
                              const sp_buffer_t *buffer);

/* Closes the medium's endpoint and views, with the effect of sp_fabric_disconnect() on fetches. */
void sp_remote_cut(sp_remote_t *remote, sp_medium_t medium);

/* How often this process has let go of a remote's device memory. From any thread. */
extern _Atomic uint64_t sp_remote_unmappings;

/* One of UCX's copies from a remote. */
typedef struct sp_fetch {
    sp_part_t part; /* of the buffer */
    sp_medium_t medium;
    ucp_mem_h memory; /* the target's registration, on a device */
    void *staging;    /* the target, for a part that comes over the network to a device */
    void *request;    /* UCX's, unless the fetch ended at once */
} sp_fetch_t;

/* For a fetch that has only its part. Returns whether it started. It must be ended either way. */
bool sp_fetch_start(sp_fetch_t *fetch, sp_remote_t *remote, const sp_key_t *key, uint64_t address,
                    sp_buffer_t *buffer);

/* UCS_INPROGRESS until the fetch may be ended. */
ucs_status_t sp_fetch_poll(const sp_fetch_t *fetch);
void sp_fetch_end(sp_fetch_t *fetch);

#endif
