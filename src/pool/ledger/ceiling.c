#include "pool/ledger/ceiling.h"

#include "pool/pool.h"

enum {
    /* The ceiling lies this share above the peak, and one more for each busy arena past a few. */
    MARGIN_SHARE = 32,
    FEW_ARENAS = 5,
    MOST_MARGINS = 11,
    /* Where exchanging is known to gain little, the ceiling lies at least this many margins up. */
    GENEROUS_MARGINS = 5,
    /* A smaller rise of the peak does not count as one. */
    RISE_SHARE = 1024,
    /* However long the demand took to rise, it is steady after this many refills. */
    LONGEST_PATIENCE = 4096,
    /* It has long been steady after this many allocations with no rise by the second share. */
    STEADY_ALLOCATIONS = 32768,
    LEAP_SHARE = 6,
    /* The pool has room while this share is free of the most that the pool could reserve. */
    ROOM_SHARE = 4
};

/* The mark is renewed now and then, so that a slow creep never adds up to a leap. */
static void watch_for_leaps(sp_ceiling_t *ceiling, uint64_t demand, uint64_t allocations)
{
    bool leaps = demand > ceiling->mark + ceiling->mark / LEAP_SHARE;
    if (leaps)
        ceiling->leapt_at = allocations;
    if (leaps || allocations > ceiling->marked_at + STEADY_ALLOCATIONS) {
        ceiling->mark = sp_max(ceiling->peak, demand);
        ceiling->marked_at = allocations;
    }
}

void sp_ceiling_note_demand(sp_pool_t *pool, uint64_t span)
{
    SP_ASSERT_LOCKED(pool);
    sp_ceiling_t *ceiling = &pool->ceiling;
    const sp_pages_t *pages = &pool->pages;
    uint64_t mapped = sp_pages_on_device(pages);
    uint64_t demand = sp_min(sp_totals_live(pool), mapped - sp_pages_free_bytes(pages)) + span;
    if (demand > ceiling->peak + ceiling->peak / RISE_SHARE)
        ceiling->rose_at = pool->totals.refills;
    watch_for_leaps(ceiling, demand, pool->totals.allocations);
    ceiling->peak = sp_max(ceiling->peak, demand);
    ceiling->most_mapped = sp_max(ceiling->most_mapped, mapped);
}

bool sp_ceiling_is_long_steady(const sp_pool_t *pool)
{
    return pool->budgets.admitted > 1 &&
           pool->totals.allocations > pool->ceiling.leapt_at + STEADY_ALLOCATIONS;
}

bool sp_ceiling_gives_way(const sp_pool_t *pool)
{
    const sp_ceiling_t *ceiling = &pool->ceiling;
    uint64_t patience = sp_min((ceiling->rose_at - ceiling->started_at) / 8 * 7, LONGEST_PATIENCE);
    uint64_t could_have = sp_allowance_could_have(&pool->allowance);
    bool steady =
        pool->totals.refills > ceiling->rose_at + patience || sp_ceiling_is_long_steady(pool);
    return steady && sp_allowance_room(pool) >= could_have / ROOM_SHARE;
}

static uint64_t count_margins(const sp_pool_t *pool)
{
    uint64_t for_arenas = sp_min(1 + sp_less(pool->budgets.admitted, FEW_ARENAS), MOST_MARGINS);
    bool generous = pool->allowance.limited || pool->ceiling.was_too_low;
    return sp_max(for_arenas, generous ? GENEROUS_MARGINS : 0);
}

static uint64_t margin_above_peak(const sp_pool_t *pool)
{
    uint64_t peak = pool->ceiling.peak;
    if (!sp_ceiling_gives_way(pool))
        return peak / MARGIN_SHARE * count_margins(pool);
    return sp_max(sp_ceiling_is_long_steady(pool) ? peak / 4 * 3 : peak, 2 * pool->budgets.base);
}

uint64_t sp_ceiling_excess(const sp_pool_t *pool, uint64_t size)
{
    const sp_ceiling_t *ceiling = &pool->ceiling;
    uint64_t height = sp_max(ceiling->peak + margin_above_peak(pool), ceiling->most_mapped);
    uint64_t above =
        sp_less(sp_pages_on_device(&pool->pages) + size, height + pool->pages.leaving_bytes);
    return sp_max(above, sp_less(size, sp_allowance_room(pool)));
}

void sp_ceiling_note_exchange(sp_pool_t *pool, uint64_t bytes)
{
    SP_ASSERT_LOCKED(pool);
    pool->ceiling.exchanged += bytes;
}

void sp_ceiling_restart(sp_pool_t *pool)
{
    SP_ASSERT_LOCKED(pool);
    sp_ceiling_t *ceiling = &pool->ceiling;
    bool is_emptied = pool->pages.bytes == pool->pages.leaving_bytes;
    bool was_too_low = ceiling->was_too_low || ceiling->exchanged > ceiling->peak;
    *ceiling = (sp_ceiling_t){.started_at = pool->totals.refills,
                              .rose_at = pool->totals.refills,
                              .was_too_low = was_too_low && !is_emptied};
}
