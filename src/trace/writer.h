/* Writing a trace's two files. The caller lets one thread in at a time. */
#ifndef SP_TRACE_WRITER_H
#define SP_TRACE_WRITER_H

#include "trace/line.h"
#include "trace/trace.h"

/* Reads the options. Returns whether they ask for a trace. */
bool sp_writer_prepare(void);

/*
 * The files are made when there is first something to write. A row may stay in a buffer until the
 * next flush. On false, these have warned.
 */
bool sp_writer_add(const sp_line_t *line);
bool sp_writer_flush(const sp_total_t totals[SP_OP_COUNT], bool last);

#endif
