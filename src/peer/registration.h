/*
 * Registering device memory with UCX, without its side effect. When UCX has to find out what an
 * address is, it sets CU_CTX_SYNC_MEMOPS on the context. That waits for the whole device, ruins any
 * graph capture, and slows the program's own copies from then on, and our events make it needless.
 * So we put the answer in UCX's cache of memory types just before it asks.
 */
#ifndef SP_PEER_REGISTRATION_H
#define SP_PEER_REGISTRATION_H

#include "peer/ucx.h"

/* The memory's context is current. */
streampool_status_t sp_register(ucp_context_h context, uint64_t start, uint64_t size,
                                ucp_mem_h *memory);

#endif
