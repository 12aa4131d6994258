#include "cli/top/show.h"

#include "base/size.h"
#include "cli/support/json.h"
#include "cli/support/values.h"

#include <inttypes.h>
#include <stdio.h>
#include <streampool/streampool.h>
#include <string.h>

enum {
    FORMAT_VERSION = 1
};

static const char *kind_of(const sp_arena_report_t *arena)
{
    static const char *const names[] = {
        [STREAMPOOL_ARENA_THREAD] = "thread",     [STREAMPOOL_ARENA_STREAM] = "stream",
        [STREAMPOOL_ARENA_LEGACY] = "legacy",     [STREAMPOOL_ARENA_SYNC] = "sync",
        [STREAMPOOL_ARENA_DEFERRED] = "deferred", [STREAMPOOL_ARENA_CAPTURE] = "capture"};
    return arena->kind < SP_COUNT(names) ? names[arena->kind] : "other";
}

typedef struct uuid_text {
    char text[sizeof "GPU-01234567-0123-0123-0123-0123456789ab"];
} uuid_text_t;

/* As nvidia-smi -L prints it. */
static uuid_text_t format_uuid(CUuuid uuid)
{
    uuid_text_t result = {"GPU"};
    size_t length = sizeof "GPU" - 1;
    for (size_t i = 0; i < sizeof uuid.bytes; i++) {
        bool starts_group = i == 0 || (i >= 4 && i <= 10 && i % 2 == 0);
        length += (size_t)snprintf(result.text + length, sizeof result.text - length, "%s%02x",
                                   starts_group ? "-" : "", (uint8_t)uuid.bytes[i]);
    }
    return result;
}

/* ---- The table ---- */

/* Short, so that every figure fits in 80 columns. `step` is 1000, or 1024 for bytes. */
static cli_text_t abridge(double value, double step)
{
    const char *unit = step == 1000 ? " kMGTPE" : " KMGTPE";
    for (; value >= 999.5 && unit[1]; unit++)
        value /= step;
    cli_text_t result;
    int decimals = *unit != ' ' && value < 99.95;
    snprintf(result.text, sizeof result.text, "%.*f%.*s", decimals, value, *unit != ' ', unit);
    return result;
}

#define BYTES(value) (abridge((double)(value), 1024).text)
#define COUNT(value) (abridge(value, 1000).text)

#define FIGURES " %-8.8s %5s %6s %7s %8s %7s %6s %6s "

/* Ends a line that has `used` columns so far. No character takes more columns than bytes. */
static void print_command(const char *command, int used, top_room_t room)
{
    size_t length = strnlen(command, sp_less(room.columns, (size_t)used));
    while (length && (command[length] & 0xc0) == 0x80)
        length--;
    printf("%.*s\n", (int)length, command);
}

static void print_pool(const top_row_t *row, top_room_t room)
{
    const sp_pool_report_t *pool = &row->report;
    int used =
        row->why_silent
            ? printf("%7d %-60s ", row->pid, row->why_silent)
            : printf("%7d" FIGURES, row->pid, &format_uuid(pool->uuid).text[sizeof "GPU"],
                     BYTES(pool->live_bytes), BYTES(pool->cached_bytes), BYTES(pool->pending_bytes),
                     BYTES(pool->reserved_bytes), COUNT(row->allocation_rate),
                     BYTES(row->send_rate), BYTES(row->receive_rate));
    print_command(row->command, used, room);
}

static void print_arena(const top_arena_t *arena)
{
    const sp_arena_report_t *report = &arena->report;
    printf("%16s %5s %6s %7s %8s %7s   %s", "", BYTES(report->live_bytes),
           BYTES(report->cached_bytes), BYTES(report->pending_bytes), "",
           COUNT(arena->allocation_rate), kind_of(report));
    if (report->id)
        printf(" %" PRIu64, report->id);
    putchar('\n');
}

void top_show_table(const top_sample_t *sample, top_room_t room)
{
    if (!sample->count) {
        puts("No pool is running. A process shows here from its first allocation on.");
        return;
    }
    printf("%7s" FIGURES "%s\n", "PID", "GPU", "LIVE", "CACHED", "PENDING", "RESERVED", "ALLOC/s",
           "SENT/s", "RECV/s", "COMMAND");
    size_t lines = sp_less(room.lines, 1);
    size_t shown = sample->count <= lines ? sample->count : sp_less(lines, 1);
    size_t arenas_each = sp_less(lines / sample->count, 1);
    for (const top_row_t *row = sample->rows; row < sample->rows + shown; row++) {
        print_pool(row, room);
        for (size_t i = 0; i < sp_min(row->busiest_count, arenas_each); i++)
            print_arena(&row->busiest[i]);
    }
    if (shown < sample->count)
        printf("and %zu more; --once prints them all\n", sample->count - shown);
}

/* ---- JSON ---- */

static void write_arena(json_t *json, const top_arena_t *arena)
{
    json_open_object(json, NULL, JSON_INLINE);
    json_string(json, "kind", kind_of(&arena->report));
    json_integer(json, "id", arena->report.id);
    json_integer(json, "live_bytes", arena->report.live_bytes);
    json_integer(json, "cached_bytes", arena->report.cached_bytes);
    json_integer(json, "pending_bytes", arena->report.pending_bytes);
    json_fixed(json, "allocations_per_second", arena->allocation_rate, 1);
    json_close(json);
}

static void write_pool(json_t *json, const top_row_t *row)
{
    const sp_pool_report_t *pool = &row->report;
    json_integer(json, "device", pool->device);
    json_string(json, "uuid", format_uuid(pool->uuid).text);
    json_integer(json, "context_id", pool->context_id);
    json_integer(json, "live_bytes", pool->live_bytes);
    json_integer(json, "cached_bytes", pool->cached_bytes);
    json_integer(json, "pending_bytes", pool->pending_bytes);
    json_integer(json, "reserved_bytes", pool->reserved_bytes);
    json_integer(json, "allocations", pool->allocations);
    json_integer(json, "failed_allocations", pool->failed_allocations);
    json_integer(json, "sent_bytes", pool->sent_bytes);
    json_integer(json, "received_bytes", pool->received_bytes);
    json_fixed(json, "allocations_per_second", row->allocation_rate, 1);
    json_fixed(json, "sent_bytes_per_second", row->send_rate, 0);
    json_fixed(json, "received_bytes_per_second", row->receive_rate, 0);
    json_open_array(json, "busiest_arenas", JSON_HANGING);
    for (size_t i = 0; i < row->busiest_count; i++)
        write_arena(json, &row->busiest[i]);
    json_close(json);
}

static void write_rows(json_t *json, const top_sample_t *sample, bool silent)
{
    json_open_array(json, silent ? "silent" : "pools", JSON_HANGING);
    for (size_t i = 0; i < sample->count; i++) {
        const top_row_t *row = &sample->rows[i];
        if (silent != (row->why_silent != NULL))
            continue;
        json_open_object(json, NULL, JSON_BLOCK);
        json_integer(json, "pid", (uint64_t)row->pid);
        json_string(json, "command", row->command);
        if (silent)
            json_string(json, "why", row->why_silent);
        else
            write_pool(json, row);
        json_close(json);
    }
    json_close(json);
}

void top_show_json(const top_sample_t *sample)
{
    json_t json;
    json_begin(&json, FORMAT_VERSION);
    write_rows(&json, sample, false);
    write_rows(&json, sample, true);
    json_end(&json);
}
