/* The C library's own dlsym, which the preload hides. */
#ifndef SP_DRIVER_DLSYM_H
#define SP_DRIVER_DLSYM_H

#include "base/compiler.h"

#include <dlfcn.h>

#if defined(__x86_64__)
#define SP_DLSYM_VERSION "GLIBC_2.2.5"
#elif defined(__aarch64__)
#define SP_DLSYM_VERSION "GLIBC_2.17"
#else
#error "streampool supports x86-64 and AArch64"
#endif

typedef void *(*sp_dlsym_t)(void *handle, const char *name);

/* A macro, so that code which runs before the sanitizers have started can use it. */
#define SP_FIND_REAL_DLSYM() ((sp_dlsym_t)dlvsym(RTLD_DEFAULT, "dlsym", SP_DLSYM_VERSION))

#endif
