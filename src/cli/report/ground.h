/* The memory that a pool has at one time of a trace: its slabs and its pages. */
#ifndef SP_CLI_REPORT_GROUND_H
#define SP_CLI_REPORT_GROUND_H

#include "base/compiler.h"
#include "trace/format.h"

/* A slab, a run of pages, or a block in either. */
typedef struct extent {
    uint64_t start, size;
    uint32_t lane;
} extent_t;

typedef struct extents {
    extent_t *items;
    size_t count;
} extents_t;

typedef struct ground {
    extents_t slabs;
    extents_t pages; /* with neighbours joined */
    uint64_t bytes;
} ground_t;

/* These return false if memory ran out, after complaining. */
bool extents_append(extents_t *list, extent_t extent);

/* For the four actions that take and return slabs, and map and unmap pages. */
bool ground_change(ground_t *ground, sp_action_t action, extent_t extent);

/* Fills an empty list with the slabs and the runs of pages, in order of address. */
bool ground_list(const ground_t *ground, extents_t *list);

void extents_sort(extents_t *list);
void ground_destroy(ground_t *ground);

#endif
