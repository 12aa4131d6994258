/* Running programs. `make check` puts the build tree's `streampool` on the PATH. */
#ifndef TESTS_SUPPORT_SHELL_H
#define TESTS_SUPPORT_SHELL_H

#include "support/test.h"

/* Runs a command line, expects this exit status, and returns both of its outputs together. */
const char *shell(int expected_status, const char *command);

#endif
