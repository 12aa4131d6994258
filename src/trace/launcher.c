#include "trace/launcher.h"

#include "base/log.h"
#include "base/option.h"

#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/uio.h>
#include <unistd.h>

static char path[PATH_MAX]; /* or empty */

/* The trace's own thread tells the launcher too, and could meet a setenv() of the program's. */
__attribute__((constructor)) static void find_tally(void)
{
    const char *told = secure_getenv(SP_RUN_TALLY_VARIABLE);
    snprintf(path, sizeof path, "%s", told ? told : "");
}

/* A daemon can outlive the launcher, whose place in /proc may then be another process's. */
static int open_tally(void)
{
    static const char ours[] = "/memfd:" SP_TALLY_MEMORY_FILE;
    char target[sizeof ours] = "";
    bool is_in_memory = readlink(path, target, strlen(ours)) > 0 && strcmp(target, ours) == 0;
    return open(path, O_WRONLY | O_APPEND | O_CLOEXEC | (is_in_memory ? 0 : O_NOFOLLOW));
}

bool sp_launcher_tell(sp_tally_mark_t mark, const char *text)
{
    int file = *path ? open_tally() : -1;
    if (file < 0)
        return false;
    const struct iovec parts[] = {{&(char){(char)mark}, 1}, {(char *)text, strlen(text) + 1}};
    bool told = writev(file, parts, SP_COUNT(parts)) > 0;
    if (!told)
        sp_log(SP_LOG_WARN, "cannot write to %s", path);
    close(file);
    return told;
}
