/* streampool trim */
#include "base/size.h"
#include "cli/commands/commands.h"
#include "cli/support/complain.h"
#include "cli/support/processes.h"

#include <stdio.h>

/* Returns whether the answer came. The process gives up on its own work a little sooner. */
static bool ask(sp_circle_t *circle, sp_question_kind_t kind)
{
    sp_neighbour_t *process = circle->members;
    sp_neighbour_ask(process, kind, (CUuuid){0});
    for (int64_t end = sp_now() + SP_NEIGHBOUR_PATIENCE + SP_SECOND;
         sp_now() < end && sp_circle_wait(circle);)
        sp_neighbour_take_holdings(process);
    return !process->unanswered;
}

static int trim_process(sp_circle_t *circle)
{
    const sp_neighbour_t *process = circle->members;
    bool answers = ask(circle, SP_ASK_HOLDINGS);
    uint64_t before = process->holdings.reserved_bytes;
    if (answers && !ask(circle, SP_ASK_FIRMLY) && process->presence == SP_PRESENT)
        return CLI_FAIL(CLI_FAILED, "process %d is still waiting for its device", process->pid);
    if (process->unanswered)
        return CLI_FAIL(CLI_FAILED, "process %d %s", process->pid, cli_why_silent(process));

    sp_holdings_t after = process->holdings;
    printf("Process %d went from %s to %s.\n", process->pid, SP_SIZE(before),
           SP_SIZE(after.reserved_bytes));
    if (after.idle_bytes)
        printf("Of that, %s is free but could not go yet.\n", SP_SIZE(after.idle_bytes));
    return CLI_OK;
}

static int trim(const cli_arguments_t *arguments)
{
    cli_pids_t pids;
    sp_circle_t circle;
    if (!cli_read_pids(arguments->operands, &pids))
        return CLI_BAD_USAGE;
    if (pids.count != 1)
        return CLI_FAIL(CLI_BAD_USAGE, "trim needs one process id; streampool top lists them");
    if (!cli_open_circle(&circle, &pids))
        return CLI_FAILED;
    if (!circle.count)
        return CLI_FAIL(CLI_FAILED, "you have no process %d with a pool; streampool top lists them",
                        pids.pids[0]);
    int status = trim_process(&circle);
    sp_circle_close(&circle);
    return status;
}

const cli_command_t cli_trim = {
    .name = "trim",
    .operands = "PID",
    .flags_may_follow = true,
    .summary = "Ask one of your running processes to give back its idle device memory",
    .run = trim,
};
