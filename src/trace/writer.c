#include "trace/writer.h"

#include "base/clock.h"
#include "base/log.h"
#include "trace/file.h"
#include "trace/format.h"
#include "trace/stacks/holders.h"
#include "trace/stacks/stacks.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

enum {
    LONGEST_COMMAND = 2000,
    LONGEST_LINE = LONGEST_COMMAND + 32
};

_Static_assert(4 * SP_FRAME_LONGEST_TEXT + 64 < LONGEST_LINE, "a frame fits, all in quotes");

/* Not stdio's, whose buffer a forked child would write a second time. */
typedef struct output {
    int file;
    int error;
    uint64_t size; /* of the file */
    size_t used;
    char text[1 << 16];
} output_t;

static struct {
    char path[PATH_MAX];
    bool open;
    bool has_new_rows; /* since the last flush */
    output_t log, events;
    uint64_t rows;
    bool is_in_teardown;             /* which the next allocation ends */
    uint32_t stack;                  /* of the last allocation */
    uint32_t last_frame, last_stack; /* that the events have defined */
    int64_t start;
    int64_t midnight; /* as sp_now() would have told it */
    int64_t latest;   /* the last row's microseconds since then, or -1 */
    char latest_text[SP_LINE_TIME_LENGTH];
} writer;

/* A write that starts at this limit would kill the program. */
static bool is_at_size_limit(const output_t *output)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && output->size >= limit.rlim_cur;
}

static void drain(output_t *output)
{
    for (size_t done = 0; done < output->used && !output->error;) {
        if (is_at_size_limit(output)) {
            output->error = EFBIG;
            break;
        }
        ssize_t written = write(output->file, output->text + done, output->used - done);
        if (written >= 0) {
            done += (size_t)written;
            output->size += (uint64_t)written;
        } else if (errno != EINTR) {
            output->error = errno;
        }
    }
    output->used = 0;
}

SP_PRINTF(2, 3) static void print(output_t *output, const char *format, ...)
{
    if (sizeof output->text - output->used < LONGEST_LINE)
        drain(output);
    va_list arguments;
    va_start(arguments, format);
    output->used += (size_t)vsnprintf(output->text + output->used, LONGEST_LINE, format, arguments);
    va_end(arguments);
}

bool sp_writer_prepare(void)
{
    struct timespec wall;
    struct tm local;
    if (!sp_trace_file_name(writer.path))
        return false;
    clock_gettime(CLOCK_REALTIME, &wall);
    localtime_r(&wall.tv_sec, &local);
    writer.open = writer.has_new_rows = writer.is_in_teardown = false;
    writer.stack = writer.last_frame = writer.last_stack = 0;
    writer.rows = writer.log.used = writer.events.used = 0;
    writer.start = sp_now();
    writer.latest = -1;
    writer.midnight = writer.start - wall.tv_nsec -
                      (local.tm_hour * 3600 + local.tm_min * 60 + local.tm_sec) * SP_SECOND;
    return true;
}

