#include "cli/report/charts.h"

#include "base/size.h"
#include "cli/support/values.h"

#include <inttypes.h>
#include <math.h>

enum {
    MARGIN = 110, /* for labels, on the left */
    WIDTH = 960,
    MEMORY_HEIGHT = 170,
    LANE_HEIGHT = 26,
    MAP_ROWS = 8,
    MAP_ROW_HEIGHT = 22,
    TICKS = 4
};

static void begin(FILE *page, const char *label, size_t height)
{
    fprintf(page, "<svg role=\"img\" aria-label=\"%s\" viewBox=\"0 0 %d %zu\">\n", label,
            MARGIN + WIDTH, height);
}

static void put_label(FILE *page, double x, double y, bool ends_there, const char *text)
{
    fprintf(page, "<text x=\"%.0f\" y=\"%.0f\"%s>%s</text>\n", x, y,
            ends_there ? " class=\"end\"" : "", text);
}

/* Neighbouring lanes are far apart on the colour wheel. */
static cli_text_t colour_of(size_t lane)
{
    cli_text_t colour;
    snprintf(colour.text, sizeof colour.text, "hsl(%zu 58%% 52%%)", (212 + lane * 137) % 360);
    return colour;
}

/* ---- Over time ---- */

static double x_of(size_t moment)
{
    return MARGIN + (double)moment * WIDTH / PICTURE_MOMENTS;
}

/* Starts a path, for the caller to finish with its attributes. */
static void put_area(FILE *page, const series_t *series, double bottom, double scale)
{
    fprintf(page, "<path d=\"M%d %.1f", MARGIN, bottom);
    for (size_t moment = 0; moment < PICTURE_MOMENTS; moment++)
        if (!moment || series->highs[moment] != series->highs[moment - 1])
            fprintf(page, "H%.0fV%.1f", x_of(moment),
                    bottom - (double)series->highs[moment] * scale);
    fprintf(page, "H%dV%.1fZ\" ", MARGIN + WIDTH, bottom);
}

static void put_time_axis(FILE *page, const picture_t *picture, double y)
{
    for (int tick = 0; tick <= TICKS; tick++) {
        char row[32];
        snprintf(row, sizeof row, "row %" PRIu64, picture->rows * (uint64_t)tick / TICKS);
        put_label(page, MARGIN + (double)WIDTH * tick / TICKS, y, tick == TICKS,
                  picture->timeless ? row : CLI_TIME((double)picture->duration * tick / TICKS));
    }
}

void chart_memory(FILE *page, const picture_t *picture)
{
    const double bottom = 10 + MEMORY_HEIGHT;
    uint64_t top = sp_max(series_peak(&picture->reserved), series_peak(&picture->live));
    double scale = MEMORY_HEIGHT / (double)sp_max(top, 1);
    fputs("<p>Blue is live, and grey is reserved but free. The dashes mark the peak.</p>\n", page);
    begin(page, "Live and reserved memory over time", (size_t)bottom + 22);
    put_area(page, &picture->reserved, bottom, scale);
    fputs("class=\"free\"/>\n", page);
    put_area(page, &picture->live, bottom, scale);
    fputs("class=\"live\"/>\n", page);
    for (uint64_t tick = 0; tick <= TICKS; tick++) {
        double y = bottom - (double)MEMORY_HEIGHT * (double)tick / TICKS;
        fprintf(page, "<line x1=\"%d\" x2=\"%d\" y1=\"%.0f\" y2=\"%.0f\"/>\n", MARGIN,
                MARGIN + WIDTH, y, y);
        put_label(page, MARGIN - 8, y + 4, true, SP_SIZE(top / TICKS * tick));
    }
    double peak = x_of(picture->peak_moment) + 1;
    fprintf(page, "<line class=\"peak\" x1=\"%.0f\" x2=\"%.0f\" y1=\"0\" y2=\"%.0f\"/>\n", peak,
            peak, bottom);
    put_time_axis(page, picture, bottom + 18);
    fputs("</svg>\n", page);
}

