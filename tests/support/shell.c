#include "support/shell.h"

#include <stdio.h>
#include <sys/wait.h>

const char *shell(int expected_status, const char *command)
{
    static char output[1 << 16];
    char line[4096];
    snprintf(line, sizeof line, "exec 2>&1; %s", command);
    FILE *pipe = popen(line, "r"); // NOLINT(cert-env33-c): the tests' own command lines
    assert_non_null(pipe);
    output[fread(output, 1, sizeof output - 1, pipe)] = '\0';
    int status = pclose(pipe);
    status = WIFEXITED(status) ? WEXITSTATUS(status) : 128 + WTERMSIG(status);
    if (status != expected_status)
        fail_msg("`%s` gave %d, not %d:\n%s", command, status, expected_status, output);
    return output;
}
