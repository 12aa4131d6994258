/*
 * A log and, after a form feed, its events; with none, it is replayed on the simulated driver.
 *
 * A refusal names a line. Otherwise the picture has the log's own peak and the events' own sums,
 * each census adds up,
 * and the page has only our tags, real numbers in its drawings, and the command as plain text.
 */
#include "cli/report/page.h"
#include "cli/report/terminal.h"
#include "cli/support/installed.h"
#include "fuzz/support/files.h"

#include <ctype.h>

/* A replay takes host memory in proportion to its slabs. */
#define MOST_REPLAYED_BYTES (4 * SP_GIB)

/* This program is linked to the simulated driver, and not installed beside it. */
bool cli_find_installed(const char *relative, char path[PATH_MAX])
{
    return snprintf(path, PATH_MAX, "%s", basename(relative)) > 0;
}

/* ---- The picture ---- */

typedef struct survey {
    uint64_t allocated_bytes, peak_live_bytes;
} survey_t;

static survey_t survey(const char *path)
{
    script_t script;
    survey_t result = {0};
    fuzz_begin_listening();
    if (script_open(&script, path, true)) {
        for (step_t step; script_next(&script, &step);)
            result.allocated_bytes += step.action == SP_ACTION_ALLOCATE ? step.size : 0;
        result.peak_live_bytes = script.peak_live_bytes;
        script_close(&script);
    }
    fuzz_end_listening();
    return result;
}

static void check_picture(const picture_t *picture, survey_t expected)
{
    uint64_t allocated_bytes = 0;
    uint64_t bytes_at_peak = 0;
    for (size_t lane = 0; lane < PICTURE_LANES; lane++)
        allocated_bytes += picture->lanes[lane].allocated_bytes;
    for (size_t i = 0; i < picture->blocks.count; i++)
        bytes_at_peak += picture->blocks.items[i].size;
    REQUIRE(allocated_bytes == expected.allocated_bytes);
    REQUIRE(bytes_at_peak == expected.peak_live_bytes);
    for (const census_t *census = picture->censuses; census < picture->censuses + OCCASION_COUNT;
         census++) {
        uint64_t held = 0;
        for (size_t i = 0; i < census->holder_count; i++)
            held += census->holders[i].bytes;
        REQUIRE(held == census->bytes && held <= expected.peak_live_bytes);
    }
    REQUIRE(picture->censuses[OCCASION_PEAK].bytes == expected.peak_live_bytes);
    REQUIRE(series_peak(&picture->live) == expected.peak_live_bytes);
    REQUIRE(!picture->simulated || series_peak(&picture->reserved) >= expected.peak_live_bytes);
}

/* No total is less than one of its parts, as it would be if it had wrapped round. */
static void check_totals(const picture_t *picture, const char *events_path)
{
    static csv_t csv;
    REQUIRE((csv.file = fopen(events_path, "r")));
    while (csv_read_line(&csv) == CSV_LINE && !csv.unended) {
        char *fields[CSV_MOST_FIELDS];
        if (csv_split(csv.text, ',', fields) < 5 || strcmp(fields[0], "add") != 0)
            continue;
        for (sp_operation_t operation = 0; operation < SP_OP_COUNT; operation++) {
            const sp_total_t *total = &picture->totals[operation];
            if (strcmp(fields[1], sp_operation_name(operation)) == 0)
                REQUIRE(total->count >= strtoull(fields[2], NULL, 0) &&
                        total->nanoseconds >= strtoull(fields[3], NULL, 0) &&
                        total->bytes >= strtoull(fields[4], NULL, 0));
        }
    }
    REQUIRE_OK(fclose(csv.file));
}

/* ---- The page ---- */

static void check_tags(const char *page)
{
    static const char ours[] =
        " h1 h2 p code strong details summary table tr th td svg g path line text rect title ";
    for (const char *tag = page; (tag = strchr(tag, '<'));) {
        tag += tag[1] == '/' ? 2 : 1;
        char name[16] = " ";
        size_t length = strcspn(tag, " >");
        size_t whole = strcspn(tag, "<>");
        REQUIRE(length < sizeof name - 2 && tag[whole] == '>');
        memcpy(name + 1, tag, length);
        name[length + 1] = ' ';
        REQUIRE(strstr(ours, name));
        REQUIRE(!memmem(tag, whole, "nan", 3) && !memmem(tag, whole, "inf", 3));
        REQUIRE(!memmem(tag, whole, "=\"-", 3));
    }
}

static void check_command(const char *page, const char *command)
{
    const char *text = strstr(page, "<code>");
    REQUIRE(!text == !*command);
    if (!text)
        return;
    for (text += strlen("<code>"); *command; command++, text++) {
        char *end = (char *)text;
        REQUIRE(!strchr("<>\"'", *text));
        char shown = *text;
        if (shown == '&') {
            shown = (char)strtol(text + strlen("&#"), &end, 10);
            REQUIRE(text[1] == '#' && *end == ';');
        }
        REQUIRE(shown == *command || (shown == '?' && !isprint((unsigned char)*command)));
        text = end;
    }
    REQUIRE_OK(strncmp(text, "</code>", strlen("</code>")));
}

static void check_page(const picture_t *picture)
{
    fuzz_begin_listening();
    terminal_print(stdout, picture);
    REQUIRE(fuzz_is_printable(fuzz_end_listening()));
    fuzz_begin_listening();
    REQUIRE(page_add(stdout, picture));
    const char *page = fuzz_end_listening();
    REQUIRE(fuzz_is_printable(page));
    check_tags(page);
    check_command(page, picture->command);
}

int LLVMFuzzerTestOneInput(const uint8_t *data, size_t size)
{
    const uint8_t *feed = memchr(data, '\f', size);
    size_t log_size = feed ? (size_t)(feed - data) : size;
    const char *path = files_write_log(data, log_size);
    const char *events_path = feed ? files_write_events(feed + 1, size - log_size - 1) : NULL;
    survey_t expected = survey(path);
    if (!events_path && expected.allocated_bytes > MOST_REPLAYED_BYTES)
        return 0;

    fuzz_begin_listening();
    static FILE *nowhere;
    REQUIRE(nowhere || (nowhere = fopen("/dev/null", "w")));
    picture_t *picture = picture_draw(path, (brief_t){.snapshot = nowhere});
    const char *complaints = fuzz_end_listening();
    REQUIRE(fuzz_is_printable(complaints));
    if (!picture) {
        REQUIRE(files_line_named(complaints));
        return 0;
    }
    check_picture(picture, expected);
    if (events_path)
        check_totals(picture, events_path);
    check_page(picture);
    picture_destroy(picture);
    return 0;
}
