#include "support/neighbour.h"

#include <fcntl.h>
#include <poll.h>
#include <signal.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

#define ROOM (12 * GIB)

static pid_t running[8];

/* The file has no name, and the neighbours open it through this process. */
static void make_a_machine(void)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/fd/%d", getpid(), memfd_create("machine", MFD_CLOEXEC));
    EXPECT_OK(setenv("SP_SIM_MACHINE", path, 1));
}

static bool exchange_a_byte(int line)
{
    char byte = 0;
    return send(line, &byte, 1, MSG_NOSIGNAL) == 1 && read(line, &byte, 1) == 1;
}

/* A role is named by its distance from a function that both processes have. */
static void play(const char *distance)
{
    intptr_t role = (intptr_t)neighbours_begin + strtol(distance, NULL, 10);
    meet_the_test();
    ((void (*)(void))role)(); // NOLINT(performance-no-int-to-ptr)
    meet_the_test();
    EXPECT(!on_simulator() || sim_violations() == 0);
    exit(!expectations_held());
}

void neighbours_begin(char **argv)
{
    bool is_neighbour = argv[1] && strcmp(argv[1], "role") == 0;
    if (!is_neighbour)
        make_a_machine();
    if (on_simulator())
        sim_set_memory(ROOM);
    EXPECT_OK(streampool_set_option("idle_time", "never"));
    EXPECT_OK(cuInit(0) || cuDevicePrimaryCtxRetain(&test_context, 0) ||
              cuCtxSetCurrent(test_context));
    load_slow_kernel();
    if (is_neighbour)
        play(argv[2]);
}

static neighbour_t start(const char *name, void (*role)(void), bool preloaded)
{
    char self[64];
    char distance[32];
    snprintf(self, sizeof self, "/proc/%d/exe", getpid());
    snprintf(distance, sizeof distance, "%ld", (intptr_t)role - (intptr_t)neighbours_begin);
    /* With a limit, a free keeps its slab. */
    const char *wrapped[] = {"streampool", "run", "--max-size=99%", self, "role", distance, NULL};
    const char *direct[] = {name, "role", distance, NULL};

    int lines[2];
    posix_spawn_file_actions_t actions;
    assert_ok(socketpair(AF_UNIX, SOCK_STREAM | SOCK_CLOEXEC, 0, lines));
    posix_spawn_file_actions_init(&actions);
    posix_spawn_file_actions_adddup2(&actions, lines[1], STDIN_FILENO);
    neighbour_t neighbour = {.line = lines[0]};
    assert_ok(posix_spawnp(&neighbour.pid, preloaded ? wrapped[0] : self, &actions, NULL,
                           (char **)(preloaded ? wrapped : direct), environ));
    posix_spawn_file_actions_destroy(&actions);
    close(lines[1]);

    size_t place = 0;
    while (running[place])
        assert_in_range(++place, 0, SP_COUNT(running) - 1);
    running[place] = neighbour.pid;
    meet(neighbour);
    return neighbour;
}

neighbour_t start_named(const char *name, void (*role)(void))
{
    return start(name, role, false);
}

neighbour_t start_linked(void (*role)(void))
{
    return start("neighbour", role, false);
}

neighbour_t start_preloaded(void (*role)(void))
{
    return start(NULL, role, true);
}

void meet(neighbour_t neighbour)
{
    assert_true(exchange_a_byte(neighbour.line));
}

void meet_the_test(void)
{
    if (!exchange_a_byte(STDIN_FILENO))
        _exit(EXIT_FAILURE);
}

bool test_is_waiting(int milliseconds)
{
    return poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLIN}, 1, milliseconds) > 0;
}

static int reap(pid_t pid)
{
    int status = -1;
    waitpid(pid, &status, 0);
    for (size_t i = 0; i < SP_COUNT(running); i++)
        running[i] = running[i] == pid ? 0 : running[i];
    return status;
}

void finish(neighbour_t neighbour)
{
    meet(neighbour);
    close(neighbour.line);
    assert_int_equal(reap(neighbour.pid), 0);
}

int neighbours_teardown(void **state)
{
    (void)state;
    for (size_t i = 0; i < SP_COUNT(running); i++)
        if (running[i] && EXPECT_OK(kill(running[i], SIGKILL)))
            reap(running[i]);
    streampool_set_oom_handler(NULL, NULL);
    EXPECT_OK(streampool_set_option("max_size", NULL) || streampool_trim(0));
    return !expectations_held();
}

void make_the_device_small(void)
{
    if (device_free_bytes() > ROOM)
        device_alloc(device_free_bytes() - ROOM);
}

size_t percent(size_t share)
{
    return sp_align_up(ROOM / 100 * share, 2 * MIB);
}

uint64_t reserved_bytes(void)
{
    streampool_stats_t stats = {0};
    EXPECT_OK(streampool_get_stats(&stats, sizeof stats));
    return stats.reserved_bytes;
}

/* A pool returns a surplus by itself, until the program has come back for that memory. */
void hoard(size_t size)
{
    int rounds = 0;
    do {
        void *block = NULL;
        EXPECT_OK(streampool_malloc(&block, size) || streampool_free(block) || cuCtxSynchronize());
    } while (reserved_bytes() < size && EXPECT(++rounds < 3));
}
