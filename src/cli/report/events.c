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

/* ---- Lines. Each of these gets the fields after the first. ---- */

static bool read_event(events_t *events, const sp_tree_t *tree, char *const *fields, size_t count,
                       event_t *event)
{
    uint64_t numbers[3] = {0};
    if (event->action == SP_ACTION_TEARDOWN) {
        if (!read_numbers(fields, count, numbers, 1))
            return fail(events, "a teardown needs a row");
    } else if (event->action == SP_ACTION_FROM) {
        if (!read_numbers(fields, count, numbers, 2) || numbers[1] >= tree->stack_count)
            return fail(events, "this needs a row, and a stack from an earlier line");
        event->stack = (uint32_t)numbers[1];
    } else if (!read_numbers(fields, count, numbers, 3) || numbers[2] - 1 >= SP_RANGE_LIMIT ||
               numbers[1] + numbers[2] < numbers[1]) {
        return fail(events, "a slab or some pages need a row, an address and a size");
    }
    event->rows = numbers[0];
    event->memory = (extent_t){numbers[1], numbers[2], 0};
    return true;
}

static bool read_frame(events_t *events, sp_tree_t *tree, char *const *fields, size_t count)
{
    uint64_t number = 0;
    uint64_t numbers[2];
    if (count < 6 || !csv_number(fields[0], 10, &number) || number != tree->frame_count ||
        !read_numbers(fields + 2, 2, numbers, 2) || numbers[0] >= SP_AUTHOR_COUNT ||
        numbers[1] > UINT32_MAX)
        return fail(events, "a frame needs the next number, a language, an author, a line, a file "
                            "and a function");
    sp_frame_t frame = {fields[5], fields[4], (uint32_t)numbers[1], (sp_author_t)numbers[0],
                        .is_python = strcmp(fields[1], "python") == 0};
    return sp_tree_add_frame(tree, frame) || fail(events, "out of memory");
}

static bool read_stack(events_t *events, sp_tree_t *tree, char *const *fields, size_t count)
{
    uint64_t numbers[3];
    if (!read_numbers(fields, count, numbers, 3) || numbers[0] != tree->stack_count ||
        numbers[1] >= tree->stack_count || numbers[2] >= tree->frame_count)
        return fail(events, "a stack needs the next number, and a caller and a frame from earlier "
                            "lines");
    if (tree->stacks[numbers[1]].depth == SP_STACK_MOST_FRAMES)
        return fail(events, "the stack is too deep");
    return sp_tree_add_stack(tree, (uint32_t)numbers[1], (uint32_t)numbers[2]) ||
           fail(events, "out of memory");
}

/* For the kinds of line that have no place among the log's rows. */
static bool read_other(events_t *events, picture_t *picture, const char *kind, char *const *fields,
                       size_t count)
{
    uint64_t numbers[3];
    if (strcmp(kind, "frame") == 0)
        return read_frame(events, &picture->tree, fields, count);
    if (strcmp(kind, "stack") == 0)
        return read_stack(events, &picture->tree, fields, count);
    if (strcmp(kind, "add") == 0) {
        if (!count || !read_numbers(fields + 1, count - 1, numbers, 3))
            return fail(events, "a total needs a name and three numbers");
        return add_total(picture, fields[0], numbers) || fail(events, "the total is too large");
    }
    if (strcmp(kind, "elapsed") == 0) {
        if (!read_numbers(fields, count, numbers, 1))
            return fail(events, "the time is not a number");
        picture->elapsed = (int64_t)sp_min(numbers[0], INT64_MAX);
    }
    return true;
}

bool events_next(events_t *events, picture_t *picture, event_t *event)
{
    while (next_line(events)) {
        char *fields[CSV_MOST_FIELDS];
        if (strncmp(events->csv.text, "command,", strlen("command,")) == 0) {
            snprintf(picture->command, sizeof picture->command, "%s",
                     events->csv.text + strlen("command,"));
            continue;
        }
        size_t count = csv_split(events->csv.text, ',', fields);
        /* From the last kind, which is the commonest. */
        for (event->action = SP_ACTION_FROM; event->action >= SP_ACTION_TAKE_SLAB; event->action--)
            if (strcmp(fields[0], sp_action_name(event->action)) == 0)
                return read_event(events, &picture->tree, fields + 1, count - 1, event);
        if (!read_other(events, picture, fields[0], fields + 1, count - 1))
            return false;
    }
    return false;
}

void events_close(events_t *events)
{
    if (events->csv.file)
        fclose(events->csv.file);
}
