/*
 * A circle is a set of connections to the user's other processes, which are questioned side by
 * side. The kernel's table of sockets says who there is, so nothing has to register or clean up.
 *
 * Only sp_circle_wait() waits.
 */
#ifndef SP_NEIGHBOUR_CIRCLE_H
#define SP_NEIGHBOUR_CIRCLE_H

#include "neighbour/protocol.h"
#include "neighbour/socket.h"

enum {
    SP_MOST_NEIGHBOURS = 256
};

typedef enum sp_presence {
    SP_PRESENT,
    SP_STOPPED, /* by a signal or a debugger, so it is not worth waiting for */
    SP_HUNG_UP
} sp_presence_t;

typedef struct sp_neighbour {
    sp_socket_name_t name;
    pid_t pid; /* as this process knows it; 0 if the neighbour is hidden in another container */
    int connection;
    sp_presence_t presence;
    int unanswered;         /* questions */
    sp_holdings_t holdings; /* the latest, or zeros */
} sp_neighbour_t;

typedef struct sp_circle {
    size_t count;
    int64_t next_look; /* at whether those that are silent have stopped */
    sp_neighbour_t members[SP_MOST_NEIGHBOURS];
} sp_circle_t;

#define SP_CIRCLE_EACH(member, circle)                                                             \
    for (sp_neighbour_t * (member) = (circle)->members;                                            \
         (member) < (circle)->members + (circle)->count; (member)++)

typedef bool sp_name_filter_t(sp_socket_name_t name, const void *data);

/*
 * Connects to each process of this user whose socket's name passes the filter. Returns false and
 * sets errno if there is no table of sockets to read. The circle is then empty.
 */
SP_PRIVATE_API bool sp_circle_open(sp_circle_t *circle, sp_name_filter_t *filter, const void *data);

SP_PRIVATE_API void sp_circle_close(sp_circle_t *circle);

/*
 * Waits a few milliseconds at most, until a member that owes an answer sends something. Returns
 * false at once if no member that is present owes one.
 */
SP_PRIVATE_API bool sp_circle_wait(sp_circle_t *circle);

SP_PRIVATE_API void sp_neighbour_ask(sp_neighbour_t *neighbour, sp_question_kind_t kind,
                                     CUuuid device);

/* Each takes an answer that has arrived, and returns whether there was one. */
SP_PRIVATE_API bool sp_neighbour_take_holdings(sp_neighbour_t *neighbour);
SP_PRIVATE_API bool sp_neighbour_take_report(sp_neighbour_t *neighbour, sp_pool_report_t *report);

#endif
