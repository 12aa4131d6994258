/* A stream with very many holes, at all of which a hand-back must look. */
#include "support/pool.h"

enum {
    HOLES = 20000
};

static void crumble(void)
{
    static void *blocks[3 * HOLES];
    for (size_t i = 0; i < SP_COUNT(blocks); i++)
        blocks[i] = allocate(KIB, PER_THREAD);
    for (size_t i = 0; i < SP_COUNT(blocks); i += 3)
        assert_ok(streampool_free(blocks[i]));
}

static bool is_handed_back_after_growth(size_t size)
{
    void *block = allocate(size, PER_THREAD);
    actor_t *other = actor_start();
    streampool_stats_t before = stats();
    actor_malloc(other, before.reserved_bytes);
    assert_true(stats().slabs_taken > before.slabs_taken);
    before = stats();
    assert_ok(streampool_free(block));
    bool fenced = stats().fences_recorded > before.fences_recorded;
    actor_exit(other);
    return fenced;
}

TEST(growth_leaves_a_stream_room_for_its_holes_and_as_much_again)
{
    crumble();
    assert_false(is_handed_back_after_growth(8 * MIB));
    assert_true(is_handed_back_after_growth(32 * MIB));
}

TEST(that_room_goes_with_the_holes)
{
    crumble();
    for (size_t i = 0; i < HOLES; i++)
        allocate(KIB, PER_THREAD);
    assert_true(is_handed_back_after_growth(20 * MIB));
}

TEST(a_pool_with_very_many_holes_grows_in_few_steps)
{
    use_backing("plain");
    crumble();
    for (size_t taken = 0; taken < 4 * GIB; taken += MIB)
        allocate(MIB, PER_THREAD);
    assert_in_range(stats().slabs_taken, 1, 50);
    assert_in_range(stats().reserved_bytes, 4 * GIB, 4 * GIB + 640 * MIB);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POOL_TEST(growth_leaves_a_stream_room_for_its_holes_and_as_much_again),
        POOL_TEST(that_room_goes_with_the_holes),
        POOL_TEST(a_pool_with_very_many_holes_grows_in_few_steps),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
