#include "trace/stacks/author.h"

#include <fnmatch.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

/* Patterns of the shell, where * also matches a slash. The first rule that matches counts. */
typedef struct rule {
    const char *pattern;
    sp_author_t author;
} rule_t;

#define NVIDIAS_PACKAGES "*-packages/@(cuda|nvidia|jax_plugins)/*"
#define PACKAGES "*/@(site|dist)-packages/*"
#define PYTHONS_LIBRARY "*/lib?(64)/python3.*/*"

static const rule_t python_files[] = {
    {NVIDIAS_PACKAGES, SP_AUTHOR_FRAMEWORK},
    {PACKAGES, SP_AUTHOR_PACKAGE},
    {PYTHONS_LIBRARY, SP_AUTHOR_FRAMEWORK},
    {"<frozen *>", SP_AUTHOR_FRAMEWORK},
    {"@(<eval_with_key>|*/torchinductor_)*", SP_AUTHOR_FRAMEWORK}, /* what torch.compile writes */
    {"*/bin/+([!./])", SP_AUTHOR_PACKAGE},                         /* a package's command */
    {"*", SP_AUTHOR_USER},
};

static const rule_t objects[] = {
    {NVIDIAS_PACKAGES, SP_AUTHOR_RUNTIME},
    {PACKAGES, SP_AUTHOR_PACKAGE},
    {PYTHONS_LIBRARY, SP_AUTHOR_RUNTIME},
    {"?(/usr)/lib?(64)/*", SP_AUTHOR_RUNTIME},
    {"*/libcu@(da|dart|blas|blasLt|dnn*|fft|rand|solver|sparse|tensor).so*", SP_AUTHOR_RUNTIME},
    {"*/lib@(c|c10*|torch*|ffi|gomp|nccl|rmm|stdc++|streampool*).so*", SP_AUTHOR_RUNTIME},
    {"*/streampool/torch-*.so", SP_AUTHOR_RUNTIME}, /* PyTorch's, in the user's cache */
    {"*", SP_AUTHOR_USER},
};

/* Headers put a library's code into the user's own objects, and so does a static CUDA runtime. */
static const rule_t sources[] = {
    {"/usr/include/*", SP_AUTHOR_RUNTIME},
    {"*/include/@(c++|cccl|crt|cub|cuda|rmm|streampool|thrust|ATen|c10|torch)/*",
     SP_AUTHOR_RUNTIME},
    {"*/include/cuda_runtime.h", SP_AUTHOR_RUNTIME},
    {"*", SP_AUTHOR_USER},
};

static const rule_t functions_without_lines[] = {
    {"@(cuda[A-Z]*|__cudart*|libcudart_static*|_start)", SP_AUTHOR_RUNTIME},
    {"?(+([! (]) )@(std|cub|cuda|rmm|streampool|thrust)::*", SP_AUTHOR_RUNTIME},
    {"*", SP_AUTHOR_UNKNOWN},
};

static sp_author_t apply(const rule_t *rule, const char *text)
{
    while (fnmatch(rule->pattern, text, FNM_EXTMATCH) != 0 && rule->pattern[1])
        rule++;
    return rule->author;
}

/* ---- Frameworks, which may be installed in any folder, or run from their sources ---- */

static const char *const frameworks[] = {
    "cupy", "cupyx",  "cupy_backends", "torch",  "triton", "numba",     "numba_cuda",
    "rmm",  "librmm", "jax",           "jaxlib", "numpy",  "streampool"};

static bool is_package(const char *folder, const char *end)
{
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%.*s/__init__.py", (int)(end - folder), folder);
    return access(path, F_OK) == 0;
}

/* A user's folder or subpackage may have a framework's name too, but is no top-level package. */
static bool is_in_framework(const char *path)
{
    for (const char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        for (size_t i = 0; i < SP_COUNT(frameworks); i++) {
            size_t length = strlen(frameworks[i]);
            if (strncmp(slash + 1, frameworks[i], length) == 0 && slash[length + 1] == '/' &&
                is_package(path, slash + length + 1) && !is_package(path, slash))
                return true;
        }
    }
    return false;
}

/* ---- Frames ---- */

sp_author_t sp_author_of_python(const char *file)
{
    return is_in_framework(file) ? SP_AUTHOR_FRAMEWORK : apply(python_files, file);
}

sp_author_t sp_author_of_native(const sp_frame_t *frame, const char *object)
{
    /* PyTorch's backward pass runs on threads that have no Python frame. These name its steps. */
    if (fnmatch("torch::autograd::@(generated::*::apply|Engine::evaluate_function)(*",
                frame->function, FNM_EXTMATCH) == 0)
        return SP_AUTHOR_FRAMEWORK;
    if (is_in_framework(object))
        return SP_AUTHOR_RUNTIME;
    sp_author_t by_name =
        frame->line ? apply(sources, frame->file) : apply(functions_without_lines, frame->function);
    return (sp_author_t)sp_min(apply(objects, object), by_name);
}
