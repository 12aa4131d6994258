/* Writing a trace's two files. The caller lets one thread in at a time. */
#ifndef SP_TRACE_WRITER_H
#define SP_TRACE_WRITER_H

#include "trace/trace.h"

typedef struct sp_entry {
    int64_t time;
    uint64_t address, size, stream;
    uint32_t thread;
    sp_action_t action;
} sp_entry_t;

/* Reads the options. Returns whether they ask for a trace. */
bool sp_writer_prepare(void);

/*
 * The files are made when there is first something to write. A row may stay in a buffer until the
 * next flush. On false, these have warned.
 */
bool sp_writer_add(const sp_entry_t *row);
bool sp_writer_flush(const sp_total_t totals[SP_OP_COUNT], bool last);

#endif
