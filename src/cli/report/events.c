#include "cli/report/events.h"

#include "cli/support/complain.h"
#include "range/range.h"
#include "trace/format.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

static bool fail(events_t *events, const char *cause)
{
    events->failed = true;
    return CLI_FAIL(false,
                    "%s: line %" PRIu64
                    ": %s; without that file, the report simulates the pool's memory",
                    events->path, events->csv.line, cause);
}

/* A last line with no end was cut short by a crash. */
static bool next_line(events_t *events)
{
    csv_status_t status = csv_read_line(&events->csv);
    if (status == CSV_TOO_LONG || status == CSV_UNREADABLE)
        return fail(events, status == CSV_TOO_LONG ? "it is too long" : strerror(errno));
    return status == CSV_LINE && !events->csv.unended;
}

bool events_open(events_t *events, const char *log_path)
{
    *events = (events_t){0};
    snprintf(events->path, sizeof events->path, "%s" SP_EVENTS_SUFFIX, log_path);
    if (!(events->csv.file = fopen(events->path, "re")))
        return errno == ENOENT || errno == ENAMETOOLONG || fail(events, strerror(errno));
    char *fields[CSV_MOST_FIELDS];
    uint64_t version = 0;
    if (!next_line(events) || csv_split(events->csv.text, ',', fields) < 2 ||
        strcmp(fields[0], SP_EVENTS_HEADER) != 0 || !csv_number(fields[1], 10, &version))
        return !events->failed && fail(events, "these are not streampool's events");
    return version <= SP_EVENTS_VERSION || fail(events, "a later streampool wrote them");
}

static bool read_numbers(char *const *fields, size_t count, uint64_t *numbers, size_t wanted)
{
    for (size_t i = 0; i < wanted; i++)
        if (i >= count || !csv_number(fields[i], 0, &numbers[i]))
            return false;
    return true;
}

static bool add(uint64_t *sum, uint64_t part)
{
    return !__builtin_add_overflow(*sum, part, sum);
}

/* False if a sum does not fit. */
static bool add_total(picture_t *picture, const char *name, const uint64_t *numbers)
{
    for (sp_operation_t operation = 0; operation < SP_OP_COUNT; operation++) {
        sp_total_t *total = &picture->totals[operation];
        if (strcmp(name, sp_operation_name(operation)) == 0)
            return add(&total->count, numbers[0]) && add(&total->nanoseconds, numbers[1]) &&
                   add(&total->bytes, numbers[2]);
    }
    return true;
}

bool events_next(events_t *events, picture_t *picture, slab_event_t *event)
{
    while (next_line(events)) {
        char *fields[CSV_MOST_FIELDS];
        uint64_t numbers[3];
        if (strncmp(events->csv.text, "command,", strlen("command,")) == 0) {
            snprintf(picture->command, sizeof picture->command, "%s",
                     events->csv.text + strlen("command,"));
            continue;
        }
        size_t count = csv_split(events->csv.text, ',', fields);
        for (sp_action_t action = SP_ACTION_TAKE_SLAB; action <= SP_ACTION_UNMAP; action++) {
            if (strcmp(fields[0], sp_action_name(action)) != 0)
                continue;
            if (!read_numbers(fields + 1, count - 1, numbers, 3) ||
                numbers[2] - 1 >= SP_RANGE_LIMIT || numbers[1] + numbers[2] < numbers[1])
                return fail(events, "a slab or some pages need a row, an address and a size");
            *event = (slab_event_t){action, numbers[0], {numbers[1], numbers[2], 0}};
            return true;
        }
        if (strcmp(fields[0], "add") == 0) {
            if (count < 2 || !read_numbers(fields + 2, count - 2, numbers, 3))
                return fail(events, "a total needs a name and three numbers");
            if (!add_total(picture, fields[1], numbers))
                return fail(events, "the total is too large");
        } else if (strcmp(fields[0], "elapsed") == 0) {
            if (!read_numbers(fields + 1, count - 1, numbers, 1))
                return fail(events, "the time is not a number");
            picture->elapsed = (int64_t)sp_min(numbers[0], INT64_MAX);
        }
    }
    return false;
}

void events_close(events_t *events)
{
    if (events->csv.file)
        fclose(events->csv.file);
}
