/* streampool run */
#include "base/option.h"
#include "cli/commands/commands.h"
#include "cli/support/complain.h"
#include "cli/support/installed.h"
#include "cli/support/supervise.h"
#include "preload/tally.h"
#include "trace/file.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <time.h>
#include <unistd.h>

enum {
    PER_THREAD_STREAMS,
    NO_FRAMEWORK_CACHES,
    ALLOCATORS
};

static const cli_flag_t flags[] = {
    [PER_THREAD_STREAMS] = {"per-thread-streams", NULL, NULL,
                            "Put CuPy, Numba and cuda-python on per-thread default streams"},
    [NO_FRAMEWORK_CACHES] =
        {"no-framework-caches", NULL, NULL,
         "Turn off the caches of CuPy, PyTorch and JAX, so that they share the pool"},
    [ALLOCATORS] = {"allocators", NULL, NULL,
                    "Install the allocators of CuPy, PyTorch, Numba and RMM as each is imported"},
};

#define PER_THREAD_VARIABLE SP_RUN_PREFIX "PER_THREAD_STREAMS"

/* What each flag sets. Our own variables are for python/startup/sitecustomize.py. */
static const struct {
    size_t flag;
    const char *variable, *value;
} switches[] = {
    {PER_THREAD_STREAMS, "CUPY_CUDA_PER_THREAD_DEFAULT_STREAM", "1"},
    {PER_THREAD_STREAMS, "NUMBA_CUDA_PER_THREAD_DEFAULT_STREAM", "1"},
    {PER_THREAD_STREAMS, "CUDA_PYTHON_CUDA_PER_THREAD_DEFAULT_STREAM", "1"},
    {PER_THREAD_STREAMS, PER_THREAD_VARIABLE, "1"},
    {NO_FRAMEWORK_CACHES, "PYTORCH_NO_CUDA_MEMORY_CACHING", "1"},
    {NO_FRAMEWORK_CACHES, "XLA_PYTHON_CLIENT_ALLOCATOR", "cuda_async"},
    {NO_FRAMEWORK_CACHES, "XLA_PYTHON_CLIENT_PREALLOCATE", "false"},
    {NO_FRAMEWORK_CACHES, SP_RUN_NO_CACHES_VARIABLE, "1"},
    {ALLOCATORS, SP_RUN_PREFIX "ALLOCATORS", "1"},
};

/* Adds a path to a list whose reader splits it at any of `separators`. */
static bool add_path(const char *variable, const char *separators, const char *path, bool in_front)
{
    if (strpbrk(path, separators))
        return CLI_FAIL(false, "%s cannot hold '%s'; install in a path with none of '%s'", variable,
                        path, separators);
    const char *old = getenv(variable);
    char *list = NULL;
    if (old && *old && asprintf(&list, "%s:%s", in_front ? path : old, in_front ? old : path) < 0)
        return CLI_FAIL(false, "out of memory");
    bool set = setenv(variable, list ? list : path, 1) == 0;
    free(list);
    return set || CLI_FAIL(false, "cannot set %s", variable);
}

static bool prepare_loader(bool simulate)
{
    char path[PATH_MAX];
    /* First, or another dlsym interposer might leave us out; but sanitizers insist on that. */
    const char *others = getenv("LD_PRELOAD");
    bool sanitized = others && (strstr(others, "san.so") || strstr(others, "clang_rt"));
    if (!cli_find_installed("libstreampool-preload.so", path) ||
        !add_path("LD_PRELOAD", ": ", path, !sanitized))
        return false;
    return !simulate || (cli_find_installed(CLI_SIMULATOR, path) &&
                         add_path("LD_LIBRARY_PATH", ":;", dirname(path), true));
}

static bool prepare_python(const cli_arguments_t *arguments)
{
    bool needs_startup = sp_option_is_on(SP_OPTION_STATS);
    for (size_t i = 0; i < SP_COUNT(switches); i++) {
        if (!arguments->values[switches[i].flag])
            continue;
        if (setenv(switches[i].variable, switches[i].value, 1) != 0)
            return CLI_FAIL(false, "cannot set %s", switches[i].variable);
        needs_startup = true;
    }
    if (!needs_startup)
        return true;
    char path[PATH_MAX];
    return cli_find_installed("streampool/python/sitecustomize.py", path) &&
           add_path("PYTHONPATH", ":", dirname(path), true);
}

