/*
 * A first reading of the log finds its length and its peak, and a second draws it. The slabs come
 * from the events beside the log or, if it has none, from replaying it on the simulated driver.
 */
#include "cli/report/picture.h"

#include "cli/log/crew.h"
#include "cli/log/player.h"
#include "cli/report/events.h"
#include "cli/support/complain.h"
#include "cli/support/installed.h"
#include "cli/support/simulator.h"
#include "pool/private.h"

#include <stdlib.h>
#include <streampool/streampool.h>
#include <string.h>

typedef struct drawing {
    picture_t *picture;
    extents_t slabs;  /* at present */
    extents_t pages;  /* at present, with neighbours joined */
    extents_t blocks; /* at present, by slot, with a size of 0 where there is none */
    sp_pool_t *pool;  /* of a replay */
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

/* ---- Slabs and blocks ---- */

static bool append(extents_t *list, extent_t extent)
{
    if (!ARRAY_MAKE_ROOM(list->items, list->count))
        return CLI_FAIL(false, "out of memory");
    list->items[list->count++] = extent;
    return true;
}

static bool change_slabs(drawing_t *drawing, extent_t slab, bool taken)
{
    picture_t *picture = drawing->picture;
    extents_t *slabs = &drawing->slabs;
    for (size_t i = 0; !taken && i < slabs->count; i++) {
        if (slabs->items[i].start == slab.start) {
            add_to(&picture->reserved, picture->moment, slabs->items[i].size, false);
            slabs->items[i] = slabs->items[--slabs->count];
        }
    }
    if (taken)
        add_to(&picture->reserved, picture->moment, slab.size, true);
    return !taken || append(slabs, slab);
}

/* Takes these addresses out of the pages, which may split a run of those in two. */
static bool cut_pages(drawing_t *drawing, uint64_t start, uint64_t end)
{
    extents_t *pages = &drawing->pages;
    for (size_t i = pages->count; i-- > 0;) {
        extent_t run = pages->items[i];
        uint64_t run_end = run.start + run.size;
        if (run_end <= start || end <= run.start)
            continue;
        pages->items[i] = pages->items[--pages->count];
        add_to(&drawing->picture->reserved, drawing->picture->moment,
               sp_min(end, run_end) - sp_max(start, run.start), false);
        if ((run.start < start && !append(pages, (extent_t){run.start, start - run.start, 0})) ||
            (end < run_end && !append(pages, (extent_t){end, run_end - end, 0})))
            return false;
    }
    return true;
}

static bool change_pages(drawing_t *drawing, extent_t run, bool mapped)
{
    extents_t *pages = &drawing->pages;
    if (!cut_pages(drawing, run.start, run.start + run.size))
        return false;
    if (!mapped)
        return true;
    add_to(&drawing->picture->reserved, drawing->picture->moment, run.size, true);
    for (size_t i = pages->count; i-- > 0;) {
        extent_t other = pages->items[i];
        if (other.start + other.size == run.start || run.start + run.size == other.start) {
            run = (extent_t){sp_min(run.start, other.start), run.size + other.size, 0};
            pages->items[i] = pages->items[--pages->count];
        }
    }
    return append(pages, run);
}

static bool change_memory(drawing_t *drawing, slab_event_t event)
{
    if (event.action == SP_ACTION_MAP || event.action == SP_ACTION_UNMAP)
        return change_pages(drawing, event.slab, event.action == SP_ACTION_MAP);
    return change_slabs(drawing, event.slab, event.action == SP_ACTION_TAKE_SLAB);
}

static int by_address(const void *left, const void *right)
{
    const extent_t *a = left;
    const extent_t *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

static bool add_in_order(extents_t *to, const extents_t *from)
{
    for (size_t i = 0; i < from->count; i++)
        if (from->items[i].size && !append(to, from->items[i]))
            return false;
    if (to->count)
        qsort(to->items, to->count, sizeof(extent_t), by_address);
    return true;
}

static lane_t *lane_of(picture_t *picture, uint32_t thread)
{
    return &picture->lanes[sp_min(thread, PICTURE_LANES - 1)];
}

static bool draw_step(drawing_t *drawing, const script_t *script, const step_t *step,
                      uint64_t address)
{
    picture_t *picture = drawing->picture;
    lane_t *lane = lane_of(picture, step->thread);
    bool allocates = step->action == SP_ACTION_ALLOCATE;
    lane->thread_id = script->thread_ids[step->thread];
    if (step->action == SP_ACTION_FAILURE) {
        picture->failures++;
        return true;
    }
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

    extent_t block = {address, allocates ? step->size : 0, (uint32_t)(lane - picture->lanes)};
    if (step->slot < drawing->blocks.count)
        drawing->blocks.items[step->slot] = block;
    else if (!append(&drawing->blocks, block))
        return false;
    if (step->row != picture->peak_row)
        return true;
    picture->peak_moment = picture->moment;
    return add_in_order(&picture->slabs, &drawing->slabs) &&
           add_in_order(&picture->slabs, &drawing->pages) &&
           add_in_order(&picture->blocks, &drawing->blocks);
}

/* ---- With the events ---- */

static bool draw_with_events(drawing_t *drawing, events_t *events)
{
    picture_t *picture = drawing->picture;
    script_t script;
    if (!script_open(&script, picture->path, true))
        return false;
    slab_event_t event;
    bool has_event = events_next(events, picture, &event);
    bool going = true;
    /* A log that is still being written may have grown since the first reading. */
    for (step_t step; going && script_next(&script, &step) && script.rows <= picture->rows;) {
        advance(picture, &step);
        for (; going && has_event && event.rows < script.rows;
             has_event = events_next(events, picture, &event))
            going = change_memory(drawing, event);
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
    append(data, (extent_t){run.start, run.size, 0});
}

static bool watch(void *data, const script_t *script, const step_t *step, void *block)
{
    drawing_t *drawing = data;
    picture_t *picture = drawing->picture;
    advance(picture, step);
    if (block && !drawing->pool && sp_pool_current(&drawing->pool))
        return CLI_FAIL(false, "%s", streampool_last_error());
    if (drawing->pool) {
        picture->reserved.now = 0;
        add_to(&picture->reserved, picture->moment, sp_pool_reserved_bytes(drawing->pool), true);
    }
    if (drawing->pool && step->row == picture->peak_row)
        sp_pool_list_memory(drawing->pool, note_memory, &drawing->slabs);
    return draw_step(drawing, script, step, (uintptr_t)block);
}

static bool start_simulator(void)
{
    char path[PATH_MAX];
    if (!cli_find_installed(CLI_SIMULATOR, path))
        return false;
    if (streampool_set_option("driver", path) || streampool_set_option("trace", NULL) ||
        streampool_set_option("max_size", NULL) || !sp_driver_open())
        return CLI_FAIL(false, "%s", streampool_last_error());
    CLI_SIM(sim_set_memory)(CLI_SIM_LARGEST_DEVICE);
    return true;
}

static bool draw_by_replaying(drawing_t *drawing)
{
    picture_t *picture = drawing->picture;
    bool too_many = picture->thread_count > CREW_MOST_THREADS;
    player_t *player =
        start_simulator()
            ? player_create(&player_streampool, too_many ? PLAYER_ONE_STREAM : PLAYER_AS_LOGGED)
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

static bool survey(picture_t *picture)
{
    script_t script;
    if (!script_open(&script, picture->path, false))
        return false;
    for (step_t step; script.file_size && script_next(&script, &step);)
        continue;
    picture->rows = script.rows;
    picture->peak_row = script.peak_row;
    picture->duration = script.time;
    picture->timeless = !script.time;
    picture->thread_count = script.thread_count;
    bool read = script.file_size
                    ? !script.reader.failed
                    : CLI_FAIL(false, "%s must be a file, to be read twice", picture->path);
    script_close(&script);
    return read;
}

picture_t *picture_draw(const char *path)
{
    picture_t *picture = calloc(1, sizeof *picture);
    if (!picture)
        return CLI_FAIL(NULL, "out of memory");
    picture->path = path;
    drawing_t drawing = {.picture = picture};
    events_t events = {0};
    bool drawn = survey(picture) && events_open(&events, path);
    picture->simulated = !events.csv.file;
    if (drawn)
        drawn =
            picture->simulated ? draw_by_replaying(&drawing) : draw_with_events(&drawing, &events);
    advance_to(picture, PICTURE_MOMENTS);
    events_close(&events);
    free(drawing.pages.items);
    free(drawing.slabs.items);
    free(drawing.blocks.items);
    if (!drawn)
        picture_destroy(picture);
    return drawn ? picture : NULL;
}

void picture_destroy(picture_t *picture)
{
    free(picture->slabs.items);
    free(picture->blocks.items);
    free(picture);
}
