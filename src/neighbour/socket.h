/*
 * Local sockets between the processes of one user.
 *
 * A socket's name is abstract: it needs no folder to write in, and goes with its process. Any user
 * can connect to such a name or take a free one, so each side checks who the other is.
 */
#ifndef SP_NEIGHBOUR_SOCKET_H
#define SP_NEIGHBOUR_SOCKET_H

#include "base/compiler.h"

#include <sys/socket.h>
#include <sys/un.h>

typedef struct sp_socket_name {
    int32_t pid;     /* as the listening process knows it */
    uint32_t serial; /* the machine, and then 16 random bits */
} sp_socket_name_t;

/*
 * Processes that may share a device have the same number here. It is 0 on a real driver, and tells
 * apart the simulated machines that run side by side.
 */
uint16_t sp_socket_this_machine(void);

static inline uint16_t sp_socket_machine(sp_socket_name_t name)
{
    return (uint16_t)(name.serial >> 16);
}

/* Sets the address, and returns its length. */
socklen_t sp_socket_address(sp_socket_name_t name, struct sockaddr_un *address);

/* Returns whether this line of /proc/net/unix ends in one of our names. */
bool sp_socket_read_name(const char *line, sp_socket_name_t *name);

/* Who is at the other end. After a failure that is no user. */
struct ucred sp_socket_other_side(int connection);

/* Makes the socket's calls give up after so many seconds. */
void sp_socket_limit_waits(int connection, int seconds);

/* Waits up to so many milliseconds for the other side to hang up, and returns whether it has. */
bool sp_socket_await_hang_up(int connection, int milliseconds);

/* Hangs up, even if a forked child has a copy of the descriptor. */
SP_PRIVATE_API void sp_socket_hang_up(int connection);

/* Each returns false and sets errno on a failure. A file of -1 is none. */
bool sp_socket_send(int connection, const void *message, size_t size, int file);
bool sp_socket_receive(int connection, void *message, size_t size, int *file);

#endif
