/* What a report shows of one log. */
#ifndef SP_CLI_REPORT_PICTURE_H
#define SP_CLI_REPORT_PICTURE_H

#include "cli/log/script.h"
#include "cli/report/census.h"
#include "cli/report/ground.h"
#include "trace/operation.h"

enum {
    PICTURE_MOMENTS = 480,
    PICTURE_LANES = 24 /* the last has all the remaining threads */
};

/* The highest value in each part of the run. */
typedef struct series {
    uint64_t now;
    uint64_t highs[PICTURE_MOMENTS];
} series_t;

typedef struct lane {
    uint64_t thread_id;
    uint64_t allocations, allocated_bytes;
    uint64_t frees, remote_frees; /* that it made; the latter of other threads' blocks */
    series_t live;                /* of what it allocated */
} lane_t;

/* The times at which a report counts who holds the memory, in the order that it shows them. */
typedef enum occasion {
    OCCASION_WINDOW,
    OCCASION_FAILURE, /* the last one */
    OCCASION_END,     /* just before the teardown that no allocation follows, or else the log's */
    OCCASION_LAST_ALLOCATION,
    OCCASION_PEAK,
    OCCASION_COUNT
} occasion_t;

/* One end of a window. */
typedef struct bound {
    bool is_set;
    bool is_share; /* of the log's length */
    double value;  /* that share, or nanoseconds since the first row */
} bound_t;

/* What is asked for beyond the usual. Zeroed memory asks for nothing. */
typedef struct brief {
    bound_t from, to; /* with no `to`, a window ends at the last allocation */
    FILE *snapshot;   /* gets the window, or else the log up to its end */
} brief_t;

typedef struct picture {
    const char *path;
    char command[CSV_LONGEST_LINE + 1]; /* or empty */
    bool simulated;                     /* the log had no events, so the slabs are a replay's */
    uint64_t rows, failures;
    bool timeless;    /* moments go by rows instead */
    int64_t duration; /* of the log */
    int64_t elapsed;  /* of the run, or 0 if that is not known */
    sp_total_t totals[SP_OP_COUNT];

    size_t moment; /* how far the series have been filled */
    series_t live, reserved;
    uint64_t peak_overflow; /* of the reserved bytes that lay in host memory */
    uint32_t thread_count;
    lane_t lanes[PICTURE_LANES];

    /* At the peak of the live bytes. Both lists are in order of address. */
    uint64_t peak_row;
    size_t peak_moment;
    extents_t slabs, blocks;

    sp_tree_t tree;
    census_t censuses[OCCASION_COUNT];
    int64_t window_start;
    uint64_t last_allocation_row; /* which may have failed */
    block_t failed;               /* the last allocation that did */
} picture_t;

/* NULL after complaining. */
picture_t *picture_draw(const char *path, brief_t brief);
void picture_destroy(picture_t *picture);

static inline size_t picture_lane_count(const picture_t *picture)
{
    return sp_min(picture->thread_count, PICTURE_LANES);
}

uint64_t series_peak(const series_t *series);

#endif
