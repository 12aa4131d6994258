#include "pool/ledger/arena.h"

#include "base/clock.h"
#include "base/meta.h"
#include "pool/pool.h"

/* How many arenas each opening looks at for one to reuse. */
enum {
    REUSE_PROBES = 8
};

uint64_t sp_arena_cut(sp_arena_t *arena, sp_range_t *range, sp_shape_t shape)
{
    range = sp_cache_carve(&arena->cache, range, sp_cache_round(shape.size), shape.alignment);
    return range ? sp_arena_issue(arena, range, shape.size) : 0;
}

uint64_t sp_arena_carve(sp_arena_t *arena, uint64_t requested, uint64_t alignment)
{
    sp_shape_t shape = {.size = requested, .alignment = alignment};
    uint64_t size = sp_cache_round(shape.size);
    sp_range_t *range = sp_cache_find(&arena->cache, size);
    if (SP_UNLIKELY(range && sp_range_gap(range, shape.alignment) + size > sp_range_size(range)))
        range = sp_cache_find_for(&arena->cache, size, sp_shape_span(shape));
    return range ? sp_arena_cut(arena, range, shape) : 0;
}

void sp_arena_adopt(sp_arena_t *arena, sp_range_t *block)
{
    SP_ADD(arena->pool->any_stream.freed_elsewhere, sp_range_size(block));
    sp_arena_lock(arena);
    arena->origin.live += sp_range_size(block);
    SP_RELEASE(block->origin, &arena->origin);
    sp_arena_unlock(arena);
}

/* ---- Accounting ---- */

void sp_arena_note_activity(sp_arena_t *arena)
{
    if (arena->last_active != arena->pool->totals.refills)
        arena->last_active_at = sp_now();
    arena->last_active = arena->pool->totals.refills;
}

/* The pool's live bytes were highest when this arena's cache was lowest. */
static void account(sp_arena_t *arena)
{
    sp_pool_t *pool = arena->pool;
    SP_ASSERT_LOCKED(pool);
    uint64_t cached_by_others = pool->totals.cached_in_arenas - arena->accounted_cached;
    sp_totals_note_peak(pool, cached_by_others + sp_min(arena->fewest_cached, arena->cache.bytes));
    arena->accounted_cached = arena->cache.bytes;
    pool->totals.cached_in_arenas = cached_by_others + arena->cache.bytes;
    if (arena->accounted_allocations != arena->origin.allocations)
        sp_arena_note_activity(arena);
    pool->totals.allocations += sp_less(arena->origin.allocations, arena->accounted_allocations);
    arena->accounted_allocations = arena->origin.allocations;
}

void sp_arena_lock_and_account(sp_arena_t *arena)
{
    sp_arena_lock(arena);
    account(arena);
}

void sp_arena_account_and_unlock(sp_arena_t *arena)
{
    arena->fewest_cached = arena->cache.bytes;
    if (!sp_arena_has_many_holes(arena))
        arena->budget.for_many_holes = 0;
    account(arena);
    sp_arena_unlock(arena);
}

bool sp_arena_may_hold_a_chunk(sp_arena_t *arena)
{
    const sp_heap_t *heaps = arena->cache.heaps;
    sp_arena_lock_and_account(arena);
    bool may = !sp_arena_has_many_holes(arena) &&
               (heaps[SP_TIER_COARSE].bytes || sp_heap_largest(&heaps[SP_TIER_FINE]) >= SP_PAGE);
    sp_arena_account_and_unlock(arena);
    return may;
}

/* ---- Opening ---- */

/*
 * Readies the arena for another stream, if nothing needs the arena any more. Live blocks point at
 * their origin, so that a detached free can follow the allocating stream. Those blocks stand in the
 * way of reuse only while that stream may still have work.
 */
