#include "base/background.h"

#include <signal.h>

bool sp_background_start(pthread_t *thread, const char *name, void *(*run)(void *), void *argument)
{
    sigset_t all;
    sigset_t original;
    sigfillset(&all);
    /* A fault of our own should still reach the program's crash handler. */
    static const int faults[] = {SIGSEGV, SIGBUS, SIGILL, SIGFPE};
    for (size_t i = 0; i < SP_COUNT(faults); i++)
        sigdelset(&all, faults[i]);
    pthread_sigmask(SIG_SETMASK, &all, &original); /* which the thread inherits */
    bool started = pthread_create(thread, NULL, run, argument) == 0;
    pthread_sigmask(SIG_SETMASK, &original, NULL);
    if (started)
        pthread_setname_np(*thread, name);
    return started;
}
