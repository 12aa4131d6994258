#include "cli/report/tables.h"

#include "base/size.h"
#include "cli/support/values.h"

#include <inttypes.h>
#include <stdarg.h>

enum {
    LISTED_HOLDERS = 8
};

_Static_assert((int)SP_OP_COUNT < (int)TABLE_ROWS, "a table has a row for each operation");

/* ---- The summary ---- */

SP_PRINTF(2, 3) static void say(summary_t *summary, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(summary->lines[summary->count++], SUMMARY_LINE, format, arguments);
    va_end(arguments);
}

static double percent(uint64_t part, uint64_t whole)
{
    return 100.0 * (double)part / (double)sp_max(whole, 1);
}

void summary_write(summary_t *summary, const picture_t *picture)
{
    uint64_t live = series_peak(&picture->live);
    uint64_t reserved = series_peak(&picture->reserved);
    const sp_tree_t *tree = &picture->tree;
    summary->count = 0;
    say(summary, "%" PRIu64 " rows from %" PRIu32 " thread%s, %s%s.", picture->rows,
        picture->thread_count, picture->thread_count == 1 ? "" : "s",
        picture->timeless ? "with no usable times" : "over ",
        picture->timeless ? "" : CLI_TIME(picture->duration));
    say(summary, "Peak: %s live, %s reserved (%.2f times as much).", SP_SIZE(live),
        SP_SIZE(reserved), percent(reserved, live) / 100);
    if (picture->peak_overflow)
        say(summary, "Up to %s overflowed into host memory.", SP_SIZE(picture->peak_overflow));
    if (picture->failures)
        say(summary, "Failed allocations: %" PRIu64 ".", picture->failures);
    if (picture->failed.stack)
        say(summary, "The last came from %s.",
            sp_frame_format(&tree->frames[tree->stacks[picture->failed.stack].site], true).text);
    if (picture->simulated)
        say(summary, "The log has no events beside it, so the reserved bytes and their layout are "
                     "those of a SIMULATED replay.");
    const sp_total_t *totals = picture->totals;
    double to_host =
        percent(totals[SP_OP_DEVICE_TO_PAGEABLE].nanoseconds, (uint64_t)picture->elapsed) +
        percent(totals[SP_OP_DEVICE_TO_PINNED].nanoseconds, (uint64_t)picture->elapsed);
    if (picture->elapsed && to_host > 0)
        say(summary, "Copies from the device to the host took %.1f%% of the run.", to_host);
    if (tree->stack_count == 1)
        say(summary, "To see call sites, record the program with: streampool run --stacks");
}

/* ---- Tables ---- */

/* Cells fill the rows from left to right. */
typedef struct filling {
    table_t *table;
    size_t cells;
} filling_t;

SP_PRINTF(3, 4) static void put_if(filling_t *filling, bool known, const char *format, ...)
{
    table_t *table = filling->table;
    table->rows = filling->cells / table->columns + 1;
    char *cell = table->cells[table->rows - 1][filling->cells++ % table->columns];
    va_list arguments;
    va_start(arguments, format);
    if (known)
        vsnprintf(cell, TABLE_CELL, format, arguments);
    else
        snprintf(cell, TABLE_CELL, "-");
    va_end(arguments);
}

#define PUT(filling, ...) put_if(filling, true, __VA_ARGS__)

static filling_t begin(table_t *table, const char *const *headings, size_t columns)
{
    filling_t filling = {.table = table};
    table->columns = columns;
    table->has_names = false;
    for (size_t i = 0; i < columns; i++)
        PUT(&filling, "%s", headings[i]);
    return filling;
}

