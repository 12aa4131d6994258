#include "support/child.h"

#include <stdio.h>
#include <sys/wait.h>
#include <unistd.h>

int run_child(const char *prefix, const char *role, const void *message, size_t size)
{
    char command[256];
    snprintf(command, sizeof command, "%s /proc/%d/exe %s", prefix, (int)getpid(), role);
    FILE *pipe = popen(command, "w"); // NOLINT(cert-env33-c): the tests' own command lines
    assert_non_null(pipe);
    assert_int_equal(fwrite(message, 1, size, pipe), size);
    int status = pclose(pipe);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

bool read_message(void *message, size_t size)
{
    return fread(message, 1, size, stdin) == size;
}
