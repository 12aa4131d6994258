/*
 * A first reading of the log finds its length and the rows that matter, and a second draws it. The
 * slabs come from the events beside the log or, if it has none, from replaying it on the simulated
 * driver.
 */
#include "cli/report/picture.h"

#include "cli/log/crew.h"
#include "cli/log/player.h"
#include "cli/report/events.h"
#include "cli/report/snapshot.h"
#include "cli/support/complain.h"
#include "cli/support/installed.h"
#include "cli/support/simulator.h"
#include "cli/support/values.h"
#include "pool/private.h"
#include "trace/trace.h"

#include <stdlib.h>
#include <streampool/streampool.h>
#include <string.h>

typedef struct drawing {
    picture_t *picture;
    brief_t brief;
    snapshot_t snapshot;
    sp_pool_t *pool; /* of a replay */

    /* From the first reading. */
    uint64_t last_failure_row;
    bool is_too_wide; /* for a replay with the log's threads and streams */
    int64_t window_end;

    /* At present. */
    instant_t now; /* the latest step's time, and the latest allocation's row */
    ground_t ground;
    uint64_t overflow;
    blocks_t blocks;
    extents_t
        places;     /* by slot: where the blocks lie, which in a replay is not where the log says */
    uint32_t stack; /* of the allocations to come */
} drawing_t;

/* ---- Series ---- */

uint64_t series_peak(const series_t *series)
{
    uint64_t peak = 0;
    for (size_t moment = 0; moment < PICTURE_MOMENTS; moment++)
        peak = sp_max(peak, series->highs[moment]);
    return peak;
}

static void add_to(series_t *series, size_t moment, uint64_t size, bool rises)
{
    series->now = rises ? series->now + size : series->now - size;
    series->highs[moment] = sp_max(series->highs[moment], series->now);
}

static void set_level(series_t *series, size_t moment, uint64_t level)
{
    series->now = 0;
    add_to(series, moment, level, true);
}

static void advance_to(picture_t *picture, size_t moment)
{
    while (picture->moment < sp_min(moment, PICTURE_MOMENTS - 1)) {
        size_t next = ++picture->moment;
        picture->live.highs[next] = picture->live.now;
        picture->reserved.highs[next] = picture->reserved.now;
        for (lane_t *lane = picture->lanes; lane < picture->lanes + PICTURE_LANES; lane++)
            lane->live.highs[next] = lane->live.now;
    }
}

static void advance(picture_t *picture, const step_t *step)
{
    double share = picture->timeless ? (double)(step->row - 1) / (double)picture->rows
                                     : (double)step->time / (double)picture->duration;
    advance_to(picture, (size_t)((share < 1 ? share : 1) * PICTURE_MOMENTS));
}

/* ---- Censuses and the snapshot ---- */

static bool has_window(const drawing_t *drawing)
{
    return drawing->brief.from.is_set || drawing->brief.to.is_set;
}

/* An occasion comes only once. The snapshot ends with the window, if there is one. */
static bool take_census(drawing_t *drawing, occasion_t occasion)
{
    picture_t *picture = drawing->picture;
    bool is_window = occasion == OCCASION_WINDOW;
    if (picture->censuses[occasion].is_taken || (is_window && !has_window(drawing)))
        return true;
    if ((is_window || occasion == OCCASION_END) &&
        !snapshot_finish(&drawing->snapshot, picture->simulated ? NULL : &drawing->ground,
                         &drawing->blocks))
        return false;
    instant_t now = drawing->now;
    if (is_window && drawing->brief.to.is_set)
        now.time = (int64_t)sp_min((uint64_t)drawing->window_end, (uint64_t)picture->duration);
    return census_take(&picture->censuses[occasion], &drawing->blocks, &picture->tree,
                       is_window ? picture->window_start : 0, now);
}

static bool reach_end(drawing_t *drawing)
{
    return take_census(drawing, OCCASION_WINDOW) && take_census(drawing, OCCASION_END);
}

