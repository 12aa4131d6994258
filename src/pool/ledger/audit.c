#include "pool/ledger/audit.h"

#include "pool/pool.h"
#include "range/map.h"

typedef struct audit {
    const char *fault;
    uint64_t pending; /* in the ranges seen so far; blocks that wait for their uses come on top */
} audit_t;

static void report(audit_t *audit, const char *fault)
{
    audit->fault = audit->fault ? audit->fault : fault;
}

static void require(audit_t *audit, bool holds, const char *fault)
{
    report(audit, holds ? NULL : fault);
}

static uint64_t check_pending_ranges(audit_t *audit, const sp_range_t *ranges)
{
    uint64_t bytes = 0;
    for (; ranges; ranges = ranges->next) {
        require(audit, !SP_LOAD(ranges->origin), "a pending range is live");
        bytes += sp_range_size(ranges);
    }
    audit->pending += bytes;
    return bytes;
}

static void check_uses(audit_t *audit, const sp_use_t *uses)
{
    for (; uses; uses = uses->next)
        require(audit,
                uses->block_is_freed && uses->block->uses_left && !SP_LOAD(uses->block->origin),
                "a use waits for a block that is not pending");
}

static void check_parcel(audit_t *audit, const sp_parcel_t *parcel)
{
    require(audit, check_pending_ranges(audit, parcel->ranges) == parcel->bytes,
            "a parcel's byte count is wrong");
    check_uses(audit, parcel->uses);
}

static void check_batches(audit_t *audit, sp_pool_t *pool)
{
    size_t count = 0;
    SP_LIST_EACH (list_link, &pool->batches.busy) {
        sp_batch_list_t *list = sp_batch_list_at(list_link);
        uint64_t serial = 0;
        SP_LIST_EACH (link, &list->batches) {
            const sp_batch_t *batch = sp_batch_at(link);
            require(audit, batch->list == list && batch->serial > serial, "a batch is misplaced");
            require(audit, batch->recorded || !batch->can_be_taken_over,
                    "a batch with no fence is on offer");
            check_parcel(audit, &batch->parcel);
            serial = batch->serial;
            count++;
        }
        require(audit, serial, "an empty list of batches counts as busy");
    }
    require(audit, count == pool->batches.count, "the count of batches is wrong");
    check_parcel(audit, &pool->batches.swept);
    check_parcel(audit, &pool->deferred.gathered);
}

static void check_arenas(audit_t *audit, sp_pool_t *pool)
{
    uint64_t cached = 0;
    SP_LIST_EACH (link, &pool->arenas.all) {
        sp_arena_t *arena = sp_arena_at(link);
        sp_arena_lock(arena);
        report(audit, sp_cache_check(&arena->cache));
        check_uses(audit, arena->owed);
        require(audit, arena->life != SP_LIFE_CLOSED || (!arena->cache.bytes && !arena->owed),
                "a closed arena holds memory");
        sp_arena_unlock(arena);
        require(audit, arena->references >= arena->bindings, "a binding has no reference");
        cached += arena->accounted_cached;
    }
    require(audit, cached == pool->totals.cached_in_arenas, "the arenas' total is wrong");
}

static void check_captures(audit_t *audit, sp_pool_t *pool)
{
    uint64_t total = 0;
    SP_LIST_EACH (link, &pool->captures.kept) {
        const sp_capture_t *capture = sp_capture_at(link);
        uint64_t bytes = check_pending_ranges(audit, capture->loose) + sp_use_bytes(capture->held);
        check_uses(audit, capture->held);
        for (const sp_lane_t *lane = capture->lanes; lane; lane = lane->next) {
            report(audit, sp_cache_check(&lane->cache));
            audit->pending += lane->cache.bytes;
            bytes += lane->cache.bytes;
        }
        require(audit, capture->keepers && bytes == capture->bytes, "a capture's count is wrong");
        total += bytes;
    }
    require(audit, total == pool->captures.bytes, "the captures' total is wrong");
}

static void check_slab_states(audit_t *audit, sp_pool_t *pool)
{
    const sp_slabs_t *slabs = &pool->slabs;
    uint64_t idle = 0;
    uint64_t rests = 0;
    uint64_t strandable = 0;
    report(audit, sp_heap_check(&slabs->on_offer));
    SP_LIST_EACH (link, &pool->slabs.all) {
        const sp_slab_t *slab = sp_slab_at(link);
        bool is_idle = slab->state == SP_SLAB_IDLE;
        require(audit, sp_slab_find(pool, slab->memory.start, 1) == slab, "a slab is not indexed");
        require(audit,
                sp_heap_has_chain(&slabs->on_offer, slab->first) == (is_idle && !slab->spent),
                "the wrong slabs are on offer");
        require(audit, slab == slabs->initial || sp_slab_is_idle(pool, slab) == is_idle,
                "a split slab has become idle unnoticed");
        require(audit, !slab->rest || slab->state == SP_SLAB_WHOLE, "a rest was not given back");
        idle += is_idle ? slab->memory.size : 0;
        rests += slab->rest ? sp_range_size(slab->rest) : 0;
        strandable += slab->strandable;
    }
    require(audit,
            idle == slabs->idle_bytes && rests == slabs->rest_bytes &&
                strandable == slabs->strandable_bytes,
            "the totals of the slabs' states are wrong");
}

