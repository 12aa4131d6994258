/*
 * Who holds the memory at one time of a trace. A *holder* is all the live blocks of one call site
 * or, in a trace without stacks, of one size.
 */
#ifndef SP_CLI_REPORT_CENSUS_H
#define SP_CLI_REPORT_CENSUS_H

#include "trace/stacks/tree.h"

/* A place in the log. */
typedef struct instant {
    uint64_t row;
    int64_t time; /* since the first row */
} instant_t;

typedef struct block {
    uint64_t address, size, stream;
    instant_t born;
    uint32_t stack;
} block_t;

/* By slot, with a size of 0 where there is none. */
typedef struct blocks {
    block_t *items;
    size_t count;
} blocks_t;

typedef struct holder {
    uint64_t key; /* the site's frame, or the size */
    uint64_t bytes, blocks;
    instant_t oldest, newest; /* of its blocks' births */
    uint64_t periods; /* a bit for each 64th of the rows so far that has one of those births */
    uint32_t stack;   /* the largest of its stacks that grow, or else of all */
    bool is_growing;  /* it gained blocks over a good part of the run, and had not stopped */
} holder_t;

typedef struct census {
    bool is_taken;
    bool by_site;
    int64_t time;
    uint64_t bytes, blocks;
    holder_t *holders; /* the largest first */
    size_t holder_count;
    uint64_t *stack_bytes; /* for each stack that the tree had by then */
    uint32_t stack_count;
} census_t;

/*
 * Counts the blocks that were born at `since` or later. The row of `now` is that of the latest
 * allocation. False if memory ran out, after complaining.
 */
bool census_take(census_t *census, const blocks_t *blocks, const sp_tree_t *tree, int64_t since,
                 instant_t now);

/* The largest holder that is growing and has a share worth a mention; or NULL. */
const holder_t *census_find_growth(const census_t *census);

/* Adds up the bytes, the blocks and the ages. */
void holder_join(holder_t *sum, const holder_t *part);

void census_destroy(census_t *census);

#endif
