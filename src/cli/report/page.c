#include "cli/report/page.h"

#include "cli/report/charts.h"
#include "cli/report/flame.h"
#include "cli/report/html.h"
#include "cli/report/tables.h"
#include "cli/report/verdict.h"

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
    ".named { margin: .3em 0 .6em } .named tr > * { text-align: right; white-space: nowrap }\n"
    ".named tr > :last-child { text-align: left; white-space: normal; overflow-wrap: anywhere }\n"
    "strong { display: block; margin: .3em 0; overflow-wrap: anywhere }\n"
    "details { margin: .3em 0 } summary { cursor: pointer }\n"
    ".flame rect { stroke: var(--paper); stroke-width: .6 } .flame g:hover rect { opacity: .7 }\n"
    ".flame text { font: 11.5px monospace; fill: #1d2430 }\n"
    ".python { fill: #f5a962 } .native { fill: #ecd575 } .package { fill: #a5d3a0 } "
    ".framework { fill: #c9ced6 }\n"
    "</style>\n";

static void put_table(FILE *page, const table_t *table)
{
    fputs(table->has_names ? "<table class=\"named\">\n" : "<table>\n", page);
    for (size_t row = 0; row < table->rows; row++) {
        fputs("<tr>", page);
        for (size_t column = 0; column < table->columns; column++)
            html_put(page, row ? "td" : "th", table->cells[row][column]);
        if (table->has_names)
            html_put(page, row ? "td" : "th", table->names[row].text);
        fputs("</tr>\n", page);
    }
    fputs("</table>\n", page);
}

/* The first census is open, and also has a graph of every frame. The others open at a click. */
static bool put_census(FILE *page, const picture_t *picture, occasion_t occasion, bool is_first)
{
    const census_t *census = &picture->censuses[occasion];
    bool has_graph = census->by_site && census->blocks;
    char title[VERDICT_LINE];
    table_t table;
    verdict_title(title, picture, occasion);
    table_of_holders(&table, picture, occasion);
    fputs(is_first ? "<details open>\n" : "<details>\n", page);
    html_put(page, "summary", title);
    put_table(page, &table);
    if (has_graph && is_first)
        html_put(page, "p",
                 "Each frame lies under its caller, and is as wide as its live bytes. Your Python "
                 "is orange, native code yellow, packages green and frameworks grey. Point at a "
                 "frame for its path.");
    bool drawn = !has_graph || flame_draw(page, census, &picture->tree, false);
    if (drawn && has_graph && is_first) {
        fputs("<details>\n<summary>With the insides of frameworks</summary>\n", page);
        drawn = flame_draw(page, census, &picture->tree, true);
        fputs("</details>\n", page);
    }
    fputs("</details>\n", page);
    return drawn;
}

void page_begin(FILE *page)
{
    fputs(head, page);
}

bool page_add(FILE *page, const picture_t *picture)
{
    verdict_t verdict;
    summary_t summary;
    table_t operations;
    table_t threads;
    verdict_reach(&verdict, picture);
    summary_write(&summary, picture);
    table_of_operations(&operations, picture);
    table_of_threads(&threads, picture);

    html_put(page, "h1", picture->path);
    if (*verdict.headline)
        html_put(page, "strong", verdict.headline);
    if (*picture->command)
        html_put(page, "code", picture->command);
    for (size_t i = 0; i < summary.count; i++)
        html_put(page, "p", summary.lines[i]);
    html_put(page, "h2", "Live and reserved memory");
    chart_memory(page, picture);
    html_put(page, "h2", "Who holds the memory");
    for (size_t i = 0; i < verdict.occasion_count; i++)
        if (!put_census(page, picture, verdict.occasions[i], i == 0))
            return false;
    html_put(page, "h2", "Live memory, by the thread that allocated it");
    chart_lanes(page, picture, &threads);
    html_put(page, "h2", "The pool's memory at the peak of live bytes");
    chart_slabs(page, picture);
    html_put(page, "h2", "Operations");
    put_table(page, &operations);
    html_put(page, "h2", "Threads");
    put_table(page, &threads);
    return true;
}

void page_end(FILE *page)
{
    fputs("</html>\n", page);
}
