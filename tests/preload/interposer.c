/* Another library that wraps dlsym, for dlsym.c. It knows one name of its own. */
#include "driver/dlsym.h"

#include <string.h>

static int marker;

__attribute__((visibility("default"))) void *dlsym(void *handle, const char *name)
{
    if (name[0] == 'i' && name[1] == 'n' && strcmp(name, "interposer_marker") == 0)
        return &marker;
    return SP_FIND_REAL_DLSYM()(handle, name);
}
