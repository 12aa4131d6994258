/* Running this test program again, as another process that is given some bytes. */
#ifndef TESTS_SUPPORT_CHILD_H
#define TESTS_SUPPORT_CHILD_H

#include "support/test.h"

/*
 * Runs `prefix THIS_PROGRAM ROLE`, with the message on its standard input, and returns its exit
 * status. The prefix may be empty, or a command such as env.
 */
int run_child(const char *prefix, const char *role, const void *message, size_t size);

/* In the child. */
bool read_message(void *message, size_t size);

#endif
