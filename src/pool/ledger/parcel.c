#include "pool/ledger/parcel.h"

#include "pool/pool.h"

void sp_parcel_add(sp_parcel_t *parcel, sp_range_t *ranges)
{
    for (sp_range_t *range; (range = sp_range_pop(&ranges));) {
        parcel->bytes += sp_range_size(range);
        uint64_t *largest = &parcel->largest[sp_tier_of(range)];
        *largest = sp_max(*largest, sp_range_size(range));
        sp_range_push(&parcel->ranges, range);
    }
}

static sp_range_t *take_ranges(sp_parcel_t *parcel)
{
    sp_range_t *ranges = parcel->ranges;
    *parcel = (sp_parcel_t){.uses = parcel->uses};
    return ranges;
}

void sp_parcel_merge(sp_parcel_t *to, sp_parcel_t *from)
{
    sp_parcel_add(to, take_ranges(from));
    sp_use_move(&to->uses, &from->uses);
}

static void pack_ranges(sp_parcel_t *parcel, sp_arena_t *arena, sp_keep_t keep)
{
    uint64_t before = arena->cache.bytes;
    sp_parcel_add(parcel, sp_cache_evict(&arena->cache, keep));
    uint64_t packed = before - arena->cache.bytes;
    sp_pending_begin(arena->pool, packed);
    arena->budget.handed_back += packed;
}

void sp_parcel_pack_excess(sp_parcel_t *parcel, sp_arena_t *arena)
{
    sp_arena_lock_and_account(arena);
    sp_origin_live(&arena->origin);
    sp_use_move(&parcel->uses, &arena->owed);
    if (sp_arena_is_over_budget(arena)) {
        sp_keep_t keep = sp_budget_keep(arena);
        pack_ranges(parcel, arena, keep);
        if (arena->cache.bytes >= keep.bytes)
            sp_budget_allow_holes(arena);
    }
    sp_arena_account_and_unlock(arena);
}

void sp_parcel_pack_all(sp_parcel_t *parcel, sp_arena_t *arena)
{
    sp_arena_lock_and_account(arena);
    sp_use_move(&parcel->uses, &arena->owed);
    pack_ranges(parcel, arena, (sp_keep_t){0});
    sp_arena_account_and_unlock(arena);
}

void sp_parcel_unpack(sp_parcel_t *parcel, sp_arena_t *arena)
{
    sp_arena_lock_and_account(arena);
    sp_pending_end(arena->pool, parcel->bytes);
    sp_range_t *ranges = take_ranges(parcel);
    for (sp_range_t *range; (range = sp_range_pop(&ranges));)
        sp_cache_insert(&arena->cache, range);
    sp_arena_account_and_unlock(arena);
}

void sp_parcel_settle(sp_parcel_t *parcel, sp_pool_t *pool)
{
    sp_range_t *ranges = take_ranges(parcel);
    for (sp_range_t *range; (range = sp_range_pop(&ranges));)
        sp_reserve_settle(pool, range);
    sp_use_end(pool, parcel->uses);
    parcel->uses = NULL;
}
