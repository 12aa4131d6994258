/* The subcommands of `streampool`. Each has a file in this folder. */
#ifndef SP_CLI_COMMANDS_COMMANDS_H
#define SP_CLI_COMMANDS_COMMANDS_H

#include "cli/support/flags.h"

extern const cli_command_t cli_run, cli_info, cli_bench, cli_bench_peer, cli_replay, cli_report,
    cli_top, cli_trim;

#define CLI_WITHOUT_UCX "this build was configured without --with-ucx"

#endif
