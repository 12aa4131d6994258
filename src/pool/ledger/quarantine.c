#include "pool/ledger/quarantine.h"

#include "pool/pool.h"

enum {
    MOST_BLOCKS = 16384,
    MEMORY_SHARE = 16
};

static void release_oldest(sp_pool_t *pool)
{
    sp_quarantine_t *quarantine = &pool->quarantine;
    sp_use_t *use = quarantine->oldest;
    quarantine->oldest = use->next;
    quarantine->blocks--;
    quarantine->bytes -= sp_range_size(use->block);
    use->next = NULL;
    sp_use_end(pool, use);
}

/* The newest block stays whatever its size. */
void sp_quarantine_add(sp_pool_t *pool, sp_use_t *use)
{
    SP_ASSERT_LOCKED(pool);
    sp_quarantine_t *quarantine = &pool->quarantine;
    uint64_t most_bytes = sp_allowance_could_have(&pool->allowance) / MEMORY_SHARE;
    uint64_t size = sp_range_size(use->block);
    while (quarantine->oldest &&
           (quarantine->blocks == MOST_BLOCKS || quarantine->bytes + size > most_bytes))
        release_oldest(pool);
    *(quarantine->oldest ? &quarantine->newest->next : &quarantine->oldest) = use;
    quarantine->newest = use;
    quarantine->blocks++;
    quarantine->bytes += size;
}

void sp_quarantine_lift(sp_pool_t *pool)
{
    SP_ASSERT_LOCKED(pool);
    while (pool->quarantine.oldest)
        release_oldest(pool);
}
