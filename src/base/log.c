#include "base/log.h"

#include <errno.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>
#include <sys/syscall.h>
#include <unistd.h>

static _Atomic sp_log_level_t threshold = SP_LOG_WARN;

void sp_log_set_level(sp_log_level_t level)
{
    SP_STORE(threshold, level);
}

/* The bare system call takes none of the host's stdio locks and is no cancellation point. */
static void SP_PRINTF(1, 0) emit(const char *format, va_list arguments)
{
    int saved_errno = errno;
    char text[2048];
    size_t length = (size_t)snprintf(text, sizeof text, "streampool[%d]: ", (int)getpid());
    vsnprintf(text + length, sizeof text - length, format, arguments);
    length = strlen(text);
    text[length++] = '\n';
    syscall(SYS_write, STDERR_FILENO, text, length);
    errno = saved_errno;
}

void sp_log(sp_log_level_t level, const char *format, ...)
{
    if (level > SP_LOAD(threshold))
        return;
    va_list arguments;
    va_start(arguments, format);
    emit(format, arguments);
    va_end(arguments);
}

void sp_print(const char *format, ...)
{
    va_list arguments;
    va_start(arguments, format);
    emit(format, arguments);
    va_end(arguments);
}