/* Call this before each step, and before the events that precede the step. */
static bool reach_step(drawing_t *drawing, const step_t *step)
{
    advance(drawing->picture, step);
    return step->time <= drawing->window_end || take_census(drawing, OCCASION_WINDOW);
}

static bool reach_peak(drawing_t *drawing)
{
    picture_t *picture = drawing->picture;
    picture->peak_moment = picture->moment;
    for (size_t slot = 0; slot < drawing->places.count; slot++)
        if (drawing->places.items[slot].size &&
            !extents_append(&picture->blocks, drawing->places.items[slot]))
            return false;
    extents_sort(&picture->blocks);
    return ground_list(&drawing->ground, &picture->slabs) && take_census(drawing, OCCASION_PEAK);
}

static bool pass_allocation(drawing_t *drawing, uint64_t row)
{
    bool is_last = row == drawing->picture->last_allocation_row;
    drawing->now.row = row;
    return (row != drawing->picture->peak_row || reach_peak(drawing)) &&
           (row != drawing->last_failure_row || take_census(drawing, OCCASION_FAILURE)) &&
           (!is_last || take_census(drawing, OCCASION_LAST_ALLOCATION)) &&
           (!is_last || drawing->brief.to.is_set || take_census(drawing, OCCASION_WINDOW));
}

/* A log without events names no slab, so there the snapshot has one for each block. */
static void add_to_snapshot(drawing_t *drawing, sp_action_t action, block_t block, int64_t time)
{
    bool is_alone = drawing->picture->simulated;
    if (time < drawing->picture->window_start)
        return;
    if (is_alone && action == SP_ACTION_ALLOCATE)
        snapshot_add(&drawing->snapshot, SP_ACTION_TAKE_SLAB, &block, time);
    snapshot_add(&drawing->snapshot, action, &block, time);
    if (is_alone && action == SP_ACTION_FREE)
        snapshot_add(&drawing->snapshot, SP_ACTION_RETURN_SLAB, &block, time);
}

/* ---- Steps ---- */

static lane_t *lane_of(picture_t *picture, uint32_t thread)
{
    return &picture->lanes[sp_min(thread, PICTURE_LANES - 1)];
}

static void count_step(picture_t *picture, const step_t *step)
{
    lane_t *lane = lane_of(picture, step->thread);
    bool allocates = step->action == SP_ACTION_ALLOCATE;
    lane->allocations += allocates;
    lane->allocated_bytes += allocates ? step->size : 0;
    lane->frees += !allocates;
    lane->remote_frees += step->origin != step->thread;
    add_to(&lane_of(picture, step->origin)->live, picture->moment, step->size, allocates);
    add_to(&picture->live, picture->moment, step->size, allocates);
    if (picture->simulated) {
        sp_total_t *total = &picture->totals[allocates ? SP_OP_ALLOCATE : SP_OP_FREE];
        *total = (sp_total_t){total->count + 1, .bytes = total->bytes + step->size};
    }
}

static bool add_slot(drawing_t *drawing)
{
    if (!SP_ARRAY_MAKE_ROOM(drawing->blocks.items, drawing->blocks.count))
        return CLI_FAIL(false, "out of memory");
    drawing->blocks.items[drawing->blocks.count++] = (block_t){0};
    return extents_append(&drawing->places, (extent_t){0});
}

static bool draw_step(drawing_t *drawing, const script_t *script, const step_t *step,
                      uint64_t address)
{
    picture_t *picture = drawing->picture;
    lane_t *lane = lane_of(picture, step->thread);
    lane->thread_id = script->thread_ids[step->thread];
    drawing->now.time = step->time;
    block_t block = {
        step->pointer, step->size, step->stream, {step->row, step->time}, drawing->stack};
    if (step->action == SP_ACTION_FAILURE) {
        picture->failures++;
        picture->failed = block;
    } else if (step->slot >= drawing->blocks.count && !add_slot(drawing)) {
        return false;
    } else {
        bool allocates = step->action == SP_ACTION_ALLOCATE;
        count_step(picture, step);
        block = allocates ? block : drawing->blocks.items[step->slot];
        drawing->blocks.items[step->slot] = allocates ? block : (block_t){0};
        drawing->places.items[step->slot] =
            (extent_t){address, allocates ? step->size : 0, (uint32_t)(lane - picture->lanes)};
    }
    add_to_snapshot(drawing, step->action, block, step->time);
    return step->action == SP_ACTION_FREE || pass_allocation(drawing, step->row);
}

