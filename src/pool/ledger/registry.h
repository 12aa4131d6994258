/* The process's pools, one for each CUDA context, from their making to their retirement. */
#ifndef SP_POOL_LEDGER_REGISTRY_H
#define SP_POOL_LEDGER_REGISTRY_H

#include "pool/ledger/types.h"

/* How many pools have not been retired. */
extern atomic_size_t sp_pools_at_work __attribute__((visibility("hidden")));

/* The newest pool, retired or not, or NULL. The rest follow through `next`. Needs no lock. */
sp_pool_t *sp_pool_newest(void);

/* The pool of the context with this id, or NULL. */
sp_pool_t *sp_pool_find(unsigned long long context_id);

/* An empty pool that no other thread can see yet. NULL if host memory ran out. */
sp_pool_t *sp_pool_create(const sp_context_t *context, CUdevice device, uint64_t device_bytes);

/* Returns the context's pool. If another thread got there first, `pool` is freed. */
sp_pool_t *sp_pool_publish(sp_pool_t *pool);

/* The ledger's part of sp_pool_retire(): ends every block, and forgets the slabs. */
void sp_registry_retire(sp_pool_t *pool);

#endif
