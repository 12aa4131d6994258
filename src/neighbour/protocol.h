/*
 * What a neighbour or the command may ask a process about its pools. A connection carries any
 * number of questions, and the answers come in their order.
 */
#ifndef SP_NEIGHBOUR_PROTOCOL_H
#define SP_NEIGHBOUR_PROTOCOL_H

#include "base/clock.h"

#include <cuda.h>

/* The last character is the version. A process hangs up on any other. */
#define SP_QUESTION_MAGIC "spneigh1"

/* The longest that anyone waits for a neighbour's memory. */
#define SP_NEIGHBOUR_PATIENCE (5 * SP_SECOND)

typedef enum sp_question_kind {
    /* The answer to each of these three is the holdings, after the work. */
    SP_ASK_HOLDINGS, /* give nothing back yet */
    SP_ASK_GENTLY,   /* give back what can go without holding up the program */
    SP_ASK_FIRMLY,   /* give back the rest, even if launches must wait meanwhile */
    /* The answer is a report for each pool, and then the process hangs up. */
    SP_ASK_REPORTS
} sp_question_kind_t;

typedef struct sp_question {
    char magic[8];
    uint64_t kind;
    CUuuid device; /* whose pools are meant; zeros for all */
} sp_question_t;

typedef struct sp_holdings {
    uint64_t idle_bytes; /* the most that further questions could get */
    uint64_t reserved_bytes;
    uint64_t is_exiting; /* so it does no work, and the reserved bytes will soon be free */
} sp_holdings_t;

enum {
    SP_REPORT_ARENAS = 512
};

/* The fields are those of <streampool/stats.h>, whose own structs grow from release to release. */
typedef struct sp_arena_report {
    uint64_t kind, id;
    uint64_t live_bytes, cached_bytes, pending_bytes;
    uint64_t allocations;
} sp_arena_report_t;

typedef struct sp_pool_report {
    int64_t time; /* by the process's own sp_now() */
    CUuuid uuid;
    uint64_t device, context_id;
    uint64_t live_bytes, cached_bytes, pending_bytes, reserved_bytes;
    uint64_t allocations, failed_allocations;
    uint64_t sent_bytes, received_bytes; /* to and from peers */
    uint64_t arena_count;
    sp_arena_report_t arenas[SP_REPORT_ARENAS]; /* those that have allocated most */
} sp_pool_report_t;

#endif
