/*
 * Hostile programs, played side by side: through the pool on one simulated device, and past the
 * pool on the other. A program asks for whatever fits bare with a tenth of the memory to spare, and
 * every such request must succeed through the pool too. The sizes are drawn from a seed.
 */
#include "support/hostile.h"

#include <pthread.h>
#include <streampool/streampool.h>

#define DEVICE_BYTES (4 * GIB)
/* Each seed is played by one thread, so ThreadSanitizer has little to find, and it is slow to
 * unmap. */
#ifdef __SANITIZE_THREAD__
#define SEEDS 1
#else
#define SEEDS 6
#endif

enum {
    THREADS = 4
};

static const char *const modes[] = {"sync", "deferred", "stream"};
static CUcontext pooled_context, bare_context;
static size_t could_have; /* the device, less what someone else has taken */

/* ---- The two sides ---- */

/* The preload does not serve pitched memory. One row of it is what cuMemAlloc gives bare. */
static CUresult past_the_pool(CUdeviceptr *address, size_t size)
{
    return cuMemAllocPitch(address, &(size_t){0}, size, 1, 4);
}

static size_t free_in(CUcontext context)
{
    assert_ok(cuCtxSetCurrent(context));
    return device_free_bytes();
}

/* The most that the program may ask for now. */
static size_t room(void)
{
    return sp_less(free_in(bare_context), could_have / 10);
}

static void take(hostile_block_t *block, bool from_another_allocator)
{
    if (block->size == room())
        assert_true(free_in(pooled_context) >= block->size);
    assert_ok(cuCtxSetCurrent(bare_context) || past_the_pool(&block->bare, block->size));
    assert_ok(cuCtxSetCurrent(pooled_context));
    if ((from_another_allocator ? past_the_pool : cuMemAlloc)(&block->pooled, block->size))
        fail_msg("%zu bytes fit bare, but: %s", block->size, streampool_last_error());
}

static void drop(const hostile_block_t *block)
{
    assert_ok(cuCtxSetCurrent(pooled_context));
    assert_ok(cuMemFree(block->pooled) || cuMemFree(block->bare));
}

/* ---- Playing them ---- */

static void play_once(void (*program)(void), bool crowded)
{
    CUdeviceptr someone_elses = 0;
    could_have = crowded ? DEVICE_BYTES / 8 : DEVICE_BYTES;
    CUcontext *sides[] = {&pooled_context, &bare_context};
    for (int device = 0; device < 2; device++) {
        *sides[device] = create_context(device);
        if (crowded)
            assert_ok(past_the_pool(&someone_elses, DEVICE_BYTES - could_have));
    }
    hostile_play(program, &(hostile_host_t){could_have, room, take, drop});
    assert_ok(cuCtxDestroy(pooled_context) || cuCtxDestroy(bare_context));
    pooled_context = bare_context = NULL;
}

static void play(void **state)
{
    sim_set_memory(DEVICE_BYTES);
    for (int number = 1; number <= SEEDS; number++) {
        for (size_t mode = 0; mode < SP_COUNT(modes); mode++) {
            print_message("seed %d, --free %s\n", number, modes[mode]);
            seed_chance(number);
            assert_ok(streampool_set_option("free", modes[mode]));
            play_once((void (*)(void)) * state, number % 3 == 0);
        }
    }
}

/* ---- With threads ---- */

/* Keeps within its share of nine tenths of the device, counted in the pages that it takes bare. */
static void *churn(void *number)
{
    const size_t share = DEVICE_BYTES / 10 * 9 / THREADS;
    struct {
        void *start;
        size_t pages;
    } kept[32] = {0};
    size_t taken = 0;
    seed_chance((int)(uintptr_t)number);
    EXPECT_OK(cuCtxSetCurrent(test_context));
    for (size_t step = 0; step < 3000 + SP_COUNT(kept) && expectations_held(); step++) {
        size_t slot = step < 3000 ? below(SP_COUNT(kept)) : step - 3000;
        EXPECT_OK(cuMemFree(address_of(kept[slot].start)));
        taken -= kept[slot].pages;
        size_t size =
            step < 3000 ? sp_min(between(KIB, 4 * share), sp_less(share - taken, 2 * MIB)) : 0;
        kept[slot].start = size ? device_alloc(size) : NULL;
        taken += kept[slot].pages = sp_align_up(size, 2 * MIB);
    }
    return NULL;
}

TEST(threads_that_fit_bare_never_take_each_others_room)
{
    sim_set_memory(DEVICE_BYTES);
    for (size_t mode = 0; mode < SP_COUNT(modes); mode++) {
        pthread_t threads[THREADS];
        assert_ok(streampool_set_option("free", modes[mode]));
        for (size_t i = 0; i < THREADS; i++)
            assert_ok(pthread_create(&threads[i], NULL, churn, sp_as_pointer(i + 1)));
        for (size_t i = 0; i < THREADS; i++)
            assert_ok(pthread_join(threads[i], NULL));
    }
}

static int teardown(void **state)
{
    if (pooled_context)
        EXPECT_OK(cuCtxDestroy(pooled_context) || cuCtxDestroy(bare_context));
    pooled_context = NULL;
    return device_teardown(state);
}

#define PLAY(program)                                                                              \
    {                                                                                              \
#program "_fit_as_they_do_bare", play, device_setup, teardown, (void *)(program)           \
    }

int main(void)
{
    const struct CMUnitTest tests[] = {
        PLAY(survivors),        PLAY(checkerboards),
        PLAY(growing_buffers),  PLAY(generations),
        PLAY(other_allocators), DEVICE_TEST(threads_that_fit_bare_never_take_each_others_room)};
    return cmocka_run_group_tests(tests, NULL, NULL);
}
