#include "trace/stacks/native.h"

#include "base/log.h"
#include "trace/native/module.h"
#include "trace/stacks/author.h"
#include "trace/stacks/python.h"

#include <dlfcn.h>
#include <inttypes.h>
#include <limits.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define INTERPRETERS_LOOP "_PyEval_EvalFrameDefault"

/* Written before the trace is turned on, and then only read. */
static struct {
    __typeof__(sp_module_unwind) *unwind;
    __typeof__(sp_module_locate) *locate;
    char *(*demangle)(const char *name, char *buffer, size_t *size, int *status);
    char program[PATH_MAX];
} native;

/* ---- The executable or library that has an address ---- */

typedef struct object {
    uintptr_t address; /* the one that is looked for */
    const char *path;  /* NULL for code that was made at run time */
    uintptr_t bias;    /* from the file's addresses to the process's */
} object_t;

static int check_object(struct dl_phdr_info *info, size_t size, void *data)
{
    (void)size;
    object_t *object = data;
    for (const ElfW(Phdr) *part = info->dlpi_phdr; part < info->dlpi_phdr + info->dlpi_phnum;
         part++)
        if (part->p_type == PT_LOAD &&
            object->address - info->dlpi_addr - part->p_vaddr < part->p_memsz) {
            object->path = *info->dlpi_name ? info->dlpi_name : native.program;
            object->bias = info->dlpi_addr;
        }
    return object->path != NULL;
}

/* dladdr() would wait for a thread in a library's constructor, which may be waiting for us. */
static object_t object_of(const void *address)
{
    object_t object = {.address = (uintptr_t)address};
    dl_iterate_phdr(check_object, &object);
    return object;
}

/* ---- Walking ---- */

void sp_native_open(void)
{
    char path[PATH_MAX];
    if (readlink("/proc/self/exe", native.program, sizeof native.program - 1) < 0)
        *native.program = '\0';
    const char *ours = object_of(&native).path;
    snprintf(path, sizeof path, "%.*s" SP_MODULE_NAME, (int)(basename(ours) - ours), ours);
    void *module = dlopen(path, RTLD_NOW | RTLD_LOCAL);
    if (!module) {
        sp_log(SP_LOG_WARN,
               "stacks: they will have no native frames, which need libunwind and elfutils: %s",
               dlerror());
        return;
    }
    native.unwind = dlsym(module, "sp_module_unwind");
    native.locate = dlsym(module, "sp_module_locate");
    /* Loading the C++ library ourselves could keep out a later one that the program needs. */
    void *cxx = dlopen("libstdc++.so.6", RTLD_LAZY | RTLD_NOLOAD);
    native.demangle = cxx ? dlsym(cxx, "__cxa_demangle") : NULL;
}

size_t sp_native_walk(void *addresses[SP_NATIVE_MOST_FRAMES])
{
    int count = native.unwind ? native.unwind(addresses, SP_NATIVE_MOST_FRAMES) : 0;
    return count > 0 ? (size_t)count : 0;
}

/* ---- Describing ---- */

static uint32_t intern(sp_tree_t *tree, sp_source_t source, object_t object)
{
    char offset[24];
    snprintf(offset, sizeof offset, "%#" PRIxPTR, object.address - object.bias);
    const char *name = source.function ? source.function : offset;
    char *demangled = native.demangle && strncmp(name, "_Z", 2) == 0
                          ? native.demangle(name, NULL, NULL, &(int){0})
                          : NULL;
    sp_frame_t frame = {demangled ? demangled : name, .file = object.path};
    char joined[PATH_MAX];
    char plain[PATH_MAX];
    if (source.file && source.line) {
        bool is_relative = *source.file != '/' && source.folder;
        snprintf(joined, sizeof joined, "%s%s%s", is_relative ? source.folder : "",
                 is_relative ? "/" : "", source.file);
        frame.file = *joined == '/' && realpath(joined, plain) ? plain : joined;
        frame.line = source.line;
    }
    frame.author = sp_author_of_native(&frame, object.path);
    uint32_t position = sp_tree_intern_frame(tree, frame);
    free(demangled);
    return position;
}

static bool is_ours(const char *path)
{
    return strncmp(basename(path), "libstreampool", strlen("libstreampool")) == 0;
}

sp_call_t sp_native_describe(sp_tree_t *tree, const void *address)
{
    /* A return address may already be on the line after the call. */
    object_t object = object_of((const char *)address - 1);
    sp_call_t call = {0};
    if (!object.path || is_ours(object.path))
        return call;
    sp_source_t sources[SP_NATIVE_MOST_INLINED];
    bool is_interpreter = object.path == object_of(sp_python_address()).path;
    size_t count = native.locate(object.path, object.address - object.bias, sources,
                                 is_interpreter ? 1 : SP_NATIVE_MOST_INLINED);
    if (is_interpreter)
        call.runs_python = sources->function && !strncmp(sources->function, INTERPRETERS_LOOP,
                                                         strlen(INTERPRETERS_LOOP));
    else
        for (; call.frame_count < count; call.frame_count++)
            call.frames[call.frame_count] = intern(tree, sources[call.frame_count], object);
    return call;
}
