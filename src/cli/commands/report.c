/* streampool report */
#include "cli/commands/commands.h"
#include "cli/report/page.h"
#include "cli/report/terminal.h"
#include "cli/support/values.h"

#include <errno.h>
#include <limits.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>
#include <unistd.h>

enum {
    HTML,
    SNAPSHOT,
    FROM,
    TO
};

static const cli_flag_t flags[] = {
    [HTML] = {"html", "PAGE", NULL, "Also write a page with charts to this file"},
    [SNAPSHOT] = {"snapshot", "FILE", NULL, "Also write a .pickle for PyTorch's memory viewer"},
    [FROM] = {"from", "TIME", NULL,
              "List what was allocated from this time on and not freed: 2.5s, 300ms or 25%"},
    [TO] = {"to", "TIME", NULL, "Where that window ends, if not at the last allocation"},
};

/* ---- Flags ---- */

#define FLAG(flag) ((cli_value_t){flags[flag].name, values[flag]})

static bool read_bound(cli_value_t value, bound_t *bound)
{
    static const struct {
        const char *name;
        double scale, most;
    } units[] = {{"%", 0.01, 1},    {"", 1e9, 1e18},     {"s", 1e9, 1e18},   {"ms", 1e6, 1e18},
                 {"us", 1e3, 1e18}, {"min", 6e10, 1e18}, {"h", 3.6e12, 1e18}};
    if (!value.text)
        return true;
    char *unit = NULL;
    double number = strtod(value.text, &unit);
    bool has_number = unit != value.text && number >= 0;
    unit += strspn(unit, " ");
    for (size_t i = 0; has_number && i < SP_COUNT(units); i++) {
        *bound = (bound_t){true, *unit == '%', number * units[i].scale};
        if (strcasecmp(unit, units[i].name) == 0 && bound->value <= units[i].most)
            return true;
    }
    return CLI_BAD_VALUE(value, "%s",
                         "expected a time since the log's start, in us, ms, s, min or h, or a "
                         "share of the log up to 100%");
}

/* `--html a.csv b.csv` is an easy slip. */
static bool has_ending(cli_value_t path, const char *usual, const char *other)
{
    const char *ending = path.text ? strrchr(path.text, '.') : usual;
    if (ending && (!strcasecmp(ending, usual) || !strcasecmp(ending, other)))
        return true;
    return CLI_FAIL(false, "--%s: '%s' does not end in %s", path.flag, path.text, usual);
}

static bool read_flags(const cli_arguments_t *arguments, brief_t *brief)
{
    const char *const *values = arguments->values;
    if (!has_ending(FLAG(HTML), ".html", ".htm") || !has_ending(FLAG(SNAPSHOT), ".pickle", ".pkl"))
        return false;
    if (!*arguments->operands)
        return CLI_FAIL(false, "report needs a log: streampool report [options] FILE...");
    if (values[SNAPSHOT] && arguments->operands[1])
        return CLI_FAIL(false, "--snapshot takes one log at a time");
    return read_bound(FLAG(FROM), &brief->from) && read_bound(FLAG(TO), &brief->to);
}

/* ---- Files. A bad log leaves an older page or snapshot as it was. ---- */

static bool cannot_write(const char *path)
{
    return CLI_FAIL(false, "cannot write %s: %s", path, strerror(errno));
}

static bool save(const char *path, const char *text, size_t size)
{
    FILE *file = fopen(path, "we");
    bool written = file && fwrite(text, 1, size, file) == size;
    if (file && fclose(file) != 0)
        written = false;
    return written || cannot_write(path);
}

/* A snapshot is as long as its log, so it is made beside its place, and not in memory. */
static picture_t *draw_with_snapshot(const char *log, brief_t brief, const char *path)
{
    char draft[PATH_MAX];
    snprintf(draft, sizeof draft, "%s.%d.part", path, getpid());
    if (!(brief.snapshot = fopen(draft, "wxe"))) {
        cannot_write(path);
        return NULL;
    }
    picture_t *picture = picture_draw(log, brief);
    bool written = !ferror(brief.snapshot);
    written &= fclose(brief.snapshot) == 0;
    if (picture && written && rename(draft, path) == 0)
        return picture;
    if (picture) {
        cannot_write(path);
        picture_destroy(picture);
    }
    unlink(draft);
    return NULL;
}

static int run(const cli_arguments_t *arguments)
{
    const char *page_path = arguments->values[HTML];
    const char *snapshot_path = arguments->values[SNAPSHOT];
    brief_t brief = {0};
    if (!read_flags(arguments, &brief))
        return CLI_BAD_USAGE;
    char *text = NULL;
    size_t size = 0;
    FILE *page = open_memstream(&text, &size);
    if (!page)
        return CLI_FAIL(CLI_FAILED, "out of memory");

    bool complete = true;
    page_begin(page);
    for (char **path = arguments->operands; *path; path++) {
        picture_t *picture = snapshot_path ? draw_with_snapshot(*path, brief, snapshot_path)
                                           : picture_draw(*path, brief);
        complete &= picture != NULL;
        if (!picture)
            continue;
        fputs(path == arguments->operands ? "" : "\n", stdout);
        terminal_print(stdout, picture);
        complete &= !page_path || page_add(page, picture);
        picture_destroy(picture);
    }
    page_end(page);
    if (fclose(page) != 0)
        complete = CLI_FAIL(false, "out of memory");
    if (complete && page_path)
        complete = save(page_path, text, size);
    free(text);
    return complete ? CLI_OK : CLI_FAILED;
}

const cli_command_t cli_report = {
    .name = "report",
    .operands = "FILE...",
    .flags_may_follow = true,
    .summary =
        "Show who holds the memory in allocation logs, and where the time went; needs no GPU",
    .flags = flags,
    .flag_count = SP_COUNT(flags),
    .run = run,
};
