#include "support/party.h"

#include "base/clock.h"

#include <arpa/inet.h>
#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int rank;
_Thread_local streampool_result_t last_result;

static int party_size;
static struct shared {
    pthread_barrier_t barrier;
    _Atomic pid_t processes[MOST_RANKS];
    atomic_bool doomed[MOST_RANKS], stopped[MOST_RANKS], reaped[MOST_RANKS];
    atomic_bool listening[MOST_RANKS][MOST_RANKS];
    char addresses[MOST_RANKS][MOST_RANKS][80];
    char text[256];
} * shared;

void require_that(bool holds, const char *what, const char *file, int line)
{
    if (holds)
        return;
    printf("%s:%d: rank %d required %s\nlast error: %s\n", file, line, rank, what,
           streampool_last_error());
    fflush(stdout);
    _exit(1);
}

void require_success(int status, const char *call, const char *file, int line)
{
    if (status)
        printf("the call returned %d\n", status);
    require_that(!status, call, file, line);
}

/* ---- The party ---- */

static void take_part(void (*body)(void))
{
    static const int caught_by_cmocka[] = {SIGFPE, SIGILL, SIGSEGV, SIGBUS, SIGSYS};
    for (size_t i = 0; i < SP_COUNT(caught_by_cmocka); i++)
        signal(caught_by_cmocka[i], SIG_DFL);
    alarm(150);
    shared->processes[rank] = getpid();
    body();
    REQUIRE(expectations_held() && (!on_simulator() || sim_violations() == 0));
    exit(0);
}

/* Returns the rank that has ended. */
static int await_child(const pid_t *children, int *status)
{
    for (;;) {
        pid_t child = waitpid(-1, status, WUNTRACED);
        int which = 0;
        while (children[which] != child)
            assert_true(++which < party_size);
        if (!WIFSTOPPED(*status))
            return which;
        shared->stopped[which] = true;
    }
}

/* Once one has failed, the others may wait for it for ever. */
static bool reap(pid_t *children)
{
    bool passed = true;
    for (int left = party_size; left; left--) {
        int status = 0;
        int ended = await_child(children, &status);
        children[ended] = 0;
        shared->reaped[ended] = true;
        if (!status || !passed || shared->doomed[ended])
            continue;
        print_error("rank %d ended with wait status %#x\n", ended, status);
        passed = false;
        for (int i = 0; i < party_size; i++)
            if (children[i])
                kill(children[i], SIGKILL);
    }
    return passed;
}

void run_party(int size, void (*body)(void))
{
    pid_t children[MOST_RANKS] = {0};
    pthread_barrierattr_t attributes;
    shared = mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(shared, MAP_FAILED);
    pthread_barrierattr_init(&attributes);
    pthread_barrierattr_setpshared(&attributes, PTHREAD_PROCESS_SHARED);
    pthread_barrier_init(&shared->barrier, &attributes, (unsigned)size);
    party_size = size;
    fflush(NULL);
    for (rank = 0; rank < size; rank++) {
        assert_true((children[rank] = fork()) >= 0);
        if (!children[rank])
            take_part(body);
    }
    bool passed = reap(children);
    munmap(shared, sizeof *shared);
    assert_true(passed);
}

void meet(void)
{
    pthread_barrier_wait(&shared->barrier);
}

const char *broadcast(int from, const char *text)
{
    static char copy[sizeof shared->text];
    if (rank == from)
        snprintf(shared->text, sizeof shared->text, "%s", text);
    meet();
    memcpy(copy, shared->text, sizeof copy);
    meet();
    return copy;
}

void signal_rank(int other, int signal_number)
{
    shared->doomed[other] = signal_number == SIGKILL;
    shared->stopped[other] = false;
    REQUIRE(shared->processes[other] > 0 && kill(shared->processes[other], signal_number) == 0);
    while (signal_number == SIGSTOP && !shared->stopped[other])
        usleep(1000);
}

void await_end_of(int other)
{
    while (!shared->reaped[other])
        usleep(1000);
}

static bool is_in_ucx(const void *code)
{
    Dl_info place;
    return dladdr(code, &place) && strstr(place.dli_fname, "/libuc");
}

