/* What streams and threads leave behind when they go quiet is bounded for the whole pool. */
#include "support/pool.h"

#include <pthread.h>

#define BLOCK (8 * MIB)
#define BOUND (256 * MIB)

enum {
    REQUESTS = 300
};

static void *touched(size_t size, CUstream stream)
{
    void *block = allocate(size, stream);
    fill(block, KIB, 1, stream);
    return block;
}

static void end_stream(CUstream stream)
{
    assert_ok(cuStreamSynchronize(stream) || cuStreamDestroy(stream));
}

static void serve_requests(int temporaries)
{
    for (int request = 0; request < REQUESTS; request++) {
        CUstream stream = create_stream();
        for (int i = 0; i < temporaries; i++)
            assert_ok(streampool_free_async(touched(BLOCK, stream), stream));
        end_stream(stream);
    }
    assert_in_range(stats().peak_reserved_bytes, BLOCK, BOUND);
}

TEST(short_lived_streams_leave_little_and_cause_no_wait)
{
    serve_requests(40);
    assert_int_equal(stats().context_syncs, 0);
}

TEST(streams_that_were_busy_before_they_ended_leave_little_too)
{
    serve_requests(500);
}

static void record_on_streams_that_end(void)
{
    for (int request = 0; request < REQUESTS; request++) {
        CUstream side = create_stream();
        void *block = allocate(BLOCK, PER_THREAD);
        assert_ok(cuStreamSynchronize(PER_THREAD) || streampool_record_use(block, side));
        fill(block, KIB, 2, side);
        assert_ok(cuStreamDestroy(side) || streampool_free(block));
    }
}

TEST(recorded_uses_of_destroyed_streams_end)
{
    record_on_streams_that_end();
    assert_in_range(stats().peak_reserved_bytes, BLOCK, BOUND);
}

TEST(with_announced_captures_that_takes_no_wait)
{
    NEEDS_SIMULATOR();
    assert_ok(streampool_set_option("captures", "announced"));
    record_on_streams_that_end();
    assert_in_range(stats().peak_reserved_bytes, BLOCK, BOUND);
    assert_int_equal(stats().context_syncs, 0);
}

TEST(blocks_that_outlive_their_streams_come_back)
{
    for (int request = 0; request < REQUESTS; request++) {
        CUstream stream = create_stream();
        void *block = touched(BLOCK, stream);
        assert_ok(cuStreamDestroy(stream) || streampool_free_detached(block));
    }
    assert_in_range(stats().peak_reserved_bytes, BLOCK, BOUND);
}

TEST(a_few_quiet_streams_never_make_an_allocation_wait)
{
    for (int i = 0; i < 3; i++)
        assert_ok(streampool_free_detached(touched(200 * MIB, create_stream())));
    endless_kernel(create_stream());
    for (int i = 0; i < 20; i++)
        assert_non_null(allocate(40 * MIB, PER_THREAD));
    end_endless_kernels();
    assert_int_equal(stats().context_syncs, 0);
}

TEST(a_full_pool_searches_very_many_holes_before_it_waits)
{
    static void *tiny[20000];
    void *larger[20];
    assert_ok(streampool_set_option("arena_size", "1GiB"));
    assert_ok(streampool_set_option("max_size", "32MiB"));
    for (size_t i = 0; i < SP_COUNT(larger); i++)
        larger[i] = allocate(MIB, PER_THREAD);
    for (size_t i = 0; i < SP_COUNT(tiny); i++)
        tiny[i] = allocate(512, PER_THREAD);
    for (size_t i = 0; i < SP_COUNT(tiny); i += 2)
        assert_ok(streampool_free(tiny[i]));
    assert_non_null(allocate(2 * MIB, PER_THREAD)); /* which moves the tiny ones off their shelf */
    for (size_t i = 0; i < SP_COUNT(larger); i++)
        assert_ok(streampool_free(larger[i]));
    assert_non_null(allocate(MIB / 2, PER_THREAD));
    assert_int_equal(stats().context_syncs, 0);
}

