#include "cli/report/verdict.h"

#include "base/size.h"
#include "cli/report/flame.h"
#include "cli/support/values.h"

#include <inttypes.h>

static const char *const occasion_names[OCCASION_COUNT] = {
    [OCCASION_WINDOW] = "at the end of the window",
    [OCCASION_FAILURE] = "at the last failed allocation",
    [OCCASION_END] = "at the end",
    [OCCASION_LAST_ALLOCATION] = "at the last allocation",
    [OCCASION_PEAK] = "at the peak",
};

static const char *plural(uint64_t count)
{
    return count == 1 ? "" : "s";
}

/* ---- Choosing ---- */

static bool is_pythons(const sp_tree_t *tree, const holder_t *holder)
{
    for (uint32_t stack = holder->stack; stack; stack = tree->stacks[stack].caller)
        if (tree->frames[tree->stacks[stack].frame].is_python)
            return true;
    return false;
}

/* Some programs try sizes until one fits, and then do their work. */
static bool got_over_failure(const picture_t *picture)
{
    return picture->failed.born.row <
           picture->last_allocation_row - picture->last_allocation_row / 8;
}

/*
 * A growing holder goes before a larger one. What a C program has freed by its end was no leak, but
 * Python frees a leak too, when the function that has the list returns. So in Python, growth up to
 * the last allocation outweighs a smaller remainder at the end.
 */
static occasion_t choose_occasion(const picture_t *picture)
{
    const census_t *censuses = picture->censuses;
    if (censuses[OCCASION_WINDOW].is_taken)
        return OCCASION_WINDOW;
    if (censuses[OCCASION_FAILURE].blocks && !got_over_failure(picture))
        return OCCASION_FAILURE;
    const holder_t *late = census_find_growth(&censuses[OCCASION_LAST_ALLOCATION]);
    const holder_t *left = census_find_growth(&censuses[OCCASION_END]);
    bool was_freed =
        late && is_pythons(&picture->tree, late) && (!left || left->bytes < late->bytes / 2);
    return censuses[OCCASION_END].blocks && !was_freed ? OCCASION_END : OCCASION_LAST_ALLOCATION;
}

static void name_holder(verdict_t *verdict, const picture_t *picture, occasion_t occasion)
{
    const census_t *census = &picture->censuses[occasion];
    const holder_t *holder = occasion == OCCASION_WINDOW ? NULL : census_find_growth(census);
    const sp_tree_t *tree = &picture->tree;
    holder = holder ? holder : census->holders;
    snprintf(verdict->headline, sizeof verdict->headline,
             "%s holds %s in %" PRIu64 " block%s %s%s.",
             sp_frame_format(&tree->frames[holder->key], false).text, SP_SIZE(holder->bytes),
             holder->blocks, plural(holder->blocks), occasion_names[occasion],
             holder->is_growing ? ", and was still growing" : "");
    for (uint32_t stack = holder->stack; stack && verdict->frame_count < VERDICT_FRAMES;
         stack = tree->stacks[stack].caller)
        if (flame_is_notable(tree, stack))
            verdict->frames[verdict->frame_count++] = &tree->frames[tree->stacks[stack].frame];
}

void verdict_reach(verdict_t *verdict, const picture_t *picture)
{
    const census_t *censuses = picture->censuses;
    occasion_t first = choose_occasion(picture);
    *verdict = (verdict_t){.occasions = {first}, .occasion_count = censuses[first].is_taken};
    if (censuses[first].by_site && censuses[first].blocks)
        name_holder(verdict, picture, first);
    /* The last allocation stands in for an end at which all had been freed. */
    bool wants_last = !censuses[OCCASION_END].blocks && !censuses[OCCASION_FAILURE].blocks;
    for (occasion_t other = 0; other < OCCASION_COUNT; other++)
        if (other != first && censuses[other].is_taken &&
            (other != OCCASION_LAST_ALLOCATION || wants_last))
            verdict->occasions[verdict->occasion_count++] = other;
}

/* ---- Titles ---- */

void verdict_title(char title[VERDICT_LINE], const picture_t *picture, occasion_t occasion)
{
    const census_t *census = &picture->censuses[occasion];
    int length = 0;
    if (occasion == OCCASION_WINDOW)
        length = sprintf(title, "Allocated from %s to %s, and not freed by then",
                         CLI_TIME(picture->window_start), CLI_TIME(census->time));
    else
        length = sprintf(title, "Live %s", occasion_names[occasion]);
    if (occasion == OCCASION_FAILURE)
        length += sprintf(title + length, ", of %s", SP_SIZE(picture->failed.size));
    if (occasion != OCCASION_WINDOW && !picture->timeless)
        length += sprintf(title + length, " (%s)", CLI_TIME(census->time));
    sprintf(title + length, ": %s in %" PRIu64 " block%s", SP_SIZE(census->bytes), census->blocks,
            plural(census->blocks));
}
