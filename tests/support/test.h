/* CMocka, and assertions for our statuses and the driver's. */
#ifndef TESTS_SUPPORT_TEST_H
#define TESTS_SUPPORT_TEST_H

#include <setjmp.h>
#include <stdarg.h>
#include <stddef.h>
#include <stdint.h>

#include <cmocka.h>

#include "base/compiler.h"

#include <string.h>

#define KIB ((size_t)SP_KIB)
#define MIB ((size_t)SP_MIB)
#define GIB ((size_t)SP_GIB)

#define TEST(name) static void name(__attribute__((unused)) void **state)

/* Success is 0 for streampool, the driver and pthreads alike. */
#define assert_ok(call) assert_int_equal(call, 0)

#define assert_contains(text, part)                                                                \
    do {                                                                                           \
        const char *whole = (text);                                                                \
        if (!strstr(whole, part))                                                                  \
            fail_msg("'%s' is not in: %s", part, whole);                                           \
    } while (0)

/* For checkers, which return NULL or a fault. */
#define assert_sound(check)                                                                        \
    do {                                                                                           \
        const char *fault = (check);                                                               \
        if (fault)                                                                                 \
            fail_msg("%s", fault);                                                                 \
    } while (0)

#endif
