#include "cli/log/script.h"

#include "base/clock.h"
#include "cli/support/complain.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    ROWS_PER_GLANCE = 4096
};

bool script_open(script_t *script, const char *path, bool quiet)
{
    *script = (script_t){.reader = {.path = path, .quiet = quiet},
                         .spare_slot = SP_INDEX_NONE,
                         .next_progress = sp_now() + 2 * SP_SECOND};
    struct stat status;
    if (stat(path, &status) == 0 && S_ISREG(status.st_mode))
        script->file_size = (uint64_t)status.st_size;
    return log_open(&script->reader);
}

/* ---- Progress ---- */

static void show_progress(script_t *script)
{
    if (script->rows % ROWS_PER_GLANCE || sp_now() < script->next_progress)
        return;
    bool terminal = isatty(STDERR_FILENO);
    fprintf(stderr, "streampool: %" PRIu64 " rows", script->rows);
    if (script->file_size)
        fprintf(stderr, ", %" PRIu64 "%%",
                sp_min(100, 100 * script->reader.csv.bytes / script->file_size));
    fputc(terminal ? '\r' : '\n', stderr);
    script->showed_progress = terminal;
    script->next_progress = sp_now() + (terminal ? SP_SECOND / 4 : 5 * SP_SECOND);
}

/* ---- Steps ---- */

static void advance_time(script_t *script, const log_row_t *row)
{
    int64_t passed = script->rows > 1 ? row->time - script->clock : 0;
    if (passed < -row->period / 2)
        passed += row->period; /* the clock has come round, as at midnight */
    if (passed < 0)
        return;
    script->time = (int64_t)sp_min((uint64_t)(script->time + passed), INT64_MAX / 2);
    script->clock = row->time;
}

static bool number_thread(script_t *script, uint64_t id, uint32_t *number)
{
    if ((*number = sp_index_find(&script->threads, id)) != SP_INDEX_NONE)
        return true;
    if (!SP_ARRAY_MAKE_ROOM(script->thread_ids, script->thread_count) ||
        !sp_index_add(&script->threads, id, script->thread_count))
        return false;
    script->thread_ids[ *number = script->thread_count++] = id;
    return true;
}

static bool begin_block(script_t *script, step_t *step)
{
    if (script->spare_slot != SP_INDEX_NONE) {
        step->slot = script->spare_slot;
        script->spare_slot = script->blocks[step->slot].slot;
    } else if (SP_ARRAY_MAKE_ROOM(script->blocks, script->slot_count)) {
        step->slot = script->slot_count++;
    } else {
        return false;
    }
    script->blocks[step->slot] = *step;
    script->live_bytes += step->size;
    if (script->live_bytes > script->peak_live_bytes) {
        script->peak_live_bytes = script->live_bytes;
        script->peak_row = script->rows;
    }
    return sp_index_add(&script->slots, step->pointer, step->slot);
}

/* The allocation's size counts, whatever the free's row says. */
static void end_block(script_t *script, step_t *step)
{
    step_t *block = &script->blocks[step->slot];
    step->action = SP_ACTION_FREE;
    step->size = block->size;
    step->origin = block->thread;
    script->live_bytes -= block->size;
    *block = (step_t){.slot = script->spare_slot};
    script->spare_slot = step->slot;
    sp_index_remove(&script->slots, step->pointer);
}

static void note_odd_row(script_t *script, uint64_t *count)
{
    ++*count;
    if (!script->first_odd_line)
        script->first_odd_line = script->reader.csv.line;
}

static bool next_row(script_t *script)
{
    if (script->is_holding) {
        script->is_holding = false;
        return true;
    }
    if (!log_read(&script->reader, &script->held))
        return false;
    script->rows++;
    advance_time(script, &script->held);
    show_progress(script);
    return true;
}

bool script_next(script_t *script, step_t *step)
{
    while (next_row(script)) {
        const log_row_t *row = &script->held;
        *step = (step_t){row->action,
                         sp_index_find(&script->slots, row->pointer),
                         .pointer = row->pointer,
                         .size = row->size,
                         .stream = row->stream,
                         .line = script->reader.csv.line,
                         .row = script->rows,
                         .time = script->time};
        if (!number_thread(script, row->thread, &step->thread))
            return log_fail(&script->reader, "out of memory");
        step->origin = step->thread;
        if (row->action == SP_ACTION_FAILURE)
            return true;
        if (step->slot != SP_INDEX_NONE) {
            /* If it allocates a live address again, the free was not logged: that comes first. */
            if ((script->is_holding = row->action == SP_ACTION_ALLOCATE))
                note_odd_row(script, &script->repeats);
            end_block(script, step);
            return true;
        }
        if (row->pointer && row->size && row->action == SP_ACTION_ALLOCATE)
            return begin_block(script, step) || log_fail(&script->reader, "out of memory");
        if (row->pointer && row->size)
            note_odd_row(script, &script->strays);
    }
    return false;
}

void script_close(script_t *script)
{
    if (script->showed_progress)
        fprintf(stderr, "%50s\r", "");
    if (script->first_odd_line && !script->reader.quiet && !script->reader.failed)
        cli_complain("%s: from line %" PRIu64 " on, %" PRIu64 " frees of no live block were left "
                     "out, and %" PRIu64 " allocations of a live address were taken to free it "
                     "first; are rows missing, or out of order?",
                     script->reader.path, script->first_odd_line, script->strays, script->repeats);
    log_close(&script->reader);
    sp_index_destroy(&script->slots);
    sp_index_destroy(&script->threads);
    free(script->thread_ids);
    free(script->blocks);
}
