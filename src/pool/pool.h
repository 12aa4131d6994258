/* The process's pools: one for each CUDA context. */
#ifndef SP_POOL_POOL_H
#define SP_POOL_POOL_H

#include "pool/types.h"

/* The newest pool, dead or alive, or NULL. The rest follow through `next`. Needs no lock. */
sp_pool_t *sp_pool_newest(void);

/* The context's pool, made now if it has none. */
streampool_status_t sp_pool_of(const sp_context_t *context, sp_pool_t **pool);

/* The same for the calling thread's context. */
streampool_status_t sp_pool_current(sp_pool_t **pool);

/* The same for the context of a stream that is not 0. */
streampool_status_t sp_pool_of_stream(CUstream stream, sp_pool_t **pool);

static inline void sp_pool_lock(sp_pool_t *pool)
{
    pthread_mutex_lock(&pool->lock);
}

static inline void sp_pool_unlock(sp_pool_t *pool)
{
    pthread_mutex_unlock(&pool->lock);
}

/*
 * Makes the pool's context current until sp_context_leave(), and retires the pool if that context
 * is gone. Call it with no pool locked. A pool with no slab cannot tell, so enter one only if
 * the caller has named its context or one of its streams.
 */
CUresult sp_pool_enter(sp_pool_t *pool, sp_scope_t *scope);

/* sp_buffer_ask() for its slabs. It retires the pool on SP_GONE. Call it with no pool locked. */
CUresult sp_pool_ask(sp_pool_t *pool);

/* True also when the driver cannot tell, so this does not vouch for its handles. */
static inline bool sp_pool_may_be_alive(sp_pool_t *pool)
{
    return sp_pool_ask(pool) != SP_GONE;
}

bool sp_pool_has_slabs(sp_pool_t *pool);

/* Forgets the slabs, blocks and events of a pool whose context is gone, without freeing them. */
void sp_pool_retire(sp_pool_t *pool);

/* For the preload: a context has been made, and then, by its id, that it is gone. */
SP_PRIVATE_API void sp_pool_watch_context(CUcontext handle);
SP_PRIVATE_API void sp_pool_forget_context(unsigned long long id);

/* Whether this process was forked from one that had a pool. CUDA will never work in it. */
SP_PRIVATE_API bool sp_pool_lost_in_fork(void);

#endif
