#include "pool/context/retire.h"

#include "base/meta.h"
#include "pool/ledger/registry.h"
#include "pool/pool.h"
#include "store/paged.h"
#include "trace/trace.h"

static sp_space_t *take_space(sp_pool_t *pool)
{
    sp_pool_lock(pool);
    sp_space_t *space = sp_space_take_unneeded(pool);
    sp_pool_unlock(pool);
    return space;
}

/* A context that has ended has no work left, so its chunks can go at once. */
void sp_retire_spaces(sp_pool_t *pool)
{
    for (sp_space_t *space; (space = take_space(pool));) {
        SP_SPACE_EACH_RUN (run, space) {
            sp_trace_pages(SP_ACTION_UNMAP, run.start, run.size, space->tier == SP_TIER_OVERFLOW);
            sp_paged_unmap(run.start, run.size);
        }
        sp_paged_unreserve(space->addresses.start, space->addresses.size);
        sp_meta_free(space);
    }
}

void sp_retire_hold_off(sp_pool_t *pool)
{
    SP_ASSERT_LOCKED(pool);
    pool->pages.movers++;
}

void sp_retire_allow_unlocking(sp_pool_t *pool)
{
    SP_ASSERT_LOCKED(pool);
    if (--pool->pages.movers || !sp_pool_is_retired(pool))
        return;
    sp_pool_unlock(pool);
    sp_retire_spaces(pool);
    sp_pool_lock(pool);
}

/* A host callback may not call the driver, and leaves the pages to the idle thread. */
void sp_pool_retire(sp_pool_t *pool)
{
    sp_registry_retire(pool);
    if (!sp_in_host_callback())
        sp_retire_spaces(pool);
}
