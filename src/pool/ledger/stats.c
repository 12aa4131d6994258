#include "pool/ledger/stats.h"

#include "pool/pool.h"

/* The blocks for any stream and the deferred frees are shown as if each had an arena. */
enum {
    ROWS_WITHOUT_AN_ARENA = 2
};

streampool_stats_t sp_stats_collect(sp_pool_t *pool)
{
    SP_ASSERT_LOCKED(pool);
    uint64_t allocations = pool->arenas.past_allocations + pool->any_stream.allocations;
    uint64_t frees = pool->arenas.past_frees + pool->any_stream.frees + pool->deferred.frees;
    SP_LIST_EACH (link, &pool->arenas.all) {
        sp_arena_t *arena = sp_arena_at(link);
        sp_arena_lock_and_account(arena);
        allocations += arena->origin.allocations;
        frees += arena->origin.frees;
        sp_arena_account_and_unlock(arena);
    }
    /* A block that moves between two arenas during the walk can be seen in both. */
    uint64_t not_pending = sp_totals_reserved(pool) - pool->totals.pending;
    uint64_t cached =
        sp_min(sp_totals_in_reserve(pool) + pool->totals.cached_in_arenas, not_pending);
    return (streampool_stats_t){
        .context_id = pool->context.id,
        .device = pool->device,
        .live_bytes = not_pending - cached,
        .cached_bytes = cached,
        .pending_bytes = pool->totals.pending,
        .reserved_bytes = sp_totals_reserved(pool),
        .peak_live_bytes = pool->totals.peak_live,
        .peak_reserved_bytes = pool->totals.peak_reserved,
        .allocations = allocations,
        .frees = frees,
        .failed_allocations = pool->totals.failed_allocations,
        .arenas = pool->arenas.count + ROWS_WITHOUT_AN_ARENA,
        .slabs_taken = pool->totals.growths,
        .slabs_returned = pool->totals.returns,
        .fences_recorded = pool->batches.fences_recorded,
        .fence_queries = pool->batches.fence_queries,
        .fence_waits = pool->batches.fence_waits,
        .context_syncs = SP_LOAD(pool->waits.count),
        .exported_bytes = pool->slabs.marked_bytes,
        .paged_bytes = pool->pages.bytes,
        .overflow_bytes = pool->pages.overflow_bytes,
        .peak_overflow_bytes = pool->totals.peak_overflow,
    };
}

uint64_t sp_stats_live_on_device(sp_pool_t *pool)
{
    uint64_t overflowed = pool->pages.overflow_bytes - pool->pages.free[SP_TIER_OVERFLOW].bytes;
    return sp_less(sp_stats_collect(pool).live_bytes, overflowed);
}

bool sp_stats_any_unswept(sp_pool_t *pool)
{
    SP_LIST_EACH (link, &pool->arenas.all) {
        sp_arena_lock_and_account(sp_arena_at(link));
        sp_arena_account_and_unlock(sp_arena_at(link));
    }
    return pool->totals.cached_in_arenas || sp_pending_sweepable(pool);
}

/* A short range in the coarse tier serves no block. */
static uint64_t largest_in(const sp_heap_t *tiers)
{
    uint64_t coarse = sp_heap_largest(&tiers[SP_TIER_COARSE]);
    return sp_max(sp_heap_largest(&tiers[SP_TIER_FINE]), coarse >= SP_TIER_LARGE ? coarse : 0);
}

uint64_t sp_stats_largest_free(sp_pool_t *pool)
{
    uint64_t largest =
        sp_max(sp_heap_largest(&pool->reserve.heap), sp_heap_largest(&pool->slabs.on_offer));
    largest = sp_max(largest, largest_in(pool->pages.free));
    SP_LIST_EACH (link, &pool->arenas.all) {
        sp_arena_t *arena = sp_arena_at(link);
        sp_arena_lock_and_account(arena);
        largest = sp_max(largest, largest_in(arena->cache.heaps));
        sp_arena_account_and_unlock(arena);
    }
    return largest;
}

/* ---- Rows ---- */

static streampool_arena_stats_t row_of_origin(sp_origin_t *origin, streampool_arena_kind_t kind)
{
    return (streampool_arena_stats_t){.kind = kind,
                                      .live_bytes = sp_origin_live(origin),
                                      .peak_live_bytes = origin->peak_live,
                                      .allocations = origin->allocations,
                                      .frees = origin->frees,
                                      .refills = origin->refills};
}

static streampool_arena_stats_t with_batches(streampool_arena_stats_t row, sp_batch_list_t *list)
{
    row.pending_bytes += sp_batch_list_bytes(list);
    row.fences_recorded = list->fences_recorded;
    row.fence_waits = list->fence_waits;
    return row;
}

static streampool_arena_stats_t row_of_arena(sp_arena_t *arena)
{
    const sp_stream_t *stream = &arena->stream;
    sp_arena_lock_and_account(arena);
    streampool_arena_stats_t row = row_of_origin(&arena->origin, stream->kind);
    row.id = stream->kind == STREAMPOOL_ARENA_THREAD ? stream->thread_id : stream->id;
    row.cached_bytes = arena->cache.bytes;
    sp_arena_account_and_unlock(arena);
    return with_batches(row, &arena->batches);
}

static streampool_arena_stats_t row_of_deferred(sp_deferred_t *deferred)
{
    streampool_arena_stats_t row = {.kind = STREAMPOOL_ARENA_DEFERRED,
                                    .pending_bytes = deferred->gathered.bytes,
                                    .frees = deferred->frees};
    return with_batches(row, &deferred->batches);
}

static streampool_arena_stats_t row_of_capture(const sp_capture_t *capture)
{
    return (streampool_arena_stats_t){
        .kind = STREAMPOOL_ARENA_CAPTURE, .id = capture->id, .pending_bytes = capture->bytes};
}

static void emit(streampool_arena_stats_t row,
                 void (*take)(void *, const streampool_arena_stats_t *), void *data)
{
    row.reserved_bytes = row.live_bytes + row.cached_bytes + row.pending_bytes;
    take(data, &row);
}

void sp_stats_list_rows(sp_pool_t *pool, void (*take)(void *, const streampool_arena_stats_t *),
                        void *data)
{
    SP_ASSERT_LOCKED(pool);
    emit(row_of_origin(&pool->any_stream, STREAMPOOL_ARENA_SYNC), take, data);
    emit(row_of_deferred(&pool->deferred), take, data);
    SP_LIST_EACH (link, &pool->arenas.all)
        emit(row_of_arena(sp_arena_at(link)), take, data);
    SP_LIST_EACH (link, &pool->captures.kept)
        emit(row_of_capture(sp_capture_at(link)), take, data);
}

void sp_stats_reset_peaks(sp_pool_t *pool)
{
    pool->any_stream.peak_live = sp_origin_live(&pool->any_stream);
    SP_LIST_EACH (link, &pool->arenas.all) {
        sp_arena_t *arena = sp_arena_at(link);
        sp_arena_lock_and_account(arena);
        arena->origin.peak_live = sp_origin_live(&arena->origin);
        sp_arena_account_and_unlock(arena);
    }
    pool->totals.peak_live = sp_stats_collect(pool).live_bytes;
    pool->totals.peak_reserved = sp_totals_reserved(pool);
    pool->totals.peak_overflow = pool->pages.overflow_bytes;
}
