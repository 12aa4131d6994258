/*
 * The hostile programs through the linked calls, on a simulated device of 80 GiB. A program asks
 * for whatever keeps the bytes that it has asked for within 85% of the memory.
 */
#include "support/hostile.h"

#include "pool/private.h"
#include "support/pool.h"

enum {
    SEEDS = 6
};

static size_t could_have, live;
static bool lags;

static size_t room(void)
{
    return sp_less(could_have / 100 * 85, live);
}

/* The other allocator is the plain store. */
static void take(hostile_block_t *block, bool from_another_allocator)
{
    void *start = NULL;
    if ((from_another_allocator ? streampool_malloc_sync : streampool_malloc)(&start, block->size))
        fail_msg("with %zu of %zu MiB live: %s", live / MIB, could_have / MIB,
                 streampool_last_error());
    sim_touch(block->pooled = address_of(start), block->size, PER_THREAD);
    live += block->size;
}

static void drop(const hostile_block_t *block)
{
    if (lags)
        sim_stall(PER_THREAD);
    assert_ok(streampool_free(sp_as_pointer(block->pooled)));
    live -= block->size;
}

static void play(void **state)
{
    for (int number = 1; number <= SEEDS; number++) {
        print_message("seed %d\n", number);
        CUcontext context = create_context(0);
        CUdeviceptr someone_elses = 0;
        could_have = number % 3 ? 80 * GIB : 10 * GIB;
        if (could_have < 80 * GIB)
            assert_ok(cuMemAlloc(&someone_elses, 80 * GIB - could_have));
        live = 0;
        lags = number % 2;
        seed_chance(number);
        hostile_play((void (*)(void)) * state, &(hostile_host_t){could_have, room, take, drop});
        assert_sound(pool_check());
        assert_ok(cuCtxDestroy(context));
        sp_reclaim_for_others(NULL);
    }
}

#define PLAY(program)                                                                              \
    {                                                                                              \
#program "_fit_within_85_percent", play, pool_setup, pool_teardown, (void *)(program)      \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {PLAY(survivors), PLAY(checkerboards), PLAY(growing_buffers),
                                       PLAY(generations), PLAY(other_allocators)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
