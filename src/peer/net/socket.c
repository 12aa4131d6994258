#include "peer/net/socket.h"

#include "base/error.h"
#include "base/option.h"
#include "peer/loop/engine.h"

#include <errno.h>
#include <inttypes.h>
#include <netinet/tcp.h>
#include <poll.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/un.h>
#include <unistd.h>

/* ---- Opening and closing ---- */

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static sp_list_t sockets = {&sockets, &sockets};

static void lock_sockets(void)
{
    pthread_mutex_lock(&lock);
}

static void unlock_sockets(void)
{
    pthread_mutex_unlock(&lock);
}

/* A child that kept a socket open would hide our death from the peer. */
static void close_in_child(void)
{
    SP_LIST_EACH (link, &sockets) {
        sp_socket_t *socket = SP_LIST_ITEM(link, sp_socket_t, in_process);
        close(socket->file);
        socket->file = -1;
    }
    unlock_sockets();
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(lock_sockets, unlock_sockets, close_in_child);
}

static void set(const sp_socket_t *socket, int level, int name, int value)
{
    setsockopt(socket->file, level, name, &value, sizeof value);
}

/* Accepts from `listening`, or if that is NULL makes a socket of the family. NULL with errno. */
static sp_socket_t *create(const sp_socket_t *listening, int family)
{
    sp_socket_t *made = calloc(1, sizeof *made);
    if (!made)
        return NULL;
    const int flags = SOCK_NONBLOCK | SOCK_CLOEXEC;
    lock_sockets();
    made->file = listening ? accept4(listening->file, NULL, NULL, flags)
                           : socket(family, SOCK_STREAM | flags, 0);
    int cause = errno;
    if (made->file >= 0)
        sp_list_append(&sockets, &made->in_process);
    unlock_sockets();
    if (made->file >= 0)
        return made;
    free(made);
    errno = cause;
    return NULL;
}

void sp_socket_close(sp_socket_t *socket)
{
    if (!socket)
        return;
    sp_task_unwatch(socket->file);
    lock_sockets();
    sp_list_remove(&socket->in_process);
    close(socket->file);
    unlock_sockets();
    free(socket->inbox.data);
    free(socket->outbox.data);
    free(socket);
}

/* Describes errno, and closes the socket. */
static streampool_status_t give_up(sp_socket_t *socket, const char *verb, const char *name)
{
    int cause = errno;
    sp_socket_close(socket);
    return SP_FAIL(STREAMPOOL_ERROR_NETWORK, "cannot %s %s: %s", verb, name, strerror(cause));
}

static streampool_status_t take_caller(const sp_socket_t *listening, const char *name,
                                       sp_socket_t **socket)
{
    if ((*socket = create(listening, 0)))
        return STREAMPOOL_SUCCESS;
    return errno == EAGAIN || errno == ECONNABORTED ? STREAMPOOL_ERROR_NOT_READY
                                                    : give_up(NULL, "accept on", name);
}

bool sp_socket_is_cut(const sp_socket_t *socket)
{
    return poll(&(struct pollfd){socket->file, .events = POLLRDHUP}, 1, 0) > 0;
}

/* ---- TCP ---- */

static sp_address_t ask(const sp_socket_t *socket, __typeof__(getsockname) *question)
{
    sp_address_t address = {0};
    question(socket->file, &address.any, &(socklen_t){sizeof address});
    return address;
}

/* Learns where a new connection's ends are, and has the kernel notice if a whole host vanishes. */
static void settle(sp_socket_t *socket)
{
    sp_address_t own = ask(socket, getsockname);
    sp_address_t other = ask(socket, getpeername);
    socket->own_name = sp_address_format(&own);
    socket->name = sp_address_format(&other);
    socket->near = sp_address_is_near(&own, &other);

    int milliseconds = sp_option_number(SP_OPTION_PEER_TIMEOUT);
    int probe_seconds = (int)sp_min(1 + (unsigned)milliseconds / 10000, INT16_MAX);
    set(socket, SOL_SOCKET, SO_KEEPALIVE, milliseconds != 0);
    set(socket, IPPROTO_TCP, TCP_KEEPIDLE, probe_seconds);
    set(socket, IPPROTO_TCP, TCP_KEEPINTVL, probe_seconds);
    set(socket, IPPROTO_TCP, TCP_USER_TIMEOUT, milliseconds);
    set(socket, IPPROTO_TCP, TCP_NODELAY, 1);
}

