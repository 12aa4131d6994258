#include "cli/top/sample.h"

#include "cli/support/complain.h"

#include <stdlib.h>
#include <string.h>

/* A report needs no driver call, so only a process that cannot run takes this long. */
#define PATIENCE (2 * SP_SECOND)

/* ---- Gathering ---- */

static top_row_t *add_row(top_sample_t *sample, const sp_neighbour_t *process)
{
    top_row_t *rows = reallocarray(sample->rows, sample->count + 1, sizeof *rows);
    if (!rows)
        return CLI_FAIL(NULL, "out of host memory");
    sample->rows = rows;
    top_row_t *row = &rows[sample->count++];
    *row = (top_row_t){.pid = process->pid, .name = process->name};
    cli_read_command(process->pid, row->command, sizeof row->command);
    return row;
}

static bool take_reports(top_sample_t *sample, sp_circle_t *circle)
{
    sp_pool_report_t report;
    SP_CIRCLE_EACH (process, circle) {
        if (!sp_neighbour_take_report(process, &report))
            continue;
        top_row_t *row = add_row(sample, process);
        if (!row)
            return false;
        row->report = report;
    }
    return true;
}

/* A process hangs up after its last report. */
static bool gather(top_sample_t *sample, sp_circle_t *circle)
{
    SP_CIRCLE_EACH (process, circle)
        sp_neighbour_ask(process, SP_ASK_REPORTS, (CUuuid){0});
    for (int64_t end = sp_now() + PATIENCE; sp_now() < end && sp_circle_wait(circle);)
        if (!take_reports(sample, circle))
            return false;
    SP_CIRCLE_EACH (process, circle) {
        if (process->presence == SP_HUNG_UP)
            continue;
        top_row_t *row = add_row(sample, process);
        if (!row)
            return false;
        row->why_silent = cli_why_silent(process);
    }
    return true;
}

static int compare(uint64_t a, uint64_t b)
{
    return (a > b) - (a < b);
}

static int compare_rows(const void *left, const void *right)
{
    const top_row_t *a = left;
    const top_row_t *b = right;
    int order = a->pid != b->pid ? a->pid - b->pid : compare(a->name.serial, b->name.serial);
    order = order ? order : compare(a->report.device, b->report.device);
    return order ? order : compare(a->report.context_id, b->report.context_id);
}

/* ---- Rates ---- */

static double rate(uint64_t count, uint64_t count_before, int64_t time)
{
    return time > 0 ? (double)sp_less(count, count_before) * SP_SECOND / (double)time : 0;
}

/* An arena that is not in the report is new, unless the report is full. */
static uint64_t allocations_before(const sp_pool_report_t *before, const sp_arena_report_t *arena)
{
    for (size_t i = 0; i < before->arena_count; i++)
        if (before->arenas[i].kind == arena->kind && before->arenas[i].id == arena->id)
            return before->arenas[i].allocations;
    return before->arena_count < SP_REPORT_ARENAS ? 0 : arena->allocations;
}

static uint64_t bytes_in(const sp_arena_report_t *arena)
{
    return arena->live_bytes + arena->cached_bytes + arena->pending_bytes;
}

static int busiest_first(const void *left, const void *right)
{
    const top_arena_t *a = left;
    const top_arena_t *b = right;
    int order =
        (b->allocation_rate > a->allocation_rate) - (b->allocation_rate < a->allocation_rate);
    return order ? order : compare(bytes_in(&b->report), bytes_in(&a->report));
}

static void find_rates(top_row_t *row, const sp_pool_report_t *before)
{
    const sp_pool_report_t *now = &row->report;
    int64_t time = now->time - before->time;
    row->allocation_rate = rate(now->allocations, before->allocations, time);
    row->send_rate = rate(now->sent_bytes, before->sent_bytes, time);
    row->receive_rate = rate(now->received_bytes, before->received_bytes, time);

    top_arena_t arenas[SP_REPORT_ARENAS];
    size_t count = 0;
    for (const sp_arena_report_t *arena = now->arenas; arena < now->arenas + now->arena_count;
         arena++) {
        double pace = rate(arena->allocations, allocations_before(before, arena), time);
        if (pace > 0 || bytes_in(arena))
            arenas[count++] = (top_arena_t){*arena, pace};
    }
    qsort(arenas, count, sizeof *arenas, busiest_first);
    row->busiest_count = sp_min(count, TOP_BUSIEST);
    memcpy(row->busiest, arenas, row->busiest_count * sizeof *arenas);
}

/* ---- Both ---- */

bool top_sample_renew(top_sample_t *sample, const cli_pids_t *pids)
{
    sp_circle_t circle;
    top_sample_t next = {0};
    bool gathered = cli_open_circle(&circle, pids) && gather(&next, &circle);
    sp_circle_close(&circle);
    if (next.count)
        qsort(next.rows, next.count, sizeof *next.rows, compare_rows);
    for (size_t i = 0; i < next.count; i++) {
        top_row_t *row = &next.rows[i];
        const top_row_t *before =
            sample->count ? bsearch(row, sample->rows, sample->count, sizeof *row, compare_rows)
                          : NULL;
        find_rates(row, &(before ? before : row)->report);
    }
    top_sample_free(sample);
    *sample = next;
    return gathered;
}

void top_sample_free(top_sample_t *sample)
{
    free(sample->rows);
}
