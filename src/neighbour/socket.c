#include "neighbour/socket.h"

#include "driver/driver.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

#define PREFIX "streampool-process-"

/* ---- Names ---- */

uint16_t sp_socket_this_machine(void)
{
    CUuuid first = {0};
    uint16_t machine = 0;
    if (sp_driver_is_simulated() && !sp_cuda.device_uuid(&first, 0))
        for (size_t i = 0; i < sizeof first.bytes; i++)
            machine = (uint16_t)(machine * 257 + (uint8_t)first.bytes[i]);
    return machine;
}

socklen_t sp_socket_address(sp_socket_name_t name, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1, PREFIX "%d-%08x",
                          name.pid, name.serial);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

bool sp_socket_read_name(const char *line, sp_socket_name_t *name)
{
    char *rest = strstr(line, " @" PREFIX);
    if (!rest)
        return false;
    name->pid = (int32_t)strtol(rest + strlen(" @" PREFIX), &rest, 10);
    if (*rest != '-')
        return false;
    name->serial = (uint32_t)strtoul(rest + 1, &rest, 16);
    return *rest == '\n';
}

/* ---- Connections ---- */

struct ucred sp_socket_other_side(int connection)
{
    struct ucred other = {.uid = (uid_t)-1};
    getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &other, &(socklen_t){sizeof other});
    return other;
}

void sp_socket_limit_waits(int connection, int seconds)
{
    struct timeval limit = {.tv_sec = seconds};
    setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
}

bool sp_socket_await_hang_up(int connection, int milliseconds)
{
    return poll(&(struct pollfd){.fd = connection, .events = POLLRDHUP}, 1, milliseconds) > 0;
}

void sp_socket_hang_up(int connection)
{
    shutdown(connection, SHUT_RDWR);
    close(connection);
}

/* ---- Messages ---- */

typedef union control {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
} control_t;

bool sp_socket_send(int connection, const void *message, size_t size, int file)
{
    control_t control = {.room = {0}};
    control.header = (struct cmsghdr){
        .cmsg_len = CMSG_LEN(sizeof file), .cmsg_level = SOL_SOCKET, .cmsg_type = SCM_RIGHTS};
    memcpy(CMSG_DATA(&control.header), &file, sizeof file);
    struct msghdr packet = {.msg_iov = &(struct iovec){(void *)message, size},
                            .msg_iovlen = 1,
                            .msg_control = file < 0 ? NULL : &control,
                            .msg_controllen = file < 0 ? 0 : sizeof control};
    return TEMP_FAILURE_RETRY(sendmsg(connection, &packet, MSG_NOSIGNAL)) == (ssize_t)size;
}

bool sp_socket_receive(int connection, void *message, size_t size, int *file)
{
    control_t control = {.room = {0}};
    struct msghdr packet = {.msg_iov = &(struct iovec){message, size},
                            .msg_iovlen = 1,
                            .msg_control = file ? &control : NULL,
                            .msg_controllen = file ? CMSG_LEN(sizeof *file) : 0};
    ssize_t received = TEMP_FAILURE_RETRY(recvmsg(connection, &packet, MSG_CMSG_CLOEXEC));
    if (file)
        *file = -1;
    if (file && control.header.cmsg_type == SCM_RIGHTS &&
        control.header.cmsg_len >= CMSG_LEN(sizeof *file))
        memcpy(file, CMSG_DATA(&control.header), sizeof *file);
    if (received >= 0)
        errno = packet.msg_flags & MSG_CTRUNC ? EMFILE : ECONNRESET;
    return received == (ssize_t)size && !(packet.msg_flags & (MSG_TRUNC | MSG_CTRUNC));
}
