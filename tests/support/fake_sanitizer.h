/* A stand-in for compute-sanitizer, which keeps the heaps and regions that NVTX tells it of. */
#ifndef TESTS_SUPPORT_FAKE_SANITIZER_H
#define TESTS_SUPPORT_FAKE_SANITIZER_H

#include "support/test.h"

#include <dlfcn.h>
#include <stdbool.h>
#include <stdlib.h>

typedef struct fake_sanitizer {
    /* Whether the bytes lie within one region. */
    bool (*allows)(const void *start, size_t size);
    size_t (*count_regions)(void);
    size_t (*count_ended_heaps)(void); /* by nvtxMemHeapUnregister */
} fake_sanitizer_t;

/* For main(), before any other call. NULL if the build has no NVTX for memory. */
static inline const fake_sanitizer_t *attach_fake_sanitizer(void)
{
    static const char path[] = "tests/support/.libs/libsanitizer-collection.so";
    setenv("NVTX_INJECTION64_PATH", path, 1);
    void *library = dlopen(path, RTLD_NOW);
    if (!library)
        abort();
    return dlsym(library, "fake_sanitizer");
}

static inline void the_tests_need_nvtx_for_memory(__attribute__((unused)) void **state)
{
    skip();
}

/* What main() does instead of its tests, in such a build. */
static inline int skip_for_want_of_nvtx(void)
{
    const struct CMUnitTest tests[] = {cmocka_unit_test(the_tests_need_nvtx_for_memory)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}

#endif
