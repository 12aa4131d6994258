/*
 * After a fork. CUDA does not work in the child of a process that started it, and any lock may
 * have been held by a thread that the child lacks. So each module simply forgets its state there.
 */
#ifndef SP_BASE_FORK_H
#define SP_BASE_FORK_H

#include <pthread.h>

#define SP_IN_FORKED_CHILD(function)                                                               \
    __attribute__((constructor)) static void function##_after_fork(void)                           \
    {                                                                                              \
        pthread_atfork(NULL, NULL, function);                                                      \
    }

#define SP_FRESH_MUTEX ((pthread_mutex_t)PTHREAD_MUTEX_INITIALIZER)

#endif
