/*
 * The process's one socket, on which it answers its own user.
 *
 * A thread accepts the connections, and gives each a thread of its own. So neither a caller that
 * has stopped nor an answer that waits for the device holds up another caller.
 */
#ifndef SP_NEIGHBOUR_LISTENER_H
#define SP_NEIGHBOUR_LISTENER_H

#include "neighbour/socket.h"

/* A connection's first message tells which of these it wants. */
typedef enum sp_service {
    SP_SERVICE_POOLS,  /* protocol.h */
    SP_SERVICE_CHUNKS, /* ipc/chunks.h; root may use this one too */
    SP_SERVICE_COUNT
} sp_service_t;

/*
 * Has `answer` called for each connection to the service, in the relaxed capture mode. Opens the
 * socket if there is none, and sets its name. Returns false and sets errno on a failure.
 */
bool sp_listener_serve(sp_service_t service, void (*answer)(int connection),
                       sp_socket_name_t *name);

/* Whether the name is that of this process's socket. */
bool sp_listener_has_name(sp_socket_name_t name);

#endif
