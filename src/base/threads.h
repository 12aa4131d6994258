/*
 * After pthread_exit() in main(), a process lasts as long as any of its threads. So a thread of our
 * own must look now and then whether it should leave.
 */
#ifndef SP_BASE_THREADS_H
#define SP_BASE_THREADS_H

#include "base/compiler.h"

bool sp_main_thread_has_ended(void);

/* Whether every thread that is left is one of ours, whose names start with "streampool". */
bool sp_program_has_ended(void);

#endif
