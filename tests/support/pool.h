/*
 * For tests of the pool. Each starts with an empty pool and default options, and ends with a check.
 * The idle thread is off, since its driver calls would mix with those that a test counts.
 */
#ifndef TESTS_SUPPORT_POOL_H
#define TESTS_SUPPORT_POOL_H

#include "support/actor.h"

#include <streampool/streampool.h>

#define PER_THREAD CU_STREAM_PER_THREAD

int pool_setup(void **state);
int pool_teardown(void **state);
#define POOL_TEST(name) cmocka_unit_test_setup_teardown(name, pool_setup, pool_teardown)

/* tests/run runs each program on both backings. This is for a test that is about one of them. */
void use_backing(const char *backing);

/* Of the current context's pool. */
streampool_stats_t stats(void);

/* Allocates on a stream, and expects that to work. */
void *allocate(size_t size, CUstream stream);

/* Gives the pool one slab of this size, and no room to grow. */
void fix_size(const char *size);

/* NULL, or the first broken invariant of the current context's pool, which is at rest. */
const char *pool_check(void);

#endif