/* ---- With the events ---- */

static bool draw_event(drawing_t *drawing, event_t event, int64_t time)
{
    picture_t *picture = drawing->picture;
    switch (event.action) {
    case SP_ACTION_FROM:
        drawing->stack = event.stack;
        return true;
    case SP_ACTION_TEARDOWN:
        return event.rows < picture->last_allocation_row || reach_end(drawing);
    case SP_ACTION_OVERFLOW:
        drawing->overflow += event.memory.size;
        picture->peak_overflow = sp_max(picture->peak_overflow, drawing->overflow);
        return true;
    case SP_ACTION_OVERFLOW_END:
        drawing->overflow = sp_less(drawing->overflow, event.memory.size);
        return true;
    default:
        add_to_snapshot(drawing, event.action,
                        (block_t){.address = event.memory.start, .size = event.memory.size}, time);
        bool changed = ground_change(&drawing->ground, event.action, event.memory);
        set_level(&picture->reserved, picture->moment, drawing->ground.bytes);
        return changed;
    }
}

static bool draw_with_events(drawing_t *drawing, events_t *events)
{
    picture_t *picture = drawing->picture;
    script_t script;
    if (!script_open(&script, picture->path, true))
        return false;
    event_t event;
    bool has_event = events_next(events, picture, &event);
    bool going = true;
    /* A log that is still being written may have grown since the first reading. */
    for (step_t step; going && script_next(&script, &step) && script.rows <= picture->rows;) {
        going = reach_step(drawing, &step);
        for (; going && has_event && event.rows < script.rows;
             has_event = events_next(events, picture, &event))
            going = draw_event(drawing, event, step.time);
        going = going && draw_step(drawing, &script, &step, step.pointer);
    }
    while (has_event)
        has_event = events_next(events, picture, &event);
    going = going && !script.reader.failed && !events->failed;
    script_close(&script);
    return going;
}

/* ---- By replaying ---- */

static void note_memory(void *data, sp_run_t run)
{
    extents_append(data, (extent_t){run.start, run.size, 0});
}

static bool watch(void *data, const script_t *script, const step_t *step, void *block)
{
    drawing_t *drawing = data;
    picture_t *picture = drawing->picture;
    if (!reach_step(drawing, step))
        return false;
    if (block && !drawing->pool && sp_pool_current(&drawing->pool))
        return CLI_FAIL(false, "%s", streampool_last_error());
    if (drawing->pool)
        set_level(&picture->reserved, picture->moment, sp_pool_reserved_bytes(drawing->pool));
    if (drawing->pool && step->row == picture->peak_row && step->action == SP_ACTION_ALLOCATE)
        sp_pool_list_memory(drawing->pool, note_memory, &drawing->ground.slabs);
    return draw_step(drawing, script, step, (uintptr_t)block);
}

static bool start_simulator(void)
{
    char path[PATH_MAX];
    if (!cli_find_installed(CLI_SIMULATOR, path))
        return false;
    sp_trace_forgo();
    if (streampool_set_option("driver", path) || streampool_set_option("max_size", NULL) ||
        !sp_driver_open())
        return CLI_FAIL(false, "%s", streampool_last_error());
    CLI_SIM(sim_keep_no_bytes)();
    CLI_SIM(sim_set_memory)(CLI_SIM_LARGEST_DEVICE);
    return true;
}

