/*
 * The two files of a trace.
 *
 * The log is RMM's CSV and nothing more, so that RMM's tools read it too. What that has no place
 * for goes beside it, under the same name plus ".events", in lines of these kinds:
 *
 *     streampool events,VERSION
 *     command,TEXT TO THE END OF THE LINE
 *     take,ROWS,ADDRESS,SIZE         a slab came or went, after this many rows of the log
 *     return,ROWS,ADDRESS,SIZE
 *     map,ROWS,ADDRESS,SIZE          the same for pages, which join their neighbours, and may go
 *     unmap,ROWS,ADDRESS,SIZE        in other pieces than they came in; since version 2
 *     overflow,ROWS,ADDRESS,SIZE     these pages, which also have the two lines above, lie in host
 *     overflow end,ROWS,ADDRESS,SIZE memory; since version 2, as are the next four kinds
 *     teardown,ROWS                  the program or a context is ending, and frees what was left
 *     frame,NUMBER,LANGUAGE,AUTHOR,LINE,"FILE","FUNCTION"
 *     stack,NUMBER,CALLER,FRAME      both are numbered from 1, in order; see stacks/tree.h
 *     from,ROWS,STACK                the stack of the allocations after this many rows
 *     add,OPERATION,COUNT,NANOSECONDS,BYTES
 *     elapsed,NANOSECONDS            since the first allocation; the last such line counts
 *
 * A reader passes over kinds and operations that it does not know.
 */
#ifndef SP_TRACE_FORMAT_H
#define SP_TRACE_FORMAT_H

#define SP_LOG_HEADER "Thread,Time,Action,Pointer,Size,Stream"

#define SP_EVENTS_SUFFIX ".events"
#define SP_EVENTS_HEADER "streampool events"

enum {
    SP_EVENTS_VERSION = 2
};

/* The first three are the log's. */
typedef enum sp_action {
    SP_ACTION_ALLOCATE,
    SP_ACTION_FREE,
    SP_ACTION_FAILURE,
    SP_ACTION_TAKE_SLAB,
    SP_ACTION_RETURN_SLAB,
    SP_ACTION_MAP,
    SP_ACTION_UNMAP,
    SP_ACTION_OVERFLOW,
    SP_ACTION_OVERFLOW_END,
    SP_ACTION_TEARDOWN,
    SP_ACTION_FROM
} sp_action_t;

static inline const char *sp_action_name(sp_action_t action)
{
    static const char *const names[] = {
        "allocate", "free",     "allocate failure", "take",     "return", "map",
        "unmap",    "overflow", "overflow end",     "teardown", "from"};
    return names[action];
}

#endif