void table_of_operations(table_t *table, const picture_t *picture)
{
    static const char *const headings[] = {"operation", "count", "total time",
                                           "share",     "bytes", "bandwidth"};
    filling_t filling = begin(table, headings, SP_COUNT(headings));
    for (sp_operation_t operation = 0; operation < SP_OP_COUNT; operation++) {
        sp_total_t total = picture->totals[operation];
        bool moves_bytes = operation >= SP_OP_PAGEABLE_TO_DEVICE;
        if (!total.count && (operation != SP_OP_WAIT_IN_FREE || picture->simulated))
            continue;
        PUT(&filling, "%s", sp_operation_name(operation));
        PUT(&filling, "%" PRIu64, total.count);
        put_if(&filling, total.nanoseconds, "%s", CLI_TIME(total.nanoseconds));
        put_if(&filling, total.nanoseconds && picture->elapsed, "%.1f%%",
               percent(total.nanoseconds, (uint64_t)picture->elapsed));
        put_if(&filling, total.bytes, "%s", SP_SIZE(total.bytes));
        put_if(&filling, moves_bytes && total.nanoseconds, "%.2f GB/s",
               percent(total.bytes, total.nanoseconds) / 100);
    }
}

void table_of_threads(table_t *table, const picture_t *picture)
{
    static const char *const headings[] = {"thread",    "allocations", "bytes",     "share",
                                           "peak live", "frees",       "of others'"};
    filling_t filling = begin(table, headings, SP_COUNT(headings));
    const lane_t *end = picture->lanes + picture_lane_count(picture);
    uint64_t bytes = 0;
    for (const lane_t *lane = picture->lanes; lane < end; lane++)
        bytes += lane->allocated_bytes;
    for (const lane_t *lane = picture->lanes; lane < end; lane++) {
        if (lane + 1 == end && picture->thread_count > PICTURE_LANES)
            PUT(&filling, "%" PRIu32 " more", picture->thread_count - PICTURE_LANES + 1);
        else
            PUT(&filling, "%" PRIu64, lane->thread_id);
        PUT(&filling, "%" PRIu64, lane->allocations);
        PUT(&filling, "%s", SP_SIZE(lane->allocated_bytes));
        PUT(&filling, "%.1f%%", percent(lane->allocated_bytes, bytes));
        PUT(&filling, "%s", SP_SIZE(series_peak(&lane->live)));
        PUT(&filling, "%" PRIu64, lane->frees);
        PUT(&filling, "%" PRIu64, lane->remote_frees);
    }
}

/* ---- Holders ---- */

static void put_holder(filling_t *filling, const picture_t *picture, const census_t *census,
                       const holder_t *holder)
{
    PUT(filling, "%s", SP_SIZE(holder->bytes));
    PUT(filling, "%.1f%%", percent(holder->bytes, census->bytes));
    PUT(filling, "%" PRIu64, holder->blocks);
    put_if(filling, !picture->timeless, "%s", CLI_TIME(census->time - holder->oldest.time));
    put_if(filling, !picture->timeless, "%s", CLI_TIME(census->time - holder->newest.time));
    put_if(filling, holder->is_growing, "yes");
}

SP_PRINTF(2, 3) static void name_row(table_t *table, const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    vsnprintf(table->names[table->rows - 1].text, sizeof table->names->text, format, arguments);
    va_end(arguments);
}

void table_of_holders(table_t *table, const picture_t *picture, occasion_t occasion)
{
    static const char *const headings[] = {"bytes",  "share",  "blocks",
                                           "oldest", "newest", "growing"};
    const census_t *census = &picture->censuses[occasion];
    const holder_t *growth = census_find_growth(census);
    filling_t filling = begin(table, headings, SP_COUNT(headings));
    table->has_names = true;
    name_row(table, census->by_site ? "call site" : "size of each");
    holder_t rest = {0};
    size_t unlisted = 0;
    for (size_t i = 0; i < census->holder_count; i++) {
        const holder_t *holder = &census->holders[i];
        if (i >= LISTED_HOLDERS && holder != growth) {
            holder_join(&rest, holder);
            unlisted++;
            continue;
        }
        put_holder(&filling, picture, census, holder);
        name_row(table, "%s",
                 census->by_site ? sp_frame_format(&picture->tree.frames[holder->key], false).text
                                 : SP_SIZE(holder->key));
    }
    if (unlisted) {
        put_holder(&filling, picture, census, &rest);
        name_row(table, "%zu more", unlisted);
    }
    if (!census->blocks)
        table->rows = 0;
}
