#include "fuzz/support/engine.h"

#include "fuzz/support/fuzz.h"

#include "peer/loop/engine.c" // NOLINT(bugprone-suspicious-include): the parts of its loop are private

#include <sys/syscall.h>

enum {
    MOST_TURNS = 1000
};

static int64_t present = SP_SECOND;

int clock_gettime(clockid_t clock, struct timespec *time)
{
    if (clock != CLOCK_MONOTONIC)
        return (int)syscall(SYS_clock_gettime, clock, time);
    *time = sp_timespec(present += SP_MICROSECOND);
    return 0;
}

void engine_run(int64_t nanoseconds)
{
    if (files < 0)
        REQUIRE((files = epoll_create1(EPOLL_CLOEXEC)) >= 0);
    present += nanoseconds;
    for (int turn = 0;; turn++) {
        take_mail();
        take_events(sp_now());
        if (sp_list_is_empty(&ready))
            return;
        REQUIRE(turn < MOST_TURNS); /* nothing that a peer sends keeps the thread spinning */
        run_all(&ready);
        present += SP_SPIN_TIME / 2;
    }
}
