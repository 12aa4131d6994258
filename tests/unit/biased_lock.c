#include "base/biased_lock.h"

#include "support/test.h"

#include <sched.h>

enum {
    VISITS = 2000
};

static sp_biased_lock_t lock;
static volatile uint64_t counter; /* guarded by `lock` */
static atomic_bool done;

static void *visit(void *unused)
{
    for (int i = 0; i < VISITS; i++) {
        /* Give the owner time to win the bias back, so that most visits revoke it. */
        for (int wait = 0; wait < 1000 && !SP_LOAD(lock.biased); wait++)
            sched_yield();
        sp_biased_lock(&lock);
        counter++;
        sp_biased_unlock(&lock);
    }
    done = true;
    return unused;
}

TEST(the_owner_and_a_visitor_exclude_each_other)
{
    sp_biased_lock_own(&lock);
    if (!lock.has_owner)
        skip(); /* this kernel has no membarrier */
    pthread_t visitor;
    assert_ok(pthread_create(&visitor, NULL, visit, NULL));
    uint64_t turns[2] = {0};
    while (!done) {
        bool biased = sp_biased_enter(&lock);
        if (!biased)
            sp_biased_lock(&lock);
        counter++;
        if (biased)
            sp_biased_exit(&lock);
        else
            sp_biased_unlock(&lock);
        if (++turns[biased] % 4096 == 0)
            sched_yield();
    }
    assert_ok(pthread_join(visitor, NULL));
    assert_int_equal(counter, turns[false] + turns[true] + VISITS);
    assert_true(turns[false] > 0 && turns[true] > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_owner_and_a_visitor_exclude_each_other),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
