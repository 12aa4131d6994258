/* Running out of device memory. Call these with no lock held. */
#ifndef SP_POOL_GROWTH_SHORTAGE_H
#define SP_POOL_GROWTH_SHORTAGE_H

#include "pool/ledger/types.h"

/* Asks a framework for its cache, and then the program's handler. */
bool sp_shortage_wants_retry(uint64_t size);

/* Counts the failure, and says where the memory is and what to try. */
streampool_status_t sp_shortage_explain(sp_pool_t *pool, uint64_t size);

#endif
