#include "cli/report/page.h"

#include "cli/report/charts.h"
#include "cli/report/tables.h"
#include "cli/support/complain.h"

#include <string.h>

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
    "<meta http-equiv=\"Content-Security-Policy\" content=\"default-src 'none'; "
    "style-src 'unsafe-inline'\">\n"
    "<meta name=\"viewport\" content=\"width=device-width\">\n<title>streampool report</title>\n"
    "<style>\n"
    ":root { color-scheme: light dark; --ink: #1d2430; --paper: #fff; --faint: #dfe3e9; "
    "--live: #2a6fc9 }\n"
    "@media (prefers-color-scheme: dark) { :root { --ink: #e4e8ee; --paper: #15181d; "
    "--faint: #383f4a; --live: #5c9bea } }\n"
    "body { font: 15px/1.45 system-ui, sans-serif; color: var(--ink); background: var(--paper); "
    "max-width: 1080px; margin: 1.5em auto; padding: 0 1em }\n"
    "h1 { font-size: 1.4em; margin-bottom: .2em } h2 { font-size: 1.05em; margin: 1.3em 0 .2em }\n"
    "h1, code { overflow-wrap: anywhere } p { margin: .2em 0 }\n"
    "svg { width: 100%; display: block } text { font-size: 13px; fill: var(--ink) }\n"
    "line { stroke: var(--ink); opacity: .15 } line.peak { opacity: .7; stroke-dasharray: 4 3 }\n"
    ".free { fill: var(--faint) } .live { fill: var(--live) } .end { text-anchor: end }\n"
    "table { border-collapse: collapse; font-variant-numeric: tabular-nums }\n"
    "th, td { text-align: right; padding: .15em 0 .15em 1.6em; "
    "border-bottom: 1px solid var(--faint) }\n"
    "tr > :first-child { text-align: left; padding-left: 0 }\n"
    "</style>\n";

/* Every string that a user could have chosen goes through here. */
static void put_text(FILE *page, const char *tag, const char *text)
{
    char printable[CSV_LONGEST_LINE + 1];
    snprintf(printable, sizeof printable, "%s", text);
    fprintf(page, "<%s>", tag);
    for (const char *c = cli_make_printable(printable); *c; c++)
        fprintf(page, strchr("<>&\"'", *c) ? "&#%d;" : "%c", *c);
    fprintf(page, "</%s>\n", tag);
}

static void put_table(FILE *page, const char *title, const table_t *table)
{
    put_text(page, "h2", title);
    fputs("<table>\n", page);
    for (size_t row = 0; row < table->rows; row++) {
        fputs("<tr>", page);
        for (size_t column = 0; column < table->columns; column++)
            put_text(page, row ? "td" : "th", table->cells[row][column]);
        fputs("</tr>\n", page);
    }
    fputs("</table>\n", page);
}

void page_begin(FILE *page)
{
    fputs(head, page);
}

void page_add(FILE *page, const picture_t *picture)
{
    summary_t summary;
    table_t operations;
    table_t threads;
    summary_write(&summary, picture);
    table_of_operations(&operations, picture);
    table_of_threads(&threads, picture);

    put_text(page, "h1", picture->path);
    if (*picture->command)
        put_text(page, "code", picture->command);
    for (size_t i = 0; i < summary.count; i++)
        put_text(page, "p", summary.lines[i]);
    put_text(page, "h2", "Live and reserved memory");
    chart_memory(page, picture);
    put_text(page, "h2", "Live memory, by the thread that allocated it");
    chart_lanes(page, picture, &threads);
    put_text(page, "h2", "The pool's memory at the peak of live bytes");
    chart_slabs(page, picture);
    put_table(page, "Operations", &operations);
    put_table(page, "Threads", &threads);
}

void page_end(FILE *page)
{
    fputs("</html>\n", page);
}