static bool draw_by_replaying(drawing_t *drawing)
{
    picture_t *picture = drawing->picture;
    player_t *player = start_simulator() ? player_create(&player_streampool, drawing->is_too_wide
                                                                                 ? PLAYER_ONE_STREAM
                                                                                 : PLAYER_AS_LOGGED)
                                         : NULL;
    if (!player)
        return false;
    player_result_t result;
    player_watch(player, watch, drawing);
    bool played = player_play(player, picture->path, &result);
    player_destroy(player);
    streampool_trim(0);
    return played;
}

/* ---- Both readings ---- */

static bool survey(drawing_t *drawing)
{
    picture_t *picture = drawing->picture;
    script_t script;
    sp_index_t streams = {0};
    if (!script_open(&script, picture->path, false))
        return false;
    for (step_t step; script.file_size && script_next(&script, &step);) {
        if (step.action != SP_ACTION_FREE)
            picture->last_allocation_row = step.row;
        if (step.action == SP_ACTION_FAILURE)
            drawing->last_failure_row = step.row;
        if (streams.count <= PLAYER_MOST_STREAMS &&
            sp_index_find(&streams, step.stream) == SP_INDEX_NONE)
            sp_index_add(&streams, step.stream, 0);
    }
    drawing->is_too_wide =
        script.thread_count > CREW_MOST_THREADS || streams.count > PLAYER_MOST_STREAMS;
    picture->rows = script.rows;
    picture->peak_row = script.peak_row;
    picture->duration = script.time;
    picture->timeless = !script.time;
    picture->thread_count = script.thread_count;
    bool read = script.file_size
                    ? !script.reader.failed
                    : CLI_FAIL(false, "%s must be a file, to be read twice", picture->path);
    sp_index_destroy(&streams);
    script_close(&script);
    return read;
}

static int64_t time_of(bound_t bound, const picture_t *picture)
{
    return (int64_t)(bound.value * (bound.is_share ? (double)picture->duration : 1));
}

static bool place_window(drawing_t *drawing)
{
    picture_t *picture = drawing->picture;
    brief_t brief = drawing->brief;
    picture->window_start = time_of(brief.from, picture);
    drawing->window_end = brief.to.is_set ? time_of(brief.to, picture) : INT64_MAX;
    if (has_window(drawing) && picture->timeless)
        return CLI_FAIL(false, "%s has no usable times, so it has no window", picture->path);
    if (picture->window_start > picture->duration)
        return CLI_FAIL(false, "--from: %s lasts only %s", picture->path,
                        CLI_TIME(picture->duration));
    return picture->window_start < drawing->window_end ||
           CLI_FAIL(false, "--to: %s is not after the window's start, at %s",
                    CLI_TIME(drawing->window_end), CLI_TIME(picture->window_start));
}

picture_t *picture_draw(const char *path, brief_t brief)
{
    picture_t *picture = calloc(1, sizeof *picture);
    if (!picture)
        return CLI_FAIL(NULL, "out of memory");
    picture->path = path;
    drawing_t drawing = {.picture = picture, .brief = brief};
    events_t events = {0};
    snapshot_begin(&drawing.snapshot, brief.snapshot, &picture->tree);
    bool drawn = (sp_tree_init(&picture->tree) || CLI_FAIL(false, "out of memory")) &&
                 survey(&drawing) && place_window(&drawing) && events_open(&events, path);
    picture->simulated = !events.csv.file;
    if (drawn)
        drawn =
            picture->simulated ? draw_by_replaying(&drawing) : draw_with_events(&drawing, &events);
    drawn = drawn && reach_end(&drawing);
    advance_to(picture, PICTURE_MOMENTS);
    events_close(&events);
    snapshot_destroy(&drawing.snapshot);
    ground_destroy(&drawing.ground);
    free(drawing.blocks.items);
    free(drawing.places.items);
    if (!drawn)
        picture_destroy(picture);
    return drawn ? picture : NULL;
}

void picture_destroy(picture_t *picture)
{
    for (occasion_t occasion = 0; occasion < OCCASION_COUNT; occasion++)
        census_destroy(&picture->censuses[occasion]);
    sp_tree_destroy(&picture->tree);
    free(picture->slabs.items);
    free(picture->blocks.items);
    free(picture);
}
