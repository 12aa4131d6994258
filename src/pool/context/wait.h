/* Waiting on the host for whole contexts. Call these with no pool locked. */
#ifndef SP_POOL_CONTEXT_WAIT_H
#define SP_POOL_CONTEXT_WAIT_H

#include "pool/ledger/types.h"

/* A pool's. Needs no lock. */
typedef struct sp_waits {
    /* The other contexts that have peer access to the pool's memory. Grows at the front. */
    struct sp_accessor *_Atomic accessors;
    SP_CACHE_ALIGNED _Atomic uint64_t count; /* of the waits for the pool's context */
} sp_waits_t;

/* Waits for the pool's context and for its accessors, as cudaFree does. */
streampool_status_t sp_wait_for_users(sp_pool_t *pool, sp_wait_manner_t manner);

/*
 * Whether the contexts that can reach the pool's memory, or with NULL all, each finish their work
 * within so many nanoseconds. False also if there is no telling: during a capture, and on drivers
 * before CUDA 12.5.
 */
bool sp_wait_would_be_short(const sp_pool_t *owner, int64_t patience);

/* Whether the work now in the entered pool's context is seen to outlast a second. */
bool sp_wait_would_be_endless(sp_pool_t *pool);

/* Whether a fence on the pool's context, when the gate allows one, covers every user. */
bool sp_wait_can_be_a_fence(const sp_pool_t *pool);

#endif
