/*
 * The allocation log, which the trace option asks for. The option is read at the first allocation.
 *
 * Each row claims the next place in one ring, so the rows are in the order in which bytes changed
 * hands, and a thread writes them out ten times a second.
 */
#ifndef SP_TRACE_TRACE_H
#define SP_TRACE_TRACE_H

#include "trace/format.h"
#include "trace/operation.h"
#include "trace/stacks/holders.h"

extern atomic_bool sp_trace_wanted __attribute__((visibility("hidden")));

/* Also true until the option has been read. */
SP_INLINE bool sp_trace_may_be_on(void)
{
    return SP_UNLIKELY(SP_LOAD(sp_trace_wanted));
}

/* The time, or 0 if there is no trace. The first call reads the option. */
SP_PRIVATE_API int64_t sp_trace_start(void);

/* The same for what can come before the first allocation, and should not settle the matter. */
SP_PRIVATE_API int64_t sp_trace_clock(void);

/* Log an allocation after it has the bytes, and a free before it gives them up. */
void sp_trace_row(sp_action_t action, uint64_t address, uint64_t size, const void *stream);

/* The rows for pages that are mapped or unmapped. Pages that `overflow` lie in host memory. */
void sp_trace_pages(sp_action_t action, uint64_t address, uint64_t size, bool overflow);

/* The row and the total of an allocation that began at `start`. A block of NULL is a failure. */
void sp_trace_allocation(int64_t start, const void *block, uint64_t size, const void *stream);

SP_PRIVATE_API void sp_trace_add(sp_operation_t operation, uint64_t count, int64_t nanoseconds,
                                 uint64_t bytes);

/* Adds one operation that began at `start`, unless that is 0. */
SP_PRIVATE_API void sp_trace_finish(sp_operation_t operation, int64_t start, uint64_t bytes);

/*
 * The end of an out-of-memory message, from its first full stop: who holds the memory, or how to
 * find that out. Call this with no pool locked. The scales may take no lock.
 */
sp_holders_text_t sp_trace_name_holders(sp_scales_t scales);

/* For a replay: no trace, whatever the options say, and no advice to make one. */
SP_PRIVATE_API void sp_trace_forgo(void);

#endif
