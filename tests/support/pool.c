#include "support/pool.h"

#include "pool/ledger/audit.h"
#include "pool/ledger/registry.h"
#include "pool/pool.h"

#include <stdio.h>
#include <stdlib.h>

streampool_stats_t stats(void)
{
    streampool_stats_t result = {0};
    EXPECT_OK(streampool_get_stats(&result, sizeof result));
    return result;
}

void *allocate(size_t size, CUstream stream)
{
    void *block = NULL;
    if (!EXPECT_OK(streampool_malloc_async(&block, size, stream)))
        fprintf(stderr, "%s\n", streampool_last_error());
    return block;
}

void fix_size(const char *size)
{
    assert_ok(streampool_set_option("initial_size", size));
    assert_ok(streampool_set_option("max_size", size));
}

const char *pool_check(void)
{
    sp_pool_t *pool = NULL;
    if (sp_pool_current(&pool))
        return streampool_last_error();
    sp_pool_lock(pool);
    const char *fault = sp_audit_at_rest(pool);
    sp_pool_unlock(pool);
    return fault;
}

void use_backing(const char *backing)
{
    assert_ok(streampool_set_option("backing", backing));
}

int pool_setup(void **state)
{
    use_backing(getenv("TEST_BACKING"));
    assert_ok(streampool_set_option("idle_time", "never"));
    return device_setup(state);
}

int pool_teardown(void **state)
{
    if (on_simulator()) {
        sim_resume();
        sim_inject(NULL, 0, 0, CUDA_SUCCESS);
    }
    EXPECT_OK(cuCtxSetCurrent(test_context));
    const char *fault = pool_check();
    expect_that(!fault, fault, __FILE__, __LINE__);
    /* Whatever the test did, every byte that is not live can be had back. */
    EXPECT_OK(streampool_trim(0));
    EXPECT(stats().pending_bytes == 0);

    streampool_set_oom_handler(NULL, NULL);
    for (size_t i = 0; streampool_option_name(i); i++)
        EXPECT_OK(streampool_set_option(streampool_option_name(i), NULL));
    int failures = device_teardown(state);
    /* With no idle thread, or the next test would find the device full of this one's pages. */
    for (sp_pool_t *pool = sp_pool_newest(); pool; pool = pool->next)
        sp_pool_may_be_alive(pool);
    return failures;
}
