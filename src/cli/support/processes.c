#include "cli/support/processes.h"

#include "cli/support/complain.h"

#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

bool cli_read_pids(char **words, cli_pids_t *pids)
{
    for (pids->count = 0; *words; words++) {
        char *end = NULL;
        long pid = strtol(*words, &end, 10);
        if (pid < 1 || pid > INT32_MAX || *end)
            return CLI_FAIL(false, "'%.64s' is not a process id", *words);
        if (pids->count == SP_COUNT(pids->pids))
            return CLI_FAIL(false, "too many process ids; the most is %zu", pids->count);
        pids->pids[pids->count++] = (pid_t)pid;
    }
    return true;
}

static FILE *open_in_proc(pid_t pid, const char *name)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", pid, name);
    return fopen(path, "re");
}

/* A process in a container names its socket after the id that it has in there. */
static pid_t inner_pid(pid_t pid)
{
    char line[256];
    FILE *status = open_in_proc(pid, "status");
    if (!status)
        return pid;
    while (fgets(line, sizeof line, status))
        if (strncmp(line, "NSpid:\t", strlen("NSpid:\t")) == 0)
            pid = (pid_t)strtol(strrchr(line, '\t'), NULL, 10);
    fclose(status);
    return pid;
}

static bool includes(const cli_pids_t *pids, pid_t pid)
{
    for (size_t i = 0; i < pids->count; i++)
        if (pids->pids[i] == pid)
            return true;
    return !pids->count;
}

static bool is_named(sp_socket_name_t name, const void *pids)
{
    return includes(pids, name.pid);
}

bool cli_open_circle(sp_circle_t *circle, const cli_pids_t *pids)
{
    cli_pids_t inner = {.count = pids->count};
    for (size_t i = 0; i < pids->count; i++)
        inner.pids[i] = inner_pid(pids->pids[i]);
    if (!sp_circle_open(circle, is_named, &inner))
        return CLI_FAIL(false, "cannot read the list of sockets in /proc: %s", strerror(errno));

    /* Each container has its own ids, so the names can match other processes too. */
    size_t kept = 0;
    SP_CIRCLE_EACH (member, circle) {
        if (includes(pids, member->pid))
            circle->members[kept++] = *member;
        else
            sp_socket_hang_up(member->connection);
    }
    circle->count = kept;
    return true;
}

const char *cli_why_silent(const sp_neighbour_t *process)
{
    static const char *const causes[] = {[SP_PRESENT] = "does not answer",
                                         [SP_STOPPED] = "is stopped",
                                         [SP_HUNG_UP] = "has exited, or is of another release"};
    return causes[process->presence];
}

void cli_read_command(pid_t pid, char *text, size_t capacity)
{
    size_t length = 0;
    FILE *file = open_in_proc(pid, "cmdline");
    if (file) {
        length = fread(text, 1, capacity - 1, file);
        fclose(file);
    }
    const char *slash = memrchr(text, '/', strnlen(text, length));
    if (slash) {
        length -= (size_t)(slash + 1 - text);
        memmove(text, slash + 1, length);
    }
    while (length && !text[length - 1])
        length--;
    for (char *gap; (gap = memchr(text, '\0', length));)
        *gap = ' ';
    if (!length)
        text[length++] = '?';
    text[length] = '\0';
    cli_make_printable(text);
}