void chart_lanes(FILE *page, const picture_t *picture, const table_t *threads)
{
    size_t count = picture_lane_count(picture);
    uint64_t top = 0;
    for (size_t lane = 0; lane < count; lane++)
        top = sp_max(top, series_peak(&picture->lanes[lane].live));
    fprintf(page, "<p>A full lane is %s.</p>\n", SP_SIZE(top));
    begin(page, "Each thread's live memory over time", count * LANE_HEIGHT + 4);
    for (size_t lane = 0; lane < count; lane++) {
        double bottom = (double)(lane + 1) * LANE_HEIGHT;
        put_label(page, MARGIN - 8, bottom - 7, true, threads->cells[lane + 1][0]);
        fprintf(page, "<line x1=\"%d\" x2=\"%d\" y1=\"%.0f\" y2=\"%.0f\"/>\n", MARGIN,
                MARGIN + WIDTH, bottom, bottom);
        put_area(page, &picture->lanes[lane].live, bottom,
                 (LANE_HEIGHT - 4) / (double)sp_max(top, 1));
        fprintf(page, "fill=\"%s\"/>\n", colour_of(lane).text);
    }
    fputs("</svg>\n", page);
}

/* ---- The map: slabs and runs of pages, end to end on one strip that wraps into rows ---- */

static void put_strip(FILE *page, double from, double to, const char *attribute, const char *value,
                      const char *title)
{
    while (to - from > 0.01) {
        double row = floor(from / WIDTH);
        double end = fmin(to, (row + 1) * WIDTH);
        fprintf(page,
                "<rect x=\"%.1f\" y=\"%.0f\" width=\"%.1f\" height=\"%d\" %s=\"%s\">"
                "<title>%s</title></rect>\n",
                MARGIN + from - row * WIDTH, row * MAP_ROW_HEIGHT, end - from, MAP_ROW_HEIGHT - 4,
                attribute, value, title);
        from = end;
    }
}

/* Blocks that would fall on what was just drawn are left out, which bounds the page's size. */
static void put_slab(FILE *page, extent_t slab, double at, double scale, const extent_t **block,
                     const extent_t *end)
{
    char title[128];
    while (*block < end && (*block)->start < slab.start)
        ++*block;
    const extent_t *first = *block;
    uint64_t live = 0;
    for (; *block < end && (*block)->start - slab.start < slab.size; ++*block)
        live += (*block)->size;
    snprintf(title, sizeof title, "a piece of %s, with %s live in %td block%s", SP_SIZE(slab.size),
             SP_SIZE(live), *block - first, *block - first == 1 ? "" : "s");
    double limit = at + (double)slab.size * scale;
    put_strip(page, at, limit, "class", "free", title);
    for (double drawn = at; first < *block; first++) {
        double from = at + (double)(first->start - slab.start) * scale;
        double to = fmin(limit, from + fmax((double)first->size * scale, 1));
        if (to < drawn + 0.5)
            continue;
        snprintf(title, sizeof title, "a block of %s", SP_SIZE(first->size));
        put_strip(page, from, drawn = to, "fill", colour_of(first->lane).text, title);
    }
}

void chart_slabs(FILE *page, const picture_t *picture)
{
    const extents_t *slabs = &picture->slabs;
    const double length = MAP_ROWS * WIDTH;
    uint64_t total = 0;
    for (size_t i = 0; i < slabs->count; i++)
        total += slabs->items[i].size;
    fprintf(page,
            "<p>%s in %zu piece%s, end to end: each is a slab, or pages that lie side by side. A "
            "block has its thread's colour, and grey is "
            "free. Point at one for its size.</p>\n",
            SP_SIZE(total), slabs->count, slabs->count == 1 ? "" : "s");
    if (!total)
        return;
    double gap = fmin(4, length / 4 / (double)slabs->count);
    double scale = (length - gap * (double)slabs->count) / (double)total;
    begin(page, "The memory at the peak", MAP_ROWS * MAP_ROW_HEIGHT);
    const extent_t *block = picture->blocks.items;
    double at = 0;
    for (size_t i = 0; i < slabs->count; i++) {
        put_slab(page, slabs->items[i], at, scale, &block,
                 picture->blocks.items + picture->blocks.count);
        at += (double)slabs->items[i].size * scale + gap;
    }
    fputs("</svg>\n", page);
}