/*
 * With TEST_AS_IF_APART, the library takes the other end of a loopback socket for another host's.
 */
__attribute__((visibility("default"))) int getpeername(int file, __SOCKADDR_ARG address,
                                                       socklen_t *size)
{
    int result = (int)syscall(SYS_getpeername, file, address.__sockaddr__, size);
    if (!result && getenv("TEST_AS_IF_APART") && address.__sockaddr__->sa_family == AF_INET &&
        !is_in_ucx(__builtin_return_address(0)))
        inet_pton(AF_INET, "192.0.2.1", &address.__sockaddr_in__->sin_addr);
    return result;
}

/*
 * UCX's TCP transport stands in for RDMA, where the network card serves a fetch. Over TCP, UCX
 * serves the fetch itself, and aborts if send() finds the reader dead. So UCX's bytes for a dead
 * reader vanish here, as a card's would, and UCX learns of the death when it next receives.
 */
__attribute__((visibility("default"))) ssize_t send(int file, const void *bytes, size_t size,
                                                    int flags)
{
    ssize_t sent = sendto(file, bytes, size, flags, NULL, 0);
    bool is_dead = sent < 0 && (errno == EPIPE || errno == ECONNRESET);
    return is_dead && is_in_ucx(__builtin_return_address(0)) ? (ssize_t)size : sent;
}

void start_device(void)
{
    REQUIRE_OK(cuInit(0));
    REQUIRE_OK(cuDevicePrimaryCtxRetain(&test_context, 0));
    REQUIRE_OK(cuCtxSetCurrent(test_context));
    load_slow_kernel();
}

streampool_peer_t *connect_to(int other)
{
    streampool_listener_t *listener = NULL;
    streampool_request_t *request = NULL;
    if (rank < other) {
        REQUIRE_OK(streampool_peer_listen(&listener, NULL));
        snprintf(shared->addresses[rank][other], sizeof shared->addresses[rank][other], "%s",
                 streampool_listener_address(listener));
        shared->listening[rank][other] = true;
        REQUIRE_OK(streampool_peer_accept(listener, &request));
    } else {
        while (!atomic_exchange(&shared->listening[other][rank], false))
            usleep(1000);
        REQUIRE_OK(streampool_peer_connect(shared->addresses[other][rank], &request));
    }
    REQUIRE_OK(outcome(request));
    REQUIRE(!listener || streampool_listener_close(listener) == 0);
    return last_result.peer;
}

streampool_peer_t *start_pair(void)
{
    start_device();
    return connect_to(!rank);
}

size_t count_files(void)
{
    size_t count = 0;
    for (int file = 0; file < 4096; file++)
        count += fcntl(file, F_GETFD) >= 0;
    return count;
}

static int real_stderr;

void capture_warnings(void)
{
    real_stderr = dup(STDERR_FILENO);
    REQUIRE(dup2(memfd_create("warnings", 0), STDERR_FILENO) >= 0);
}

const char *captured_warnings(void)
{
    static char text[4096];
    ssize_t size = pread(STDERR_FILENO, text, sizeof text - 1, 0);
    REQUIRE(size >= 0 && dup2(real_stderr, STDERR_FILENO) >= 0);
    text[size > 0 ? size : 0] = '\0';
    return text;
}

/* ---- Requests ---- */

/* Most tests leave closing to the exit, and a leak checker must not hold that against them. */
static streampool_peer_t *volatile open_peers[256];
static atomic_size_t peer_count;

streampool_status_t outcome(streampool_request_t *request)
{
    streampool_status_t status = streampool_request_wait(request, PATIENCE);
    const streampool_result_t *result = streampool_request_result(request);
    last_result = result ? *result : (streampool_result_t){0};
    if (last_result.peer)
        open_peers[peer_count++ % SP_COUNT(open_peers)] = last_result.peer;
    streampool_request_free(request);
    return status;
}

streampool_status_t connect_now(const char *address)
{
    streampool_request_t *request = NULL;
    streampool_status_t status = streampool_peer_connect(address, &request);
    return status ? status : outcome(request);
}