static void check_pages(audit_t *audit, const sp_pages_t *pages)
{
    uint64_t bytes = 0;
    uint64_t overflow = 0;
    for (sp_tier_t tier = 0; tier <= SP_TIER_OVERFLOW; tier++) {
        report(audit, sp_heap_check(&pages->free[tier]));
        report(audit, sp_heap_check(&pages->vacant[tier]));
    }
    for (const sp_space_t *space = pages->spaces; space; space = space->next) {
        SP_SPACE_EACH_RUN (run, space) {
            bytes += run.size;
            overflow += space->tier == SP_TIER_OVERFLOW ? run.size : 0;
        }
    }
    require(audit, bytes == pages->bytes && overflow == pages->overflow_bytes,
            "the totals of the chunks are wrong");
}

const char *sp_audit(sp_pool_t *pool)
{
    SP_ASSERT_LOCKED(pool);
    audit_t audit = {sp_heap_check(&pool->reserve.heap), 0};
    if (!SP_LOAD(pool->retired)) {
        check_slab_states(&audit, pool);
        check_pages(&audit, &pool->pages);
    }
    check_batches(&audit, pool);
    check_arenas(&audit, pool);
    check_captures(&audit, pool);
    require(&audit, audit.pending + pool->loans.bytes <= pool->totals.pending,
            "more is pending than the total says");
    return audit.fault;
}

/* ---- At rest ---- */

/* Returns the chain's live bytes. */
static uint64_t check_chain(audit_t *audit, sp_range_t *first, sp_run_t addresses)
{
    uint64_t address = addresses.start;
    uint64_t live = 0;
    const sp_range_t *left = NULL;
    for (sp_range_t *range = first; range; left = range, range = sp_range_right(range)) {
        bool is_live = SP_LOAD(range->origin) != NULL;
        require(audit, sp_range_start(range) == address && SP_LOAD(range->left) == left,
                "a chain's ranges do not follow each other");
        require(audit, sp_map_find(address) == (is_live ? range : NULL),
                "the map disagrees with a range");
        require(audit, !is_live || sp_tier_of(range) <= sp_tier_for(sp_range_size(range)),
                "a small block lies in the coarse tier");
        live += is_live ? sp_range_size(range) : 0;
        address = sp_range_end(range);
    }
    require(audit, address == sp_run_end(addresses), "a chain's ranges do not fill its addresses");
    return live;
}

/* Exactly the addresses that are not vacant have chunks. */
static void check_table(audit_t *audit, const sp_pages_t *pages, const sp_space_t *space)
{
    sp_run_t mapped = sp_space_next_mapped(space, space->addresses.start);
    for (const sp_range_t *range = space->first; range; range = sp_range_right(range)) {
        uint64_t start = sp_range_start(range);
        if (mapped.size && start >= sp_run_end(mapped))
            mapped = sp_space_next_mapped(space, start);
        bool has_chunks = start >= mapped.start && sp_range_end(range) <= sp_run_end(mapped);
        bool has_none = !mapped.size || sp_range_end(range) <= mapped.start;
        require(audit, sp_heap_has(&pages->vacant[space->tier], range) ? has_none : has_chunks,
                "the table of chunks disagrees with a range");
    }
}

const char *sp_audit_at_rest(sp_pool_t *pool)
{
    audit_t audit = {sp_audit(pool), 0};
    uint64_t in_slabs = 0;
    uint64_t live_in_chains = 0;
    SP_LIST_EACH (link, &pool->slabs.all) {
        const sp_slab_t *slab = sp_slab_at(link);
        in_slabs += slab->memory.size;
        live_in_chains +=
            check_chain(&audit, slab->first, (sp_run_t){slab->memory.start, slab->memory.size});
    }
    for (const sp_space_t *space = pool->pages.spaces; space; space = space->next) {
        live_in_chains += check_chain(&audit, space->first, space->addresses);
        check_table(&audit, &pool->pages, space);
    }
    uint64_t live_at_origins = sp_origin_live(&pool->any_stream);
    SP_LIST_EACH (link, &pool->arenas.all) {
        sp_arena_lock_and_account(sp_arena_at(link));
        live_at_origins += sp_origin_live(&sp_arena_at(link)->origin);
        sp_arena_account_and_unlock(sp_arena_at(link));
    }
    uint64_t free_bytes =
        sp_totals_in_reserve(pool) + pool->totals.cached_in_arenas + pool->totals.pending;
    require(&audit, in_slabs == pool->slabs.bytes, "the slabs' total is wrong");
    require(&audit,
            live_in_chains == live_at_origins &&
                live_in_chains + free_bytes == sp_totals_reserved(pool),
            "bytes were lost, or are counted twice");
    return audit.fault;
}
