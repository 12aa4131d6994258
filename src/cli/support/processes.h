/* The user's running processes that have a pool. Failures are complained of. */
#ifndef SP_CLI_SUPPORT_PROCESSES_H
#define SP_CLI_SUPPORT_PROCESSES_H

#include "neighbour/circle.h"

typedef struct cli_pids {
    size_t count; /* 0 means every process */
    pid_t pids[SP_MOST_NEIGHBOURS];
} cli_pids_t;

/* Reads a command's operands, which end in NULL. */
bool cli_read_pids(char **words, cli_pids_t *pids);

/* Connects to those of the processes that have a pool. */
bool cli_open_circle(sp_circle_t *circle, const cli_pids_t *pids);

/* Why a process has not given all its answers, as in "process 12 is stopped". */
const char *cli_why_silent(const sp_neighbour_t *process);

/* Sets the start of the command line, printable and without the program's folder; or "?". */
void cli_read_command(pid_t pid, char *text, size_t capacity);

#endif
