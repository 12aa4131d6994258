/* Threads do everything at once, at random, near the limit. The driver judges the order. */
#include "support/pool.h"

#include <pthread.h>
#include <stdlib.h>

enum {
    THREADS = 6,
    GENERATIONS = 4,
    STEPS = 4000,
    OWN_BLOCKS = 12
};

typedef struct block {
    char *pointer;
    size_t size;
    CUevent written; /* once it is in the mailbox */
} block_t;

typedef struct worker {
    unsigned short seed[3];
    CUstream stream;
    CUstream side;
    block_t blocks[OWN_BLOCKS];
} worker_t;

static pthread_mutex_t mailbox_lock = PTHREAD_MUTEX_INITIALIZER;
static block_t mailbox[8];

static size_t roll(worker_t *worker, size_t sides)
{
    return (size_t)nrand48(worker->seed) % sides;
}

/* On the simulator, with no bytes moved. */
static void touch(block_t block, CUstream stream)
{
    if (on_simulator())
        sim_touch(address_of(block.pointer), block.size, stream);
    else
        fill(block.pointer, block.size, 1, stream);
}

static CUevent mark(CUstream stream)
{
    CUevent event = NULL;
    EXPECT_OK(cuEventCreate(&event, CU_EVENT_DISABLE_TIMING));
    EXPECT_OK(cuEventRecord(event, stream));
    return event;
}

static void follow(CUevent event, CUstream stream)
{
    EXPECT_OK(cuStreamWaitEvent(stream, event, 0));
    EXPECT_OK(cuEventDestroy(event));
}

/* Swaps the block for one that another thread left, and frees that. */
static void trade(worker_t *worker, block_t block)
{
    block.written = mark(worker->stream);
    pthread_mutex_lock(&mailbox_lock);
    block_t *slot = &mailbox[roll(worker, SP_COUNT(mailbox))];
    block_t received = *slot;
    *slot = block;
    pthread_mutex_unlock(&mailbox_lock);
    if (!received.pointer)
        return;
    if (roll(worker, 2)) {
        EXPECT_OK(cuEventDestroy(received.written));
        EXPECT_OK(streampool_free_detached(received.pointer));
    } else {
        follow(received.written, worker->stream);
        touch(received, worker->stream);
        EXPECT_OK(streampool_free_async(received.pointer, worker->stream));
    }
}

static void dispose(worker_t *worker, block_t block)
{
    size_t way = roll(worker, 100);
    if (way < 30) {
        trade(worker, block);
        return;
    }
    if (way < 40) {
        EXPECT_OK(streampool_record_use(block.pointer, worker->side));
        follow(mark(worker->stream), worker->side);
        touch(block, worker->side);
    }
    EXPECT_OK(way == 99 ? streampool_free_sync(block.pointer)
                        : streampool_free_async(block.pointer, worker->stream));
}

static void step(worker_t *worker)
{
    block_t *block = &worker->blocks[roll(worker, OWN_BLOCKS)];
    if (block->pointer)
        dispose(worker, *block);
    *block = (block_t){.size = 1 + roll(worker, (size_t)512 << roll(worker, 16))};
    void *pointer = NULL;
    streampool_status_t status =
        roll(worker, 50) ? streampool_malloc_async(&pointer, block->size, worker->stream)
                         : streampool_malloc_sync(&pointer, block->size);
    EXPECT(status == STREAMPOOL_SUCCESS || status == STREAMPOOL_ERROR_OUT_OF_MEMORY);
    if ((block->pointer = pointer))
        touch(*block, worker->stream);

    size_t event = roll(worker, 1000);
    if (event < 20 && on_simulator())
        sim_stall(roll(worker, 2) ? worker->stream : worker->side);
    else if (event < 25 && on_simulator())
        sim_resume();
    else if (event == 25)
        EXPECT_OK(streampool_trim(roll(worker, 128 * MIB)));
    else if (event == 26)
        EXPECT(stats().reserved_bytes <= 192 * MIB);
}

static void *work(void *argument)
{
    worker_t *worker = argument;
    EXPECT_OK(cuCtxSetCurrent(test_context));
    bool explicit = worker->seed[0] % 3 == 0;
    worker->stream = explicit ? create_stream() : CU_STREAM_PER_THREAD;
    worker->side = create_stream();
    for (int i = 0; i < STEPS; i++)
        step(worker);
    for (size_t i = 0; i < OWN_BLOCKS; i++)
        if (worker->blocks[i].pointer)
            dispose(worker, worker->blocks[i]);
    EXPECT_OK(cuStreamDestroy(worker->side));
    if (explicit)
        EXPECT_OK(cuStreamDestroy(worker->stream));
    return NULL;
}

TEST(random_threads_break_no_rule_and_leak_nothing)
{
    assert_ok(streampool_set_option("max_size", "192MiB"));
    for (unsigned short generation = 0; generation < (unsigned short)GENERATIONS; generation++) {
        pthread_t threads[THREADS];
        worker_t workers[THREADS];
        for (unsigned short i = 0; i < (unsigned short)THREADS; i++) {
            workers[i] = (worker_t){.seed = {i, i, generation}};
            assert_ok(pthread_create(&threads[i], NULL, work, &workers[i]));
        }
        for (size_t i = 0; i < THREADS; i++)
            assert_ok(pthread_join(threads[i], NULL));
        assert_sound(pool_check());
    }
    for (size_t i = 0; i < SP_COUNT(mailbox); i++)
        assert_ok(streampool_free_detached(mailbox[i].pointer));
    assert_ok(streampool_trim(0));
    streampool_stats_t end = stats();
    assert_int_equal(end.reserved_bytes, 0);
    assert_int_equal(end.frees, end.allocations);
    assert_in_range(end.failed_allocations, 0, end.allocations / 20);
    assert_true(end.fences_recorded > 0 && end.slabs_returned > 0);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        POOL_TEST(random_threads_break_no_rule_and_leak_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
