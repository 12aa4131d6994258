/* Reading the events beside a log: see trace/format.h. What is wrong is complained of. */
#ifndef SP_CLI_REPORT_EVENTS_H
#define SP_CLI_REPORT_EVENTS_H

#include "cli/report/picture.h"

#include <limits.h>

typedef struct event {
    sp_action_t action;
    uint64_t rows;   /* of the log that came before it */
    extent_t memory; /* of a slab or some pages */
    uint32_t stack;  /* of SP_ACTION_FROM */
} event_t;

typedef struct events {
    char path[PATH_MAX];
    csv_t csv; /* with no file, if the log has no events */
    bool failed;
} events_t;

bool events_open(events_t *events, const char *log_path);

/* Reads up to the next event, putting what else it meets in the picture. False at the end. */
bool events_next(events_t *events, picture_t *picture, event_t *event);

void events_close(events_t *events);

#endif
