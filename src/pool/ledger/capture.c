#include "pool/ledger/capture.h"

#include "base/meta.h"
#include "pool/pool.h"

sp_capture_t *sp_capture_open(sp_pool_t *pool)
{
    SP_ASSERT_LOCKED(pool);
    sp_capture_t *capture = sp_meta_alloc(sizeof *capture);
    if (capture) {
        *capture = (sp_capture_t){.pool = pool, .keepers = 1, .references = 1};
        sp_list_prepend(&pool->captures.kept, &capture->link);
    }
    return capture;
}

sp_capture_t *sp_capture_find(sp_pool_t *pool, cuuint64_t id)
{
    SP_ASSERT_LOCKED(pool);
    SP_LIST_EACH (link, &pool->captures.kept) {
        sp_capture_t *capture = sp_capture_at(link);
        if (capture->id == id && !capture->graph_is_gone)
            return capture;
    }
    return NULL;
}

void sp_capture_retain(sp_capture_t *capture)
{
    SP_ASSERT_LOCKED(capture->pool);
    capture->references++;
}

void sp_capture_release(sp_capture_t *capture)
{
    SP_ASSERT_LOCKED(capture->pool);
    if (--capture->references == 0)
        sp_meta_free(capture);
}

static void count_held(sp_capture_t *capture, uint64_t bytes)
{
    SP_ASSERT_LOCKED(capture->pool);
    SP_ASSERT(capture->keepers > 0);
    capture->bytes += bytes;
    capture->pool->captures.bytes += bytes;
}

void sp_capture_count_given_up(sp_capture_t *capture, uint64_t bytes)
{
    SP_ASSERT(capture->bytes >= bytes);
    capture->bytes -= bytes;
    capture->pool->captures.bytes -= bytes;
}

void sp_capture_hold(sp_capture_t *capture, sp_use_t *use)
{
    count_held(capture, sp_range_size(use->block));
    use->next = capture->held;
    capture->held = use;
}

/* ---- Reuse within the graph ---- */

sp_lane_t *sp_capture_find_lane(sp_capture_t *capture, CUstream stream)
{
    sp_lane_t *lane = capture->lanes;
    while (lane && (lane->stream != stream || !pthread_equal(lane->thread, pthread_self())))
        lane = lane->next;
    return lane;
}

sp_lane_t *sp_capture_add_lane(sp_capture_t *capture, CUstream stream)
{
    sp_lane_t *lane = sp_meta_alloc(sizeof *lane);
    if (lane) {
        lane->next = capture->lanes;
        lane->stream = stream;
        lane->thread = pthread_self();
        capture->lanes = lane;
    }
    return lane;
}

static void add_loose(sp_capture_t *capture, sp_range_t *range)
{
    capture->loose_bytes += sp_range_size(range);
    sp_range_push(&capture->loose, range);
}

void sp_capture_put(sp_capture_t *capture, sp_lane_t *lane, sp_range_t *block)
{
    sp_pending_begin(capture->pool, sp_range_size(block));
    count_held(capture, sp_range_size(block));
    capture->frees++;
    if (lane)
        sp_cache_insert(&lane->cache, block);
    else
        add_loose(capture, block);
}

uint64_t sp_capture_issue(sp_capture_t *capture, sp_lane_t *lane, sp_shape_t shape)
{
    sp_pool_t *pool = capture->pool;
    sp_range_t *range = sp_cache_find_for(&lane->cache, shape.size, sp_shape_span(shape));
    if (range)
        range = sp_cache_carve(&lane->cache, range, sp_cache_round(shape.size), shape.alignment);
    if (!range)
        return 0;
    sp_pending_end(pool, sp_range_size(range));
    sp_capture_count_given_up(capture, sp_range_size(range));
    sp_totals_note_peak(pool, pool->totals.cached_in_arenas);
    return sp_origin_issue(&pool->any_stream, range, shape.size);
}

uint64_t sp_capture_bytes_elsewhere(const sp_capture_t *capture, const sp_lane_t *lane)
{
    uint64_t bytes = capture->loose_bytes;
    for (const sp_lane_t *other = capture->lanes; other; other = other->next)
        bytes += other == lane ? 0 : other->cache.bytes;
    return bytes;
}

void sp_capture_loosen(sp_capture_t *capture, sp_lane_t *lane)
{
    SP_ASSERT_LOCKED(capture->pool);
    sp_range_t *ranges = sp_cache_evict(&lane->cache, (sp_keep_t){0});
    for (sp_range_t *range; (range = sp_range_pop(&ranges));)
        add_loose(capture, range);
}

void sp_capture_gather(sp_capture_t *capture, sp_lane_t *lane)
{
    for (sp_lane_t *other = capture->lanes; other; other = other->next)
        if (other != lane)
            sp_capture_loosen(capture, other);
    for (sp_range_t *range; (range = sp_range_pop(&capture->loose));)
        sp_cache_insert(&lane->cache, range);
    capture->loose_bytes = 0;
}
