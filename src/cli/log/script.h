/*
 * A log as steps that make sense: each free has its allocation, and blocks and threads have small
 * numbers. It takes memory for what is live, however long the log is.
 */
#ifndef SP_CLI_LOG_SCRIPT_H
#define SP_CLI_LOG_SCRIPT_H

#include "base/index.h"
#include "cli/log/rows.h"

typedef struct step {
    sp_action_t action;
    uint32_t slot;   /* the block's number, which is used again once it is freed */
    uint32_t thread; /* in order of appearance */
    uint32_t origin; /* the thread that allocated the block */
    uint64_t pointer, size, stream;
    uint64_t line, row;
    int64_t time; /* since the first row */
} step_t;

typedef struct script {
    log_reader_t reader;
    uint64_t file_size; /* or 0 for a pipe */
    int64_t next_progress;
    bool showed_progress;

    /* Up to the latest step. */
    uint64_t rows;
    uint64_t live_bytes, peak_live_bytes;
    uint64_t peak_row;
    int64_t time; /* since the first row */
    uint64_t *thread_ids;
    uint32_t thread_count;
    step_t *blocks; /* by slot: each live block's allocation, and a size of 0 for the rest */
    uint32_t slot_count;

    sp_index_t slots, threads;
    uint32_t spare_slot;
    int64_t clock; /* the latest row's time of day */
    log_row_t held;
    bool is_holding;
    uint64_t strays, repeats, first_odd_line;
} script_t;

/* A quiet one gives no warnings. */
bool script_open(script_t *script, const char *path, bool quiet);

/* False at the end, or after complaining, with `reader.failed` set. */
bool script_next(script_t *script, step_t *step);

/* Warns of the rows that made no sense. */
void script_close(script_t *script);

#endif
