/* streampool run */
#include "base/option.h"
#include "cli/commands/commands.h"
#include "cli/report/terminal.h"
#include "cli/support/complain.h"
#include "cli/support/installed.h"
#include "cli/support/supervise.h"
#include "preload/tally.h"
#include "trace/file.h"
#include "trace/launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <libgen.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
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

/* Whether the launcher stays, to speak once the command has ended. */
static bool has_the_last_word(void)
{
    return sp_option_is_on(SP_OPTION_STATS) || sp_option_is_on(SP_OPTION_STACKS);
}

static bool prepare_python(const cli_arguments_t *arguments)
{
    bool needs_startup = has_the_last_word();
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

/* ---- After the command ---- */

static void report_holders(const char *log)
{
    picture_t *picture = picture_draw(log, (brief_t){0});
    if (!picture)
        return;
    fputc('\n', stderr);
    terminal_print_briefly(stderr, picture);
    cli_complain("for more, run: streampool report %s", log);
    picture_destroy(picture);
}

static void report_interceptions(size_t intercepted, size_t summarised, bool ran)
{
    if (sp_option_is_on(SP_OPTION_PASSTHROUGH))
        cli_complain("nothing was intercepted, since --passthrough is on");
    else if (!intercepted && ran)
        cli_complain(SP_TALLY_NOTHING);
    else if (summarised < intercepted)
        cli_complain("%zu of the %zu processes that used the pool gave no summary: they were "
                     "killed, left by _exit or exec, or are still running",
                     intercepted - summarised, intercepted);
}

static void report_tally(FILE *tally, int wait_status)
{
    int status = WIFEXITED(wait_status) ? WEXITSTATUS(wait_status) : 0;
    bool ran = status != CLI_NOT_FOUND && status != CLI_CANNOT_EXECUTE;
    size_t intercepted = 0;
    size_t summarised = 0;
    size_t traced = 0;
    char *mark = NULL;
    for (size_t capacity = 0; getdelim(&mark, &capacity, '\0', tally) > 0;) {
        intercepted += *mark == SP_TALLY_INTERCEPTED;
        summarised += *mark == SP_TALLY_SUMMARISED;
        traced += *mark == SP_TALLY_TRACED;
        if (*mark == SP_TALLY_TRACED)
            report_holders(mark + 1);
    }
    free(mark);
    if (sp_option_is_on(SP_OPTION_STATS))
        report_interceptions(intercepted, summarised, ran);
    else if (!traced && ran)
        cli_complain("no stacks were written: no allocation reached the pool, or the program was "
                     "killed at once");
}

/*
 * A file in the temporary folder comes first, since a process in a container of its own cannot
 * reach ours through /proc. The first byte shows that the disk has room.
 */
static FILE *create_tally(char path[PATH_MAX], bool *has_name)
{
    const char *folder = getenv("TMPDIR");
    snprintf(path, PATH_MAX, "%s/streampool-XXXXXX", folder && *folder == '/' ? folder : "/tmp");
    int file = mkostemp(path, O_CLOEXEC);
    if ((*has_name = file >= 0 && write(file, "", 1) == 1))
        return fdopen(file, "r");
    if (file >= 0) {
        unlink(path);
        close(file);
    }
    file = memfd_create(SP_TALLY_MEMORY_FILE, MFD_CLOEXEC);
    snprintf(path, PATH_MAX, "/proc/%d/fd/%d", getpid(), file);
    return file < 0 ? NULL : fdopen(file, "r");
}

static int execute_and_tally(char **command)
{
    char path[PATH_MAX];
    bool has_name = false;
    FILE *tally = create_tally(path, &has_name);
    bool ready = tally && setenv(SP_RUN_TALLY_VARIABLE, path, 1) == 0;
    int wait_status = ready ? cli_supervise(execute, command) : -1;
    if (wait_status < 0)
        cli_complain("cannot start '%s': %s", command[0], strerror(errno));
    if (has_name)
        unlink(path);
    if (wait_status >= 0) {
        /* A long trace takes a while to read, and the user may not want to wait. */
        sigset_t stops;
        sigemptyset(&stops);
        sigaddset(&stops, SIGINT);
        sigaddset(&stops, SIGTERM);
        if (sp_option_is_on(SP_OPTION_STACKS))
            sigprocmask(SIG_UNBLOCK, &stops, NULL);
        report_tally(tally, wait_status);
    }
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
    if (!has_the_last_word())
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
