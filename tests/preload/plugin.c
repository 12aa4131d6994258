/* A plug-in for dlsym.c, which loads it with RTLD_LOCAL. It links the driver. */
#include <dlfcn.h>

#pragma GCC visibility push(default)
void *plugin_lookup(void *handle, const char *name);
#pragma GCC visibility pop

void *plugin_lookup(void *handle, const char *name)
{
    void *volatile found = dlsym(handle, name); /* not a tail call: it must come from here */
    return found;
}