static bool vacate(sp_arena_t *arena)
{
    sp_origin_t *origin = &arena->origin;
    if (arena->references || !sp_batch_list_is_empty(&arena->batches))
        return false;
    sp_arena_lock_and_account(arena);
    bool vacant = !arena->cache.bytes && (arena->life == SP_LIFE_CLOSED || !sp_origin_live(origin));
    if (vacant) {
        SP_ASSERT(!arena->owed && !arena->bindings);
        arena->pool->arenas.past_allocations += origin->allocations;
        arena->pool->arenas.past_frees += origin->frees;
        origin->allocations = origin->frees = origin->refills = arena->held_until = 0;
        origin->peak_live = sp_origin_live(origin);
        sp_list_remove(&arena->in_bucket);
    }
    sp_arena_account_and_unlock(arena);
    return vacant;
}

/* Rotates the list while looking, so that every arena has its turn. */
static sp_arena_t *find_vacant(sp_arenas_t *arenas)
{
    for (size_t probe = 0; probe < sp_min(REUSE_PROBES, arenas->count); probe++) {
        sp_arena_t *arena = sp_arena_at(arenas->all.next);
        sp_list_remove(&arena->in_pool);
        sp_list_append(&arenas->all, &arena->in_pool);
        if (vacate(arena))
            return arena;
    }
    return NULL;
}

static sp_arena_t *create(sp_pool_t *pool)
{
    sp_arena_t *arena = sp_meta_alloc(sizeof *arena);
    if (!arena)
        return NULL;
    arena->origin = (sp_origin_t){.pool = pool, .arena = arena, .context_id = pool->context.id};
    arena->pool = pool;
    sp_list_init(&arena->in_bucket);
    sp_list_append(&pool->arenas.all, &arena->in_pool);
    pool->arenas.count++;
    return arena;
}

sp_arena_t *sp_arena_open(sp_pool_t *pool, sp_stream_t stream)
{
    SP_ASSERT_LOCKED(pool);
    sp_arena_t *arena = find_vacant(&pool->arenas);
    if (!arena && !(arena = create(pool)))
        return NULL;
    arena->stream = stream;
    arena->references = 1;
    sp_arena_note_activity(arena);
    arena->life = SP_LIFE_RUNNING;
    arena->suspicion = (sp_suspicion_t){0};
    sp_batch_list_init(&arena->batches, arena);
    sp_budget_reset(arena);
    return arena;
}

sp_arena_t *sp_arena_of_stream(sp_pool_t *pool, sp_stream_t stream)
{
    sp_list_t *bucket = &pool->arenas.buckets[stream.id % SP_ARENA_BUCKETS];
    SP_LIST_EACH (link, bucket) {
        sp_arena_t *arena = SP_LIST_ITEM(link, sp_arena_t, in_bucket);
        if (arena->stream.id == stream.id) {
            sp_arena_retain_locked(arena);
            return arena;
        }
    }
    SP_STORE(pool->arenas.any_explicit, true);
    sp_arena_t *arena = sp_arena_open(pool, stream);
    if (arena)
        sp_list_prepend(bucket, &arena->in_bucket);
    return arena;
}

/* ---- References ---- */

void sp_arena_retain_locked(sp_arena_t *arena)
{
    SP_ASSERT_LOCKED(arena->pool);
    arena->references++;
}

void sp_arena_release_locked(sp_arena_t *arena)
{
    SP_ASSERT_LOCKED(arena->pool);
    SP_ASSERT(arena->references > 0);
    arena->references--;
}

void sp_arena_bind(sp_arena_t *arena)
{
    sp_arena_retain_locked(arena);
    arena->bindings++;
    sp_budget_earn(arena, 0);
}

bool sp_arena_unbind(sp_arena_t *arena)
{
    SP_ASSERT_LOCKED(arena->pool);
    bool bound = arena->bindings > 0;
    arena->bindings -= bound;
    return bound;
}

void sp_arena_retain(sp_arena_t *arena)
{
    if (!arena)
        return;
    sp_pool_lock(arena->pool);
    sp_arena_retain_locked(arena);
    sp_pool_unlock(arena->pool);
}

void sp_arena_release(sp_arena_t *arena)
{
    if (!arena)
        return;
    sp_pool_lock(arena->pool);
    sp_arena_release_locked(arena);
    sp_pool_unlock(arena->pool);
}
