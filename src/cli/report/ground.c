#include "cli/report/ground.h"

#include "base/index.h"
#include "cli/support/complain.h"

#include <stdlib.h>

bool extents_append(extents_t *list, extent_t extent)
{
    if (!SP_ARRAY_MAKE_ROOM(list->items, list->count))
        return CLI_FAIL(false, "out of memory");
    list->items[list->count++] = extent;
    return true;
}

static int by_address(const void *left, const void *right)
{
    const extent_t *a = left;
    const extent_t *b = right;
    return (a->start > b->start) - (a->start < b->start);
}

void extents_sort(extents_t *list)
{
    if (list->count)
        qsort(list->items, list->count, sizeof(extent_t), by_address);
}

static bool change_slabs(ground_t *ground, extent_t slab, bool taken)
{
    extents_t *slabs = &ground->slabs;
    for (size_t i = 0; !taken && i < slabs->count; i++) {
        if (slabs->items[i].start == slab.start) {
            ground->bytes -= slabs->items[i].size;
            slabs->items[i] = slabs->items[--slabs->count];
        }
    }
    ground->bytes += taken ? slab.size : 0;
    return !taken || extents_append(slabs, slab);
}

/* Takes these addresses out of the pages, which may split a run of those in two. */
static bool cut_pages(ground_t *ground, uint64_t start, uint64_t end)
{
    extents_t *pages = &ground->pages;
    for (size_t i = pages->count; i-- > 0;) {
        extent_t run = pages->items[i];
        uint64_t run_end = run.start + run.size;
        if (run_end <= start || end <= run.start)
            continue;
        pages->items[i] = pages->items[--pages->count];
        ground->bytes -= sp_min(end, run_end) - sp_max(start, run.start);
        if ((run.start < start &&
             !extents_append(pages, (extent_t){run.start, start - run.start, 0})) ||
            (end < run_end && !extents_append(pages, (extent_t){end, run_end - end, 0})))
            return false;
    }
    return true;
}

static bool change_pages(ground_t *ground, extent_t run, bool mapped)
{
    extents_t *pages = &ground->pages;
    if (!cut_pages(ground, run.start, run.start + run.size))
        return false;
    if (!mapped)
        return true;
    ground->bytes += run.size;
    for (size_t i = pages->count; i-- > 0;) {
        extent_t other = pages->items[i];
        if (other.start + other.size == run.start || run.start + run.size == other.start) {
            run = (extent_t){sp_min(run.start, other.start), run.size + other.size, 0};
            pages->items[i] = pages->items[--pages->count];
        }
    }
    return extents_append(pages, run);
}

bool ground_change(ground_t *ground, sp_action_t action, extent_t extent)
{
    if (action == SP_ACTION_MAP || action == SP_ACTION_UNMAP)
        return change_pages(ground, extent, action == SP_ACTION_MAP);
    return change_slabs(ground, extent, action == SP_ACTION_TAKE_SLAB);
}

static bool append_all(extents_t *to, const extents_t *from)
{
    for (size_t i = 0; i < from->count; i++)
        if (!extents_append(to, from->items[i]))
            return false;
    return true;
}

bool ground_list(const ground_t *ground, extents_t *list)
{
    bool listed = append_all(list, &ground->slabs) && append_all(list, &ground->pages);
    extents_sort(list);
    return listed;
}

void ground_destroy(ground_t *ground)
{
    free(ground->slabs.items);
    free(ground->pages.items);
}