static void print_command(void)
{
    char text[LONGEST_COMMAND];
    int file = open("/proc/self/cmdline", O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? 0 : read(file, text, sizeof text);
    for (ssize_t i = 0; i < length; i++)
        if ((unsigned char)text[i] < ' ')
            text[i] = ' ';
    if (length > 0)
        print(&writer.events, "command,%.*s\n", (int)length - 1, text);
    if (file >= 0)
        close(file);
}

static bool open_files(void)
{
    if (!(writer.open = sp_trace_file_create(writer.path, &writer.log.file, &writer.events.file)))
        return false;
    writer.log.size = writer.events.size = 0;
    writer.log.error = writer.events.error = 0;
    print(&writer.log, SP_LOG_HEADER "\n");
    print(&writer.events, SP_EVENTS_HEADER ",%d\n", SP_EVENTS_VERSION);
    print_command();
    return true;
}

/* ---- Stacks ---- */

/* As the inside of a quoted value, on one line. */
static const char *escape(const char *text, char escaped[2 * SP_FRAME_LONGEST_TEXT])
{
    char *end = escaped;
    for (; *text; text++) {
        if (*text == '"')
            *end++ = '"';
        *end++ = (char)((unsigned char)*text < ' ' ? '?' : *text);
    }
    *end = '\0';
    return escaped;
}

static void define_new_stacks(void)
{
    char file[2 * SP_FRAME_LONGEST_TEXT];
    char function[2 * SP_FRAME_LONGEST_TEXT];
    const sp_tree_t *tree = sp_stacks_lock();
    while (writer.last_frame + 1 < tree->frame_count) {
        const sp_frame_t *frame = &tree->frames[++writer.last_frame];
        print(&writer.events, "frame,%" PRIu32 ",%s,%u,%" PRIu32 ",\"%s\",\"%s\"\n",
              writer.last_frame, frame->is_python ? "python" : "native", frame->author, frame->line,
              escape(frame->file, file), escape(frame->function, function));
    }
    while (writer.last_stack + 1 < tree->stack_count) {
        const sp_stack_t *stack = &tree->stacks[++writer.last_stack];
        print(&writer.events, "stack,%" PRIu32 ",%" PRIu32 ",%" PRIu32 "\n", writer.last_stack,
              stack->caller, stack->frame);
    }
    sp_stacks_unlock();
}

/* Comes before the row itself. */
static void note_stack(const sp_line_t *line)
{
    if (line->action != SP_ACTION_FAILURE)
        sp_holders_note(line->address, line->stack);
    if (line->action == SP_ACTION_FREE || line->stack == writer.stack)
        return;
    if (line->stack > writer.last_stack)
        define_new_stacks();
    writer.stack = line->stack;
    print(&writer.events, "from,%" PRIu64 ",%" PRIu32 "\n", writer.rows, writer.stack);
}

/* ---- Lines ---- */

/* The events come first, so that after a crash every block still has its slab. */
static void drain_both(void)
{
    drain(&writer.events);
    drain(&writer.log);
}

static void print_row(const sp_line_t *line)
{
    output_t *log = &writer.log;
    writer.is_in_teardown &= line->action == SP_ACTION_FREE;
    if (sp_stacks_are_on())
        note_stack(line);
    if (sizeof log->text - log->used < LONGEST_LINE)
        drain_both();
    /* A thread can be overtaken between reading the clock and taking its place. */
    int64_t microsecond = (line->time - writer.midnight) / SP_MICROSECOND;
    if (microsecond > writer.latest)
        sp_line_put_time(writer.latest_text, (uint64_t)(writer.latest = microsecond));
    char *text = mempcpy(log->text + log->used, line->text, line->gap);
    text = mempcpy(text, writer.latest_text, sizeof writer.latest_text);
    memcpy(text, line->text + line->gap, line->length - line->gap);
    log->used += line->length + sizeof writer.latest_text;
    writer.rows++;
}

static void print_teardown(void)
{
    if (!writer.is_in_teardown)
        print(&writer.events, "teardown,%" PRIu64 "\n", writer.rows);
    writer.is_in_teardown = true;
}

bool sp_writer_add(const sp_line_t *line)
{
    if (!writer.open && !open_files())
        return false;
    if (line->action == SP_ACTION_TEARDOWN)
        print_teardown();
    else if (line->action >= SP_ACTION_TAKE_SLAB)
        print(&writer.events, "%.*s%" PRIu64 ",%.*s", line->gap, line->text, writer.rows,
              line->length - line->gap, line->text + line->gap);
    else
        print_row(line);
    writer.has_new_rows = true;
    return true;
}

/* ---- Flushing ---- */

bool sp_writer_flush(const sp_total_t totals[SP_OP_COUNT], bool last)
{
    static const sp_total_t none[SP_OP_COUNT];
    if (!writer.has_new_rows && !(last && writer.open) && memcmp(totals, none, sizeof none) == 0)
        return true;
    if (!writer.open && !open_files())
        return false;
    writer.has_new_rows = false;
    for (sp_operation_t operation = 0; operation < SP_OP_COUNT; operation++) {
        sp_total_t total = totals[operation];
        if (total.count || total.nanoseconds || total.bytes)
            print(&writer.events, "add,%s,%" PRIu64 ",%" PRIu64 ",%" PRIu64 "\n",
                  sp_operation_name(operation), total.count, total.nanoseconds, total.bytes);
    }
    print(&writer.events, "elapsed,%" PRId64 "\n", sp_now() - writer.start);
    drain_both();

    int error = writer.log.error ? writer.log.error : writer.events.error;
    if (error)
        sp_log(SP_LOG_WARN, "trace: cannot write %s, so it ends here: %s", writer.path,
               strerror(error));
    return !error;
}
