#include "trace/file.h"

#include "base/log.h"
#include "base/option.h"
#include "trace/format.h"
#include "trace/launcher.h"

#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <time.h>
#include <unistd.h>

static struct timespec run_start;

/* When the launcher began, or else this process, by the clock that stamps files. */
__attribute__((constructor)) static void note_run_start(void)
{
    const char *told = getenv(SP_RUN_START_VARIABLE);
    char *rest = NULL;
    if (told) {
        run_start.tv_sec = strtol(told, &rest, 10);
        run_start.tv_nsec = strtol(rest, NULL, 10);
    } else {
        clock_gettime(CLOCK_REALTIME_COARSE, &run_start);
    }
}

/* ---- Names ---- */

static long rank(void)
{
    static const char *const variables[] = {"RANK", "OMPI_COMM_WORLD_RANK", "PMIX_RANK", "PMI_RANK",
                                            "SLURM_PROCID"};
    for (size_t i = 0; i < SP_COUNT(variables); i++) {
        const char *value = getenv(variables[i]);
        if (value && *value >= '0' && *value <= '9')
            return strtol(value, NULL, 10);
    }
    return 0;
}

const char *sp_trace_file_expand(const char *pattern, char path[PATH_MAX])
{
    /* Enough for a number, for the process id that may be added, and for the suffix. */
    enum {
        MARGIN = 64
    };
    size_t length = 0;
    if (*pattern != '/') {
        const char *folder = getenv(SP_RUN_FOLDER_VARIABLE);
        if (folder ? snprintf(path, PATH_MAX, "%s", folder) < 0 : !getcwd(path, PATH_MAX))
            return "the current folder is gone";
        length = sp_min(strlen(path), PATH_MAX - MARGIN);
        path[length++] = '/';
    }
    for (; *pattern && length < PATH_MAX - MARGIN; pattern++) {
        if (*pattern != '%' || *++pattern == '%')
            path[length++] = *pattern;
        else if (*pattern == 'p' || *pattern == 'r')
            length += (size_t)sprintf(path + length, "%ld", *pattern == 'p' ? getpid() : rank());
        else
            return "the placeholders are %p for the process id, %r for the rank, and %%";
    }
    if (*pattern)
        return "the path is too long";
    path[length] = '\0';
    return NULL;
}

bool sp_trace_file_pattern(char pattern[STREAMPOOL_OPTION_VALUE_MAX])
{
    sp_option_text(SP_OPTION_TRACE, pattern);
    if (strcmp(pattern, "off") != 0)
        return true;
    snprintf(pattern, STREAMPOOL_OPTION_VALUE_MAX, "streampool-%%p.csv");
    return sp_option_is_on(SP_OPTION_PROFILE) || sp_option_is_on(SP_OPTION_STACKS);
}

bool sp_trace_file_name(char path[PATH_MAX])
{
    char pattern[STREAMPOOL_OPTION_VALUE_MAX];
    if (!sp_trace_file_pattern(pattern))
        return false;
    const char *cause = sp_trace_file_expand(pattern, path);
    if (cause)
        sp_log(SP_LOG_WARN, "trace: there will be none, since %s", cause);
    return !cause;
}

static void add_process_id(char path[PATH_MAX])
{
    char extension[NAME_MAX + 1];
    char *name = strrchr(path, '/') + 1;
    char *dot = strrchr(name, '.');
    char *end = dot && dot != name ? dot : name + strlen(name);
    snprintf(extension, sizeof extension, "%s", end);
    snprintf(end, (size_t)(path + PATH_MAX - end), ".%d%s", getpid(), extension);
}

/* ---- Taking a file ---- */

static const char *check_kind(const char *path, const char *header)
{
    struct stat status;
    if (stat(path, &status) != 0)
        return errno == ENOENT ? NULL : strerror(errno);
    if (!S_ISREG(status.st_mode))
        return "it is not a regular file";
    char start[sizeof SP_LOG_HEADER] = "";
    int file = open(path, O_RDONLY | O_CLOEXEC);
    ssize_t length = file < 0 ? -1 : read(file, start, strlen(header));
    if (file >= 0)
        close(file);
    return length >= 0 && !strncmp(start, header, (size_t)length) ? NULL
                                                                  : "it exists, and is not a trace";
}

const char *sp_trace_file_check(const char *path)
{
    return check_kind(path, SP_LOG_HEADER);
}

static bool is_of_this_run(int file)
{
    struct stat status;
    return fstat(file, &status) == 0 && status.st_size > 0 &&
           (status.st_mtim.tv_sec > run_start.tv_sec ||
            (status.st_mtim.tv_sec == run_start.tv_sec &&
             status.st_mtim.tv_nsec >= run_start.tv_nsec));
}

static const char taken[] = "another process is writing it";

static const char *take(const char *path, const char *header, bool shared, int *file)
{
    const char *cause = check_kind(path, header);
    if (cause)
        return cause;
    if ((*file = open(path, O_WRONLY | O_CREAT | O_CLOEXEC, 0666)) < 0)
        return strerror(errno);
    if ((flock(*file, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) ||
        (shared && is_of_this_run(*file)))
        cause = taken;
    else if (ftruncate(*file, 0) != 0)
        cause = strerror(errno);
    if (cause)
        close(*file);
    return cause;
}

bool sp_trace_file_create(char path[PATH_MAX], int *log, int *events)
{
    const char *cause = take(path, SP_LOG_HEADER, true, log);
    if (cause == taken) {
        add_process_id(path);
        cause = take(path, SP_LOG_HEADER, true, log);
    }
    char beside[PATH_MAX + sizeof SP_EVENTS_SUFFIX];
    snprintf(beside, sizeof beside, "%s" SP_EVENTS_SUFFIX, path);
    const char *failed = cause ? path : beside;
    if (!cause && (cause = take(beside, SP_EVENTS_HEADER, false, events)))
        close(*log);
    if (cause)
        sp_log(SP_LOG_WARN, "trace: cannot write %s: %s", failed, cause);
    else if (sp_option_is_on(SP_OPTION_PROFILE))
        sp_print("for the profile, run: streampool report %s", path);
    if (!cause && sp_option_is_on(SP_OPTION_STACKS) && !sp_launcher_tell(SP_TALLY_TRACED, path))
        sp_print("to see who holds the memory, run: streampool report %s", path);
    return !cause;
}
