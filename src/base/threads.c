#include "base/threads.h"

#include <dirent.h>
#include <errno.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define OURS "streampool"

/* The kernel drops the process's link when its first thread ends, and keeps each thread's own. */
bool sp_main_thread_has_ended(void)
{
    char byte = 0;
    return readlink("/proc/self/exe", &byte, 1) < 0 && errno == ENOENT &&
           readlink("/proc/thread-self/exe", &byte, 1) > 0;
}

static bool is_ours(long thread)
{
    char text[64];
    snprintf(text, sizeof text, "/proc/self/task/%ld/comm", thread);
    FILE *file = fopen(text, "re");
    if (!file)
        return false;
    bool ours = fgets(text, sizeof text, file) && strncmp(text, OURS, strlen(OURS)) == 0;
    fclose(file);
    return ours;
}

bool sp_program_has_ended(void)
{
    DIR *threads = sp_main_thread_has_ended() ? opendir("/proc/self/task") : NULL;
    if (!threads)
        return false;
    bool ended = true;
    for (const struct dirent *entry; ended && (entry = readdir(threads));) {
        long thread = strtol(entry->d_name, NULL, 10);
        ended = !thread || thread == getpid() || is_ours(thread);
    }
    closedir(threads);
    return ended;
}
