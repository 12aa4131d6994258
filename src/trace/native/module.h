/*
 * libstreampool-stacks.so: native stacks, through libunwind and elfutils.
 *
 * libunwind also defines the _Unwind_* functions behind C++ exceptions, and a program that mixes
 * those with its own crashes. So only this library links libunwind, and the pool opens this library
 * in a scope of its own, when stacks are asked for.
 */
#ifndef SP_TRACE_NATIVE_MODULE_H
#define SP_TRACE_NATIVE_MODULE_H

#include "base/compiler.h"

#define SP_MODULE_NAME "libstreampool-stacks.so"
#define SP_MODULE_API __attribute__((visibility("default")))

/* The text lasts as long as the process. */
typedef struct sp_source {
    const char *function; /* perhaps mangled; or NULL */
    const char *file;     /* or NULL */
    const char *folder;   /* the compiler's, where a relative file lies; or NULL */
    uint32_t line;
} sp_source_t;

/* The calling thread's return addresses, innermost first. Returns their number. */
SP_MODULE_API int sp_module_unwind(void **addresses, int most);

/*
 * Where an address of an ELF file lies in the source: the innermost inlined function first, and
 * last the function that has the address. Returns at least 1. One thread at a time may call this.
 */
SP_MODULE_API size_t sp_module_locate(const char *path, uint64_t address, sp_source_t *sources,
                                      size_t most);

#endif