streampool_status_t accept_now(streampool_listener_t *listener)
{
    streampool_request_t *request = NULL;
    streampool_status_t status = streampool_peer_accept(listener, &request);
    return status ? status : outcome(request);
}

streampool_request_t *post_send(streampool_peer_t *peer, uint64_t tag, const void *buffer,
                                size_t size)
{
    streampool_request_t *request = NULL;
    REQUIRE_OK(streampool_peer_send(peer, tag, buffer, size, STREAM, &request));
    return request;
}

streampool_request_t *post_recv(streampool_peer_t *peer, uint64_t tag, void *buffer, size_t size)
{
    streampool_request_t *request = NULL;
    REQUIRE_OK(streampool_peer_recv(peer, tag, buffer, size, STREAM, &request));
    return request;
}

streampool_request_t *post_recv_new(streampool_peer_t *peer, uint64_t tag)
{
    streampool_request_t *request = NULL;
    REQUIRE_OK(streampool_peer_recv_new(peer, tag, SIZE_MAX, STREAM, &request));
    return request;
}

void catch_up(streampool_peer_t *peer)
{
    const uint64_t tag = STREAMPOOL_ANY_TAG - 1;
    for (int trip = 0; trip < 2; trip++) {
        streampool_request_t *send = NULL;
        streampool_request_t *receive = NULL;
        REQUIRE_OK(streampool_peer_send_host(peer, tag, NULL, 0, &send));
        REQUIRE_OK(streampool_peer_recv_host(peer, tag, NULL, 0, &receive));
        REQUIRE(outcome(send) == 0 && outcome(receive) == 0);
    }
}

streampool_peer_stats_t peer_stats(void)
{
    streampool_peer_stats_t stats;
    REQUIRE_OK(streampool_peer_get_stats(&stats, sizeof stats));
    return stats;
}

streampool_stats_t pool_stats(void)
{
    streampool_stats_t stats;
    REQUIRE_OK(streampool_get_stats(&stats, sizeof stats));
    return stats;
}

void trim_to_nothing(void)
{
    int64_t deadline = sp_now() + PATIENCE * SP_MILLISECOND;
    do {
        REQUIRE(sp_now() < deadline && streampool_trim(0) == 0);
    } while (pool_stats().reserved_bytes);
}

/* ---- Patterns ---- */

#define CHUNK (16 * MIB)

static void make_pattern(uint64_t *words, size_t offset, size_t size, uint64_t seed)
{
    for (size_t i = 0; i < (size + 7) / 8; i++)
        words[i] = (offset / 8 + i + 1) * UINT64_C(0x9e3779b97f4a7c15) ^
                   (seed + 1) * UINT64_C(0xd1342543de82ef95);
}

static void copy(void *to, const void *from, size_t size)
{
    REQUIRE_OK(cuMemcpyAsync(address_of(to), address_of(from), size, STREAM));
    REQUIRE_OK(cuStreamSynchronize(STREAM));
}

void *new_block(size_t size)
{
    void *block = NULL;
    REQUIRE_OK(streampool_malloc(&block, size));
    return block;
}

void *patterned_block(size_t size, uint64_t seed)
{
    void *block = new_block(size);
    write_pattern(block, size, seed);
    return block;
}

void write_pattern(void *buffer, size_t size, uint64_t seed)
{
    uint64_t *words = malloc(sp_min(size, CHUNK) + 8);
    for (size_t offset = 0; offset < size; offset += CHUNK) {
        size_t part = sp_min(CHUNK, size - offset);
        make_pattern(words, offset, part, seed);
        copy((char *)buffer + offset, words, part);
    }
    free(words);
}

bool has_pattern(const void *buffer, size_t size, uint64_t seed)
{
    uint64_t *expected = malloc(sp_min(size, CHUNK) + 8);
    void *found = malloc(sp_min(size, CHUNK) + 8);
    bool same = true;
    for (size_t offset = 0; offset < size && same; offset += CHUNK) {
        size_t part = sp_min(CHUNK, size - offset);
        make_pattern(expected, offset, part, seed);
        copy(found, (const char *)buffer + offset, part);
        same = memcmp(found, expected, part) == 0;
    }
    free(expected);
    free(found);
    return same;
}