/* Finds out now what would lose the trace, and tells the processes where and when the run began. */
static bool prepare_trace(void)
{
    char pattern[STREAMPOOL_OPTION_VALUE_MAX];
    char path[PATH_MAX];
    if (!sp_trace_file_pattern(pattern))
        return true;
    unsetenv(SP_RUN_FOLDER_VARIABLE);
    const char *cause = sp_trace_file_expand(pattern, path);
    if (cause || (cause = sp_trace_file_check(path)))
        return CLI_FAIL(false, "--trace: cannot write '%s': %s", pattern, cause);
    if (access(dirname(path), W_OK) != 0)
        return CLI_FAIL(false, "--trace: cannot write '%s': %s", pattern, strerror(errno));

    struct timespec now;
    char start[48];
    clock_gettime(CLOCK_REALTIME_COARSE, &now);
    snprintf(start, sizeof start, "%ld %ld", now.tv_sec, now.tv_nsec);
    return (!setenv(SP_RUN_START_VARIABLE, start, 1) && getcwd(path, sizeof path) &&
            !setenv(SP_RUN_FOLDER_VARIABLE, path, 1)) ||
           CLI_FAIL(false, "--trace: %s", strerror(errno));
}

/* Returns only if it fails, with the status that a shell would give. */
static int execute(char **command)
{
    execvp(command[0], command);
    int status = errno == ENOENT ? CLI_NOT_FOUND : CLI_CANNOT_EXECUTE;
    return CLI_FAIL(status, "cannot run '%s': %s", command[0], strerror(errno));
}

static void report_tally(FILE *tally, int wait_status)
{
    int status = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0;
    bool ran = status != CLI_NOT_FOUND && status != CLI_CANNOT_EXECUTE;
    size_t intercepted = 0;
    size_t summarised = 0;
    for (int mark; (mark = getc(tally)) != EOF;) {
        intercepted += mark == SP_TALLY_INTERCEPTED;
        summarised += mark == SP_TALLY_SUMMARISED;
    }
    if (sp_option_is_on(SP_OPTION_PASSTHROUGH))
        cli_complain("nothing was intercepted, since --passthrough is on");
    else if (!intercepted && ran)
        cli_complain(SP_TALLY_NOTHING);
    else if (summarised < intercepted)
        cli_complain("%zu of the %zu processes that used the pool gave no summary: they were "
                     "killed, left by _exit or exec, or are still running",
                     intercepted - summarised, intercepted);
}

static int execute_and_tally(char **command)
{
    const char *folder = getenv("TMPDIR");
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/streampool-XXXXXX", folder && *folder == '/' ? folder : "/tmp");
    int file = mkostemp(path, O_CLOEXEC);
    if (file < 0)
        return CLI_FAIL(CLI_FAILED, "--stats: cannot create %s: %s", path, strerror(errno));
    FILE *tally = fdopen(file, "r");
    bool ready = tally && setenv(SP_RUN_TALLY_VARIABLE, path, 1) == 0;
    int wait_status = ready ? cli_supervise(execute, command) : -1;
    if (wait_status < 0)
        cli_complain("cannot start '%s': %s", command[0], strerror(errno));
    else
        report_tally(tally, wait_status);
    unlink(path);
    if (tally)
        fclose(tally);
    return wait_status < 0 ? CLI_FAILED : cli_imitate_exit(wait_status);
}

static int run(const cli_arguments_t *arguments)
{
    if (!*arguments->operands)
        return CLI_FAIL(CLI_BAD_USAGE, "run needs a command: streampool run [options] -- COMMAND");
    if (arguments->values[ALLOCATORS] && arguments->values[NO_FRAMEWORK_CACHES])
        return CLI_FAIL(CLI_BAD_USAGE, "--allocators and --no-framework-caches both replace the "
                                       "frameworks' caches; choose one");
    if (!prepare_trace())
        return CLI_BAD_USAGE;
    if (!prepare_loader(arguments->simulate) || !prepare_python(arguments))
        return CLI_FAILED;
    /* With nothing to say afterwards, become the command. */
    if (!sp_option_is_on(SP_OPTION_STATS))
        return execute(arguments->operands);
    return execute_and_tally(arguments->operands);
}

const cli_command_t cli_run = {
    .name = "run",
    .operands = "-- COMMAND [ARGUMENT...]",
    .summary = "Run a program, and its children, with cudaMalloc served from the pool",
    .flags = flags,
    .flag_count = SP_COUNT(flags),
    .run = run,
};
