#include "pool/ledger/patience.h"

#include "pool/pool.h"

enum {
    PATIENT_LOOKS = 10,
    /* A smaller share of the pages costs little to map again. */
    NOTABLE_SHARE = 16
};

bool sp_patience_has_run_out(sp_pool_t *pool)
{
    SP_ASSERT_LOCKED(pool);
    sp_patience_t *patience = &pool->patience;
    bool came_back = pool->pages.bytes >= patience->halfway;
    if (patience->halfway && (came_back || ++patience->looks_away == PATIENT_LOOKS))
        *patience = (sp_patience_t){.is_patient = came_back};
    return !patience->is_patient || ++patience->looks_passed % PATIENT_LOOKS == 0;
}

void sp_patience_note_return(sp_pool_t *pool, uint64_t pages_before)
{
    SP_ASSERT_LOCKED(pool);
    uint64_t returned = sp_less(pages_before, pool->pages.bytes);
    if (returned > pages_before / NOTABLE_SHARE) {
        pool->patience.halfway = pages_before - returned / 2;
        pool->patience.looks_away = 0;
    }
}
