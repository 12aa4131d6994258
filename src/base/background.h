/* Threads of our own. */
#ifndef SP_BASE_BACKGROUND_H
#define SP_BASE_BACKGROUND_H

#include "base/compiler.h"

#include <pthread.h>

/* Starts a joinable thread that gets none of the program's signals. Returns whether it could. */
SP_PRIVATE_API bool sp_background_start(pthread_t *thread, const char *name, void *(*run)(void *),
                                        void *argument);

#endif
