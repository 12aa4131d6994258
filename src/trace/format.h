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
    SP_ACTION_UNMAP
} sp_action_t;

static inline const char *sp_action_name(sp_action_t action)
{
    static const char *const names[] = {"allocate", "free", "allocate failure", "take", "return",
                                        "map",      "unmap"};
    return names[action];
}

#endif
