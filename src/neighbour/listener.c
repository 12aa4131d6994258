#include "neighbour/listener.h"

#include "base/background.h"
#include "base/fork.h"
#include "base/lock.h"
#include "base/threads.h"
#include "driver/context.h"
#include "neighbour/protocol.h"

#include <errno.h>
#include <poll.h>
#include <string.h>
#include <sys/random.h>
#include <sys/stat.h>
#include <unistd.h>

enum {
    /* A caller that has stopped keeps its thread for this many seconds. */
    PATIENCE = 10,
    /* Further callers wait in the socket's queue. */
    MOST_CALLERS = 64,
    /* Milliseconds before the next try, when the process has no file or thread to spare. */
    PAUSE = 10,
    /* Milliseconds between two looks at whether the program has ended. */
    BETWEEN_LOOKS = 1000
};

typedef struct listener {
    int file; /* -1 while no thread answers */
    ino_t inode;
    sp_socket_name_t name;
} listener_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static listener_t listener = {.file = -1}; /* guarded by `lock` */
static void (*_Atomic services[SP_SERVICE_COUNT])(int connection);
static atomic_int callers;

/* A program may close our descriptor, and reuse its number. */
static bool is_still_ours(const listener_t *ours)
{
    struct stat status;
    return ours->file >= 0 && fstat(ours->file, &status) == 0 && status.st_ino == ours->inode;
}

/* ---- Answering ---- */

static void dispatch(int connection)
{
    char magic[sizeof((sp_question_t){0}).magic] = {0};
    sp_socket_limit_waits(connection, PATIENCE);
    if (TEMP_FAILURE_RETRY(recv(connection, magic, sizeof magic, MSG_PEEK)) <= 0)
        return;
    bool about_pools = memcmp(magic, SP_QUESTION_MAGIC, sizeof magic) == 0;
    void (*answer)(int) = services[about_pools ? SP_SERVICE_POOLS : SP_SERVICE_CHUNKS];
    if (answer && (!about_pools || sp_socket_other_side(connection).uid == geteuid())) {
        sp_context_relax();
        answer(connection);
    }
}

static void *attend(void *argument)
{
    int connection = (int)(uintptr_t)argument;
    dispatch(connection);
    sp_socket_hang_up(connection);
    callers--;
    return NULL;
}

/* Another user costs no thread, and so can keep nobody out. */
static void admit(int connection)
{
    pthread_t thread;
    uid_t user = sp_socket_other_side(connection).uid;
    callers++;
    if ((user == geteuid() || user == 0) &&
        sp_background_start(&thread, "streampool-call", attend,
                            sp_as_pointer((uint64_t)connection))) {
        pthread_detach(thread);
    } else {
        sp_socket_hang_up(connection);
        callers--;
    }
}

static void admit_next(const listener_t *ours)
{
    bool may = callers < MOST_CALLERS && is_still_ours(ours);
    int connection = may ? accept4(ours->file, NULL, NULL, SOCK_CLOEXEC) : -1;
    if (connection >= 0)
        admit(connection);
    else
        poll(NULL, 0, PAUSE);
}

static void *accept_callers(void *unused)
{
    sp_lock(&lock, SP_RANK_LISTENER);
    listener_t ours = listener;
    sp_unlock(&lock, SP_RANK_LISTENER);
    while (is_still_ours(&ours)) {
        if (poll(&(struct pollfd){.fd = ours.file, .events = POLLIN}, 1, BETWEEN_LOOKS) > 0)
            admit_next(&ours);
        else if (sp_program_has_ended())
            break;
    }
    return unused;
}

/* ---- Starting ---- */

static bool bind_to_new_name(int file, sp_socket_name_t *name)
{
    struct sockaddr_un address;
    uint16_t random = 0;
    if (getrandom(&random, sizeof random, 0) < 0)
        return false;
    *name = (sp_socket_name_t){getpid(), (uint32_t)sp_socket_this_machine() << 16 | random};
    return bind(file, (struct sockaddr *)&address, sp_socket_address(*name, &address)) == 0;
}

static bool start(void)
{
    sp_socket_name_t name;
    struct stat status;
    pthread_t thread;
    int file = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC, 0);
    if (file < 0)
        return false;
    if (bind_to_new_name(file, &name) && listen(file, SOMAXCONN) == 0 &&
        fstat(file, &status) == 0 &&
        sp_background_start(&thread, "streampool-sock", accept_callers, NULL)) {
        pthread_detach(thread);
        listener = (listener_t){file, status.st_ino, name};
        return true;
    }
    int cause = errno;
    close(file);
    errno = cause;
    return false;
}

bool sp_listener_serve(sp_service_t service, void (*answer)(int connection), sp_socket_name_t *name)
{
    services[service] = answer;
    sp_lock(&lock, SP_RANK_LISTENER);
    bool listens = is_still_ours(&listener) || start();
    *name = listener.name;
    sp_unlock(&lock, SP_RANK_LISTENER);
    return listens;
}

bool sp_listener_has_name(sp_socket_name_t name)
{
    sp_lock(&lock, SP_RANK_LISTENER);
    bool has = memcmp(&name, &listener.name, sizeof name) == 0;
    sp_unlock(&lock, SP_RANK_LISTENER);
    return has;
}

/* A child that kept the socket would leave callers waiting after its parent had gone. */
static void forget(void)
{
    if (is_still_ours(&listener))
        close(listener.file);
    lock = SP_FRESH_MUTEX;
    listener = (listener_t){.file = -1};
    callers = 0;
}
SP_IN_FORKED_CHILD(forget)