streampool_status_t sp_socket_listen(const sp_address_t *address, sp_socket_t **out)
{
    sp_address_text_t name = sp_address_format(address);
    sp_socket_t *socket = create(NULL, address->any.sa_family);
    if (socket)
        set(socket, SOL_SOCKET, SO_REUSEADDR, 1);
    if (!socket || bind(socket->file, &address->any, sizeof *address) ||
        listen(socket->file, SOMAXCONN))
        return give_up(socket, "listen on", name.text);
    sp_address_t own = ask(socket, getsockname);
    socket->own_name = sp_address_format(&own);
    *out = socket;
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_socket_accept(const sp_socket_t *listening, sp_socket_t **socket)
{
    streampool_status_t status = take_caller(listening, listening->own_name.text, socket);
    if (*socket)
        settle(*socket);
    return status;
}

streampool_status_t sp_socket_connect(const sp_address_t *address, sp_socket_t **out)
{
    sp_address_text_t name = sp_address_format(address);
    sp_socket_t *socket = create(NULL, address->any.sa_family);
    if (!socket || (connect(socket->file, &address->any, sizeof *address) && errno != EINPROGRESS))
        return give_up(socket, "connect to", name.text);
    socket->name = name;
    *out = socket;
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_socket_finish_connect(sp_socket_t *socket)
{
    int error = 0;
    getsockopt(socket->file, SOL_SOCKET, SO_ERROR, &error, &(socklen_t){sizeof error});
    if (error)
        return SP_FAIL(STREAMPOOL_ERROR_NETWORK, "cannot connect to %s: %s", socket->name.text,
                       strerror(error));
    settle(socket);
    return STREAMPOOL_SUCCESS;
}

/* ---- Local sockets ---- */

/* `use` is bind or connect. A path that starts with a zero byte is in no file system. */
static int at_door(const sp_socket_t *socket, sp_identity_t name, __typeof__(bind) *use)
{
    struct sockaddr_un address = {.sun_family = AF_UNIX};
    int length =
        snprintf(address.sun_path + 1, sizeof address.sun_path - 1,
                 "streampool-peer-%016" PRIx64 "%016" PRIx64, name.words[0], name.words[1]);
    return use(socket->file, (struct sockaddr *)&address,
               (socklen_t)(offsetof(struct sockaddr_un, sun_path) + 1 + (size_t)length));
}

streampool_status_t sp_socket_open_door(sp_identity_t name, sp_socket_t **out)
{
    sp_socket_t *door = create(NULL, AF_UNIX);
    if (!door || at_door(door, name, bind) || listen(door->file, 1))
        return give_up(door, "listen on", "a local socket");
    *out = door;
    return STREAMPOOL_SUCCESS;
}

static void move_to(sp_socket_t *socket, sp_socket_t *local)
{
    int file = local->file;
    set(local, SOL_SOCKET, SO_SNDBUF, SP_DATA_LIMIT);
    lock_sockets();
    local->file = socket->file;
    socket->file = file;
    unlock_sockets();
    sp_socket_close(local);
    socket->inbox.start = socket->inbox.end; /* nobody vouches for what came over TCP */
}

streampool_status_t sp_socket_call_at_door(sp_socket_t *socket, sp_identity_t name)
{
    sp_socket_t *local = create(NULL, AF_UNIX);
    if (!local || at_door(local, name, connect))
        return give_up(local, "reach the local socket of", socket->name.text);
    move_to(socket, local);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_socket_answer_door(sp_socket_t *socket, const sp_socket_t *door)
{
    sp_socket_t *local = NULL;
    streampool_status_t status = take_caller(door, "a local socket", &local);
    if (local)
        move_to(socket, local);
    return status;
}

bool sp_socket_is_own_user(const sp_socket_t *socket)
{
    struct ucred other = {0};
    return ask(socket, getsockname).any.sa_family == AF_UNIX &&
           !getsockopt(socket->file, SOL_SOCKET, SO_PEERCRED, &other, &(socklen_t){sizeof other}) &&
           other.uid == geteuid();
}

/* ---- Frames ---- */

#define LEAST_ROOM (16 * SP_KIB)

/* Data of this size is worth a system call of its own, which spares copying it. */
#define LARGE_DATA (32 * SP_KIB)

/* Makes sure of `size` bytes after the end. */
static bool make_room(sp_bytes_t *bytes, size_t size)
{
    size_t held = bytes->end - bytes->start;
    if (bytes->capacity - bytes->end >= size)
        return true;
    size_t capacity = 2 * held + sp_max(size, LEAST_ROOM);
    unsigned char *data = malloc(capacity);
    if (!data)
        return false;
    if (held)
        memcpy(data, bytes->data + bytes->start, held);
    free(bytes->data);
    *bytes = (sp_bytes_t){data, 0, held, capacity};
    return true;
}

static void free_if_empty(sp_bytes_t *bytes)
{
    if (bytes->start < bytes->end)
        return;
    free(bytes->data);
    *bytes = (sp_bytes_t){0};
}

streampool_status_t sp_frame_receive(sp_socket_t *socket)
{
    sp_bytes_t *inbox = &socket->inbox;
    if (!make_room(inbox, 1))
        return SP_FAIL_HOST_MEMORY();
    ssize_t got = recv(socket->file, inbox->data + inbox->end, inbox->capacity - inbox->end, 0);
    inbox->end += got > 0 ? (size_t)got : 0;
    if (got > 0 || (got < 0 && errno == EAGAIN))
        return STREAMPOOL_SUCCESS;
    const char *cause = inbox->start < inbox->end ? "it broke off in the middle of a frame"
                                                  : "it has exited, or has given up on us";
    return SP_FAIL(STREAMPOOL_ERROR_PEER_LOST, "lost %s: %s", socket->name.text,
                   got ? strerror(errno) : cause);
}

static streampool_status_t check(const sp_frame_t *frame, size_t limit, const char *name)
{
    if (memcmp(frame->magic, SP_WIRE_MAGIC, sizeof frame->magic) != 0)
        return SP_FAIL(STREAMPOOL_ERROR_PROTOCOL, "%s is not a streampool peer", name);
    if (frame->version != SP_WIRE_VERSION)
        return SP_FAIL(STREAMPOOL_ERROR_PROTOCOL,
                       "%s speaks version %u of the peer protocol, and we speak %d; install the "
                       "same streampool on both sides",
                       name, frame->version, SP_WIRE_VERSION);
    if (frame->length > limit)
        return SP_FAIL(STREAMPOOL_ERROR_PROTOCOL, "%s sent a frame of %u bytes; the limit is %zu",
                       name, frame->length, limit);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_frame_next(sp_socket_t *socket, size_t limit, sp_frame_t *frame,
                                  const unsigned char **body)
{
    sp_bytes_t *inbox = &socket->inbox;
    free_if_empty(inbox);
    size_t held = inbox->end - inbox->start;
    if (held < sizeof *frame)
        return STREAMPOOL_ERROR_NOT_READY;
    memcpy(frame, inbox->data + inbox->start, sizeof *frame);
    streampool_status_t status = check(frame, limit, socket->name.text);
    if (status)
        return status;
    size_t whole = sizeof *frame + frame->length;
    if (held < whole)
        return make_room(inbox, whole - held) ? STREAMPOOL_ERROR_NOT_READY : SP_FAIL_HOST_MEMORY();
    *body = inbox->data + inbox->start + sizeof *frame;
    inbox->start += whole;
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_frame_unexpected(const sp_socket_t *socket, const sp_frame_t *frame)
{
    return SP_FAIL(STREAMPOOL_ERROR_PROTOCOL,
                   "%s sent an unexpected frame, of kind %u and %u bytes", socket->name.text,
                   frame->kind, frame->length);
}

static void append(sp_bytes_t *bytes, const void *data, size_t size)
{
    if (size)
        memcpy(bytes->data + bytes->end, data, size);
    bytes->end += size;
}

/* Writes the outbox and then the data. Returns how much of the data needs no more writing. */
static size_t write_out(sp_socket_t *socket, const void *data, size_t size)
{
    sp_bytes_t *outbox = &socket->outbox;
    size_t held = outbox->end - outbox->start;
    struct iovec parts[] = {{outbox->data + outbox->start, held}, {(void *)data, size}};
    ssize_t sent =
        sendmsg(socket->file, &(struct msghdr){.msg_iov = parts, .msg_iovlen = 2}, MSG_NOSIGNAL);
    if (sent < 0 && errno == EAGAIN)
        return 0;
    if (sent < 0)
        shutdown(socket->file, SHUT_RDWR); /* no later frame may follow the lost ones */
    size_t done = sent < 0 ? held + size : (size_t)sent;
    outbox->start += sp_min(done, held);
    return sp_less(done, held);
}

streampool_status_t sp_frame_send(sp_socket_t *socket, sp_frame_kind_t kind, const void *head,
                                  size_t head_size, const void *data, size_t size)
{
    sp_frame_t frame = {SP_WIRE_MAGIC, SP_WIRE_VERSION, kind, (uint32_t)(head_size + size)};
    if (!make_room(&socket->outbox, sizeof frame + frame.length))
        return SP_FAIL_HOST_MEMORY();
    append(&socket->outbox, &frame, sizeof frame);
    append(&socket->outbox, head, head_size);
    size_t written = size < LARGE_DATA ? 0 : write_out(socket, data, size);
    append(&socket->outbox, written ? (const char *)data + written : data, size - written);
    socket->backlog += sizeof frame + frame.length;
    return STREAMPOOL_SUCCESS;
}

void sp_frame_flush(sp_socket_t *socket)
{
    if (socket->outbox.start < socket->outbox.end)
        write_out(socket, NULL, 0);
    socket->backlog = socket->outbox.end - socket->outbox.start;
    free_if_empty(&socket->outbox);
}