TEST(streams_that_free_each_others_blocks_do_not_wear_the_memory_down)
{
    enum {
        STREAMS = 16,
        BLOCKS = 100 * STREAMS
    };
    static void *blocks[BLOCKS];
    CUstream streams[STREAMS];
    unsigned short seed[3] = {1};
    for (size_t i = 0; i < STREAMS; i++)
        streams[i] = create_stream();
    for (size_t i = 0; i < 400000; i++) {
        size_t slot = (size_t)nrand48(seed) % BLOCKS;
        size_t size = 256 << nrand48(seed) % 12;
        assert_ok(streampool_free_async(blocks[slot], streams[(slot + (i % 3 == 0)) % STREAMS]));
        blocks[slot] = allocate(size + (size_t)nrand48(seed) % size, streams[slot % STREAMS]);
    }
    assert_in_range(stats().peak_reserved_bytes, 1,
                    stats().peak_live_bytes * 8 / 5 + STREAMS * 32 * MIB);
    for (size_t slot = 0; slot < BLOCKS; slot++)
        assert_ok(streampool_free_async(blocks[slot], streams[slot % STREAMS]));
}

/* ---- Threads ---- */

enum {
    THREADS = 100
};

static pthread_mutex_t turn = PTHREAD_MUTEX_INITIALIZER;
static pthread_barrier_t round_ends;

static void *take_turns(void *unused)
{
    EXPECT_OK(cuCtxSetCurrent(test_context));
    for (int round = 0; round < 10; round++) {
        pthread_mutex_lock(&turn);
        EXPECT_OK(streampool_free(touched(BLOCK, PER_THREAD)) || cuStreamSynchronize(PER_THREAD));
        pthread_mutex_unlock(&turn);
        pthread_barrier_wait(&round_ends);
    }
    return unused;
}

TEST(threads_that_take_turns_share_their_memory_without_a_wait)
{
    pthread_t threads[THREADS];
    pthread_barrier_init(&round_ends, NULL, THREADS);
    for (size_t i = 0; i < THREADS; i++)
        assert_ok(pthread_create(&threads[i], NULL, take_turns, NULL));
    for (size_t i = 0; i < THREADS; i++)
        assert_ok(pthread_join(threads[i], NULL));
    assert_in_range(stats().peak_reserved_bytes, BLOCK, 80 * MIB);
    assert_int_equal(stats().context_syncs, 0);
}

TEST(consumers_do_not_hoard_what_a_producer_allocates)
{
    actor_t *consumers[16];
    void *queue[8] = {0};
    for (size_t i = 0; i < SP_COUNT(consumers); i++)
        consumers[i] = actor_start();
    for (size_t i = 0; i < 3000; i++) {
        void **slot = &queue[i % SP_COUNT(queue)];
        actor_free(consumers[i * 7 % SP_COUNT(consumers)], *slot);
        *slot = allocate(4 * KIB + i * 37 % 64 * 128 * KIB, PER_THREAD);
    }
    assert_in_range(stats().peak_reserved_bytes, 1, stats().peak_live_bytes * 3 / 2 + 64 * MIB);
    for (size_t i = 0; i < SP_COUNT(consumers); i++)
        actor_exit(consumers[i]);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POOL_TEST(short_lived_streams_leave_little_and_cause_no_wait),
        POOL_TEST(streams_that_were_busy_before_they_ended_leave_little_too),
        POOL_TEST(recorded_uses_of_destroyed_streams_end),
        POOL_TEST(with_announced_captures_that_takes_no_wait),
        POOL_TEST(blocks_that_outlive_their_streams_come_back),
        POOL_TEST(a_few_quiet_streams_never_make_an_allocation_wait),
        POOL_TEST(a_full_pool_searches_very_many_holes_before_it_waits),
        POOL_TEST(streams_that_free_each_others_blocks_do_not_wear_the_memory_down),
        POOL_TEST(threads_that_take_turns_share_their_memory_without_a_wait),
        POOL_TEST(consumers_do_not_hoard_what_a_producer_allocates),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
