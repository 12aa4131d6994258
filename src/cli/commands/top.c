/* streampool top */
#include "base/size.h"
#include "cli/commands/commands.h"
#include "cli/support/values.h"
#include "cli/top/screen.h"
#include "cli/top/show.h"

#include <poll.h>

enum {
    INTERVAL,
    ONCE,
    JSON
};

static const cli_flag_t flags[] = {
    [INTERVAL] = {"interval", "TIME", "1s", "The time between two looks, which the rates are for"},
    [ONCE] = {"once", NULL, NULL, "Print one table and exit, as when the output is no terminal"},
    [JSON] = {"json", NULL, NULL, "Print one JSON document and exit"},
};

static bool read_interval(const cli_arguments_t *arguments, int *milliseconds)
{
    cli_value_t value = {flags[INTERVAL].name, arguments->values[INTERVAL]};
    const char *cause = sp_duration_parse(value.text, milliseconds);
    if (!cause && !*milliseconds)
        cause = "expected a time such as 1s or 200ms";
    return !cause || CLI_BAD_VALUE(value, "%s", cause);
}

static bool show_until_quit(top_sample_t *sample, const cli_pids_t *pids, int interval)
{
    bool works = true;
    top_screen_open();
    do {
        top_show_table(sample, top_screen_begin_frame());
        top_screen_end_frame();
    } while (top_screen_pause(interval) && (works = top_sample_renew(sample, pids)));
    top_screen_close();
    return works;
}

/* Rates need a second look. */
static bool show_once(top_sample_t *sample, const cli_pids_t *pids, int interval, bool as_json)
{
    if (sample->count) {
        poll(NULL, 0, interval);
        if (!top_sample_renew(sample, pids))
            return false;
    }
    if (as_json)
        top_show_json(sample);
    else
        top_show_table(sample, (top_room_t){SIZE_MAX, SIZE_MAX});
    return true;
}

static int top(const cli_arguments_t *arguments)
{
    cli_pids_t pids;
    int interval = 0;
    if (!cli_read_pids(arguments->operands, &pids) || !read_interval(arguments, &interval))
        return CLI_BAD_USAGE;
    bool as_json = arguments->values[JSON] != NULL;
    bool once = as_json || arguments->values[ONCE] || !top_screen_is_there();
    top_sample_t sample = {0};
    bool shown =
        top_sample_renew(&sample, &pids) && (once ? show_once(&sample, &pids, interval, as_json)
                                                  : show_until_quit(&sample, &pids, interval));
    top_sample_free(&sample);
    return shown ? CLI_OK : CLI_FAILED;
}

const cli_command_t cli_top = {
    .name = "top",
    .operands = "[PID...]",
    .flags_may_follow = true,
    .summary = "Show the memory, the rates and the busiest arenas of your running pools; q quits",
    .flags = flags,
    .flag_count = SP_COUNT(flags),
    .run = top,
};
