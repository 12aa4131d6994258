/*
 * A line of a trace, as text. Only one thread at a time can write the files, so the thread that
 * logs a line drafts its text, and leaves a gap for the one field that depends on earlier lines:
 * the time of a row of the log, or the count of rows before an event.
 */
#ifndef SP_TRACE_LINE_H
#define SP_TRACE_LINE_H

#include "base/compiler.h"
#include "trace/format.h"

typedef struct sp_line {
    int64_t time;
    uint64_t address;
    uint32_t stack; /* of an allocation, or 0 */
    uint8_t action;
    uint8_t gap; /* where in the text that field goes, with its comma */
    uint8_t length;
    char text[88];
} sp_line_t;

/* Fills in all of the line but its time and its stack. */
void sp_line_draft(sp_line_t *line, uint32_t thread, sp_action_t action, uint64_t address,
                   uint64_t size, uint64_t stream);

enum {
    SP_LINE_TIME_LENGTH = sizeof "00:00:00.000000," - 1
};

/* Writes the field of a time of day, with no terminating zero. */
void sp_line_put_time(char text[SP_LINE_TIME_LENGTH], uint64_t microseconds);

#endif
