#include "cli/report/census.h"

#include "cli/support/complain.h"

#include <stdlib.h>

enum {
    LAST_PERIOD = 63,
    FEWEST_GROWING_PERIODS = 4,
    SHORTEST_GROWTH = 8, /* in periods */
    SMALLEST_MENTIONED_SHARE = 1000
};

/* Rows serve as the clock, since a program's start takes much time and few rows. */
static uint64_t period_of(uint64_t row, uint64_t latest_row)
{
    return UINT64_C(1) << row * LAST_PERIOD / latest_row;
}

/*
 * Weights and workspaces come early, and a step's temporaries come late, perhaps all from one line.
 * A leak's blocks have come at a steady pace for some time, and the next one is not overdue.
 */
static bool is_growing(uint64_t periods)
{
    unsigned newest = sp_high_bit(periods);
    unsigned longest_gap = 0;
    for (unsigned count = 2, later = newest; periods ^= UINT64_C(1) << later; count++) {
        unsigned earlier = sp_high_bit(periods);
        unsigned span = newest - earlier;
        longest_gap = (unsigned)sp_max(longest_gap, later - earlier);
        later = earlier;
        bool is_steady = (longest_gap - 1) * (FEWEST_GROWING_PERIODS - 1) <= span;
        bool is_overdue = LAST_PERIOD - newest > sp_max(span / SHORTEST_GROWTH, 2 * longest_gap);
        if (count >= FEWEST_GROWING_PERIODS && span >= SHORTEST_GROWTH && is_steady && !is_overdue)
            return true;
    }
    return false;
}

void holder_join(holder_t *sum, const holder_t *part)
{
    if (!sum->blocks || part->oldest.row < sum->oldest.row)
        sum->oldest = part->oldest;
    if (part->newest.row > sum->newest.row)
        sum->newest = part->newest;
    sum->periods |= part->periods;
    sum->bytes += part->bytes;
    sum->blocks += part->blocks;
}

/* Holders that are being added up. */
typedef struct tally {
    holder_t *holders;
    sp_index_t by_key;
} tally_t;

/* Returns the holder that the part joined, or NULL if memory ran out. A new one gets its stack. */
static holder_t *add_to(tally_t *tally, uint64_t key, const holder_t *part)
{
    uint32_t position = sp_index_find(&tally->by_key, key);
    if (!tally->holders || position == SP_INDEX_NONE) {
        position = (uint32_t)tally->by_key.count;
        if (!SP_ARRAY_MAKE_ROOM(tally->holders, position) ||
            !sp_index_add(&tally->by_key, key, position))
            return NULL;
        tally->holders[position] = (holder_t){key, .stack = part->stack};
    }
    holder_join(&tally->holders[position], part);
    return &tally->holders[position];
}

static int largest_first(const void *left, const void *right)
{
    const holder_t *a = left;
    const holder_t *b = right;
    if (a->bytes != b->bytes)
        return a->bytes < b->bytes ? 1 : -1;
    return (a->oldest.row > b->oldest.row) - (a->oldest.row < b->oldest.row);
}

static void rank(tally_t *tally)
{
    for (size_t i = 0; i < tally->by_key.count; i++)
        tally->holders[i].is_growing |= is_growing(tally->holders[i].periods);
    if (tally->holders)
        qsort(tally->holders, tally->by_key.count, sizeof(holder_t), largest_first);
}

static bool is_notably_growing(const census_t *census, const holder_t *holder)
{
    return holder->is_growing && holder->bytes >= census->bytes / SMALLEST_MENTIONED_SHARE;
}

/* A program's own wrapper of cudaMalloc is one site, and only the stacks tell its leak apart. */
static bool join_by_site(tally_t *sites, const tally_t *stacks, const census_t *census,
                         const sp_tree_t *tree)
{
    for (size_t i = 0; i < stacks->by_key.count; i++) {
        const holder_t *stack = &stacks->holders[i];
        holder_t *site = add_to(sites, tree->stacks[stack->stack].site, stack);
        if (!site)
            return false;
        if (!site->is_growing && (site->is_growing = is_notably_growing(census, stack)))
            site->stack = stack->stack;
    }
    return true;
}

bool census_take(census_t *census, const blocks_t *blocks, const sp_tree_t *tree, int64_t since,
                 instant_t now)
{
    *census = (census_t){.is_taken = true,
                         .by_site = tree->stack_count > 1,
                         .time = now.time,
                         .stack_bytes = calloc(tree->stack_count, sizeof(uint64_t)),
                         .stack_count = tree->stack_count};
    tally_t tally = {0};
    bool counted = census->stack_bytes != NULL;
    for (size_t slot = 0; counted && slot < blocks->count; slot++) {
        block_t block = blocks->items[slot];
        if (!block.size || block.born.time < since)
            continue;
        holder_t part = {.bytes = block.size,
                         .blocks = 1,
                         .oldest = block.born,
                         .newest = block.born,
                         .periods = period_of(block.born.row, now.row),
                         .stack = block.stack};
        counted = add_to(&tally, census->by_site ? block.stack : block.size, &part) != NULL;
        census->stack_bytes[block.stack] += block.size;
        census->bytes += block.size;
        census->blocks++;
    }
    rank(&tally);
    if (census->by_site) {
        tally_t stacks = tally;
        tally = (tally_t){0};
        counted = counted && join_by_site(&tally, &stacks, census, tree);
        rank(&tally);
        free(stacks.holders);
        sp_index_destroy(&stacks.by_key);
    }
    census->holders = tally.holders;
    census->holder_count = tally.by_key.count;
    sp_index_destroy(&tally.by_key);
    return counted || CLI_FAIL(false, "out of memory");
}

const holder_t *census_find_growth(const census_t *census)
{
    for (size_t i = 0; i < census->holder_count; i++)
        if (is_notably_growing(census, &census->holders[i]))
            return &census->holders[i];
    return NULL;
}

void census_destroy(census_t *census)
{
    free(census->holders);
    free(census->stack_bytes);
}
