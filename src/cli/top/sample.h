/* One look at the user's running pools, and the rates since the look before. */
#ifndef SP_CLI_TOP_SAMPLE_H
#define SP_CLI_TOP_SAMPLE_H

#include "cli/support/processes.h"

enum {
    TOP_BUSIEST = 3
};

typedef struct top_arena {
    sp_arena_report_t report;
    double allocation_rate;
} top_arena_t;

/* One pool, or a process that has reported none. Rates are per second, and 0 for a new pool. */
typedef struct top_row {
    pid_t pid;
    sp_socket_name_t name;
    char command[256];
    const char *why_silent; /* if this is set, the rest is zeros */
    sp_pool_report_t report;
    double allocation_rate, send_rate, receive_rate;
    size_t busiest_count;
    top_arena_t busiest[TOP_BUSIEST]; /* by their rates, and then by their bytes */
} top_row_t;

/* Zeroed memory is an empty one. */
typedef struct top_sample {
    top_row_t *rows; /* by process and device */
    size_t count;
} top_sample_t;

/* Replaces the sample with a new one, and complains of a failure. */
bool top_sample_renew(top_sample_t *sample, const cli_pids_t *pids);

void top_sample_free(top_sample_t *sample);

#endif
