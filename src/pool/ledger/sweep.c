#include "pool/ledger/sweep.h"

#include "pool/ledger/audit.h"
#include "pool/pool.h"

uint64_t sp_sweep_begin(sp_pool_t *pool)
{
    SP_ASSERT_SOUND(sp_audit(pool));
    sp_quarantine_lift(pool);
    sp_parcel_t *swept = &pool->batches.swept;
    SP_LIST_EACH (link, &pool->arenas.all) {
        sp_parcel_pack_all(swept, sp_arena_at(link));
        sp_budget_reset(sp_arena_at(link));
    }
    sp_parcel_merge(swept, &pool->deferred.gathered);
    SP_LIST_EACH (list_link, &pool->batches.busy) {
        SP_LIST_EACH (link, &sp_batch_list_at(list_link)->batches)
            sp_parcel_merge(swept, &sp_batch_at(link)->parcel);
    }
    return pool->batches.serial;
}

void sp_sweep_end(sp_pool_t *pool, uint64_t last_serial)
{
    sp_parcel_settle(&pool->batches.swept, pool);
    pool->batches.fences_since_poll = 0;
    SP_LIST_EACH (link, &pool->batches.busy)
        sp_batch_complete_through(pool, sp_batch_list_at(link), last_serial);
}
