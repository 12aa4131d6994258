/* The `streampool` command: picks the subcommand. */
#include "base/suggest.h"
#include "cli/commands/commands.h"
#include "cli/support/complain.h"

#include <errno.h>
#include <stdio.h>
#include <streampool/streampool.h>
#include <string.h>

static const cli_command_t *const commands[] = {&cli_run,        &cli_info,   &cli_bench,
                                                &cli_bench_peer, &cli_replay, &cli_report,
                                                &cli_top,        &cli_trim};

static void print_usage(FILE *to)
{
    fputs("Usage: streampool COMMAND [options]\n\nA stream-ordered GPU memory pool.\n\n", to);
    for (size_t i = 0; i < SP_COUNT(commands); i++)
        fprintf(to, "  %-12s%s\n", commands[i]->name, commands[i]->summary);
    fputs("\n`streampool COMMAND --help` lists a command's options.\n", to);
}

static int dispatch(char **words)
{
    const char *name = words[0];
    if (strcmp(name, "--help") == 0 || strcmp(name, "-h") == 0 || strcmp(name, "help") == 0) {
        print_usage(stdout);
        return CLI_OK;
    }
    if (strcmp(name, "--version") == 0) {
        printf("streampool %s\n", streampool_version());
        return CLI_OK;
    }
    if (strcmp(name, "bench") == 0 && words[1] && strcmp(words[1], "peer") == 0)
        return cli_invoke(&cli_bench_peer, words + 2);
    sp_suggestion_t suggestion = {.typed = name};
    for (size_t i = 0; i < SP_COUNT(commands); i++) {
        if (strcmp(name, commands[i]->name) == 0)
            return cli_invoke(commands[i], words + 1);
        sp_suggestion_offer(&suggestion, commands[i]->name);
    }
    if (suggestion.best)
        return CLI_FAIL(CLI_BAD_USAGE, "'%s' is not a command; did you mean %s?", name,
                        suggestion.best);
    return CLI_FAIL(CLI_BAD_USAGE, "'%.64s' is not a command; see streampool --help", name);
}

int main(int argc, char **argv)
{
    if (argc < 2) {
        print_usage(stderr);
        return CLI_BAD_USAGE;
    }
    int status = dispatch(argv + 1);
    if (fflush(stdout) != 0 || ferror(stdout))
        return CLI_FAIL(CLI_FAILED, "cannot write the output: %s", strerror(errno));
    return status;
}
