#include "ipc/chunks.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>
#include <sys/time.h>
#include <unistd.h>

/* An abstract name needs no folder to write in, and goes with its process. */
socklen_t sp_ipc_address(const sp_ipc_token_t *token, struct sockaddr_un *address)
{
    *address = (struct sockaddr_un){.sun_family = AF_UNIX};
    int length = snprintf(address->sun_path + 1, sizeof address->sun_path - 1,
                          SP_IPC_FILE "-%d-%08x", token->pid, token->serial);
    return (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length);
}

void sp_ipc_limit_waits(int connection, int seconds)
{
    struct timeval limit = {.tv_sec = seconds};
    setsockopt(connection, SOL_SOCKET, SO_SNDTIMEO, &limit, sizeof limit);
    setsockopt(connection, SOL_SOCKET, SO_RCVTIMEO, &limit, sizeof limit);
}

bool sp_ipc_is_trusted(int connection)
{
    struct ucred other;
    socklen_t size = sizeof other;
    return getsockopt(connection, SOL_SOCKET, SO_PEERCRED, &other, &size) == 0 &&
           (other.uid == geteuid() || other.uid == 0);
}

typedef union control {
    struct cmsghdr header;
    char room[CMSG_SPACE(sizeof(int))];
} control_t;

bool sp_ipc_send(int connection, const void *message, size_t size, int file)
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

bool sp_ipc_receive(int connection, void *message, size_t size, int *file)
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
    return received == (ssize_t)size && !(packet.msg_flags & MSG_CTRUNC);
}
