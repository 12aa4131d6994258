/*
 * Everything at once, near the limit. Short-lived threads, 16 at a time, write blocks with slow
 * kernels, trade them, bounce some off two other processes, and verify every word before the free.
 * One of those processes is killed on the way.
 *
 *   soak [SECONDS]
 *
 * A run of a minute or more is a test of another name, which also fails if memory grows.
 */
#include "base/clock.h"
#include "support/kernels.h"
#include "support/party.h"

#include <inttypes.h>
#include <stdio.h>
#include <unistd.h>

enum {
    THREADS = 16,
    SLOTS = 6 * THREADS,
    STEPS_IN_A_LIFE = 100,
    ECHOES_TO_GO_ON = 10,
    /* A shorter run has not settled, so its memory is not judged. */
    SECONDS_TO_SETTLE = 60
};

enum {
    SOAKER,
    SURVIVOR,
    VICTIM,
    RANKS
};

typedef struct block {
    pattern_t pattern;
    CUevent written;
} block_t;

static int64_t seconds = 3;
static bool judges_growth;
static streampool_peer_t *peers[RANKS];
static block_t *_Atomic slots[SLOTS];
static atomic_bool victim_is_doomed, stop;
static _Atomic uint64_t next_tag, lives, blocks_written, blocks_lost, echoes[RANKS];

/* The simulator runs the kernels on the host. */
static size_t largest_block(void)
{
    return on_simulator() ? MIB : 32 * MIB;
}

static size_t pool_limit(void)
{
    return 12 * largest_block();
}

static void set_size(const char *option, size_t bytes)
{
    char text[32];
    snprintf(text, sizeof text, "%zu", bytes);
    REQUIRE_OK(streampool_set_option(option, text));
}

/* ---- The other processes ---- */

static void echo(void)
{
    set_size("initial_size", THREADS * largest_block());
    streampool_peer_t *peer = connect_to(SOAKER);
    streampool_status_t status;
    while (!(status = outcome(post_recv_new(peer, STREAMPOOL_ANY_TAG)))) {
        streampool_result_t message = last_result;
        REQUIRE_OK(
            streampool_peer_send(peer, message.tag, message.block, message.size, STREAM, NULL));
        REQUIRE_OK(streampool_free(message.block));
    }
    REQUIRE(status == STREAMPOOL_ERROR_PEER_CLOSED);
}

/* ---- A thread's life ---- */

static _Thread_local unsigned short seed[3];

static size_t roll(size_t sides)
{
    return (size_t)nrand48(seed) % sides;
}

/* The live blocks may fill the limit, so a refused request is halved. */
static pattern_t write_new(CUstream stream)
{
    pattern_t pattern = {.count = 1 + roll(largest_block() / 4 >> roll(14)),
                         .key = (uint32_t)roll(UINT32_MAX)};
    streampool_status_t status;
    while ((status = streampool_malloc_async((void **)&pattern.words, 4 * pattern.count, stream))) {
        REQUIRE(status == STREAMPOOL_ERROR_OUT_OF_MEMORY);
        if (!(pattern.count /= 2))
            return pattern;
    }
    kernel_write(pattern, roll(16) == 0, stream);
    blocks_written++;
    return pattern;
}

/* The block is freed as soon as it is posted, and another comes back in its place, or none. */
static pattern_t bounce(pattern_t pattern, int other, CUstream stream)
{
    streampool_request_t *requests[2];
    uint64_t tag = next_tag++;
    size_t size = 4 * pattern.count;
    REQUIRE_OK(streampool_peer_send(peers[other], tag, pattern.words, size, stream, &requests[0]));
    REQUIRE_OK(streampool_peer_recv_new(peers[other], tag, size, stream, &requests[1]));
    REQUIRE_OK(streampool_free_async(pattern.words, stream));
    for (size_t i = 0; i < SP_COUNT(requests); i++) {
        streampool_status_t status = outcome(requests[i]);
        REQUIRE(!status || (i == 1 && status == STREAMPOOL_ERROR_OUT_OF_MEMORY) ||
                (other == VICTIM && victim_is_doomed && status == STREAMPOOL_ERROR_PEER_LOST));
    }
    pattern.words = last_result.block;
    ++*(pattern.words ? &echoes[other] : &blocks_lost);
    return pattern;
}

static block_t *create(CUstream stream)
{
    pattern_t pattern = write_new(stream);
    if (pattern.words && roll(16) == 0)
        pattern = bounce(pattern, victim_is_doomed || roll(2) ? SURVIVOR : VICTIM, stream);
    block_t *block = pattern.words ? malloc(sizeof *block) : NULL;
    if (block) {
        block->pattern = pattern;
        REQUIRE_OK(cuEventCreate(&block->written, CU_EVENT_DISABLE_TIMING));
        REQUIRE_OK(cuEventRecord(block->written, stream));
    }
    return block;
}

static void verify_and_free(block_t *block, CUstream reader, CUstream stream)
{
    if (!block)
        return;
    REQUIRE_OK(cuStreamWaitEvent(stream, block->written, 0));
    if (reader != stream) {
        REQUIRE_OK(streampool_record_use(block->pattern.words, reader));
        REQUIRE_OK(cuStreamWaitEvent(reader, block->written, 0));
    }
    kernel_verify(block->pattern, roll(16) == 0, reader);
    REQUIRE_OK(streampool_free_async(block->pattern.words, stream));
    REQUIRE_OK(cuEventDestroy(block->written));
    free(block);
}

static void *live(void *unused)
{
    uint64_t number = lives++;
    memcpy(seed, &number, sizeof seed);
    REQUIRE_OK(cuCtxSetCurrent(test_context));
    CUstream side = create_stream();
    CUstream stream = number % 4 ? STREAM : create_stream();
    for (int step = 0; step < STEPS_IN_A_LIFE && !stop; step++) {
        block_t *displaced = atomic_exchange(&slots[roll(SLOTS)], create(stream));
        verify_and_free(displaced, roll(8) ? stream : side, stream);
    }
    REQUIRE_OK(cuStreamDestroy(side));
    REQUIRE(stream == STREAM || cuStreamDestroy(stream) == CUDA_SUCCESS);
    return unused;
}

static void *keep_one_alive(void *unused)
{
    while (!stop)
        on_new_thread(live, NULL);
    return unused;
}

/* ---- The watch ---- */

typedef struct usage {
    uint64_t host, device;
} usage_t;

static usage_t usage_now(void)
{
    char text[128] = "";
    FILE *file = fopen("/proc/self/statm", "r");
    REQUIRE(file && fgets(text, sizeof text, file) && fclose(file) == 0);
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    REQUIRE_OK(cuMemGetInfo(&free_bytes, &total_bytes));
    return (usage_t){strtoul(strchr(text, ' '), NULL, 10) * (uint64_t)getpagesize(),
                     total_bytes - free_bytes};
}

/* Lasts a third of the run, and until `other` has echoed some more. Returns the peaks. */
static usage_t watch_a_third(int other)
{
    usage_t peak = {0};
    uint64_t enough = echoes[other] + ECHOES_TO_GO_ON;
    int64_t end = sp_now() + seconds * SP_SECOND / 3;
    while (sp_now() < end || echoes[other] < enough) {
        usage_t usage = usage_now();
        peak = (usage_t){sp_max(peak.host, usage.host), sp_max(peak.device, usage.device)};
        REQUIRE(pool_stats().reserved_bytes <= pool_limit());
        if (on_simulator())
            sim_resume();
        usleep(on_simulator() ? 2000 : 100000);
    }
    return peak;
}

static void judge(usage_t middle, usage_t late)
{
    uint64_t wrong = kernels_wrong_words();
    uint64_t verified = kernels_verified_blocks();
    streampool_stats_t stats = pool_stats();
    printf("%" PRIu64 " wrong words in %" PRIu64 " blocks, %" PRIu64 " threads and %" PRIu64
           " round trips; %" PRIu64 " sweeps, %" PRIu64 " refusals; memory went back %" PRIu64
           " times\n",
           wrong, verified, lives, echoes[SURVIVOR] + echoes[VICTIM], stats.context_syncs,
           stats.failed_allocations, stats.slabs_returned);
    printf("peak MiB in the second and the last third: host %" PRIu64 " and %" PRIu64
           ", device %" PRIu64 " and %" PRIu64 "\n",
           middle.host / MIB, late.host / MIB, middle.device / MIB, late.device / MIB);
    REQUIRE(wrong == 0 && verified + blocks_lost == blocks_written);
    REQUIRE(peer_stats().received_without_ipc.messages == 0);
    if (!judges_growth)
        return;
    REQUIRE(stats.context_syncs > 0);           /* it did run into the limit */
    REQUIRE(stats.slabs_returned > lives / 10); /* and kept moving its memory */
    REQUIRE(late.host <= middle.host + 16 * MIB && late.device <= middle.device + 16 * MIB);
}

static void soak(void)
{
    pthread_t threads[THREADS];
    set_size("max_size", pool_limit());
    kernels_load();
    peers[SURVIVOR] = connect_to(SURVIVOR);
    peers[VICTIM] = connect_to(VICTIM);
    for (size_t i = 0; i < THREADS; i++)
        REQUIRE_OK(pthread_create(&threads[i], NULL, keep_one_alive, NULL));

    watch_a_third(VICTIM);
    victim_is_doomed = true;
    signal_rank(VICTIM, SIGKILL);
    await_end_of(VICTIM);
    usage_t middle = watch_a_third(SURVIVOR);
    usage_t late = watch_a_third(SURVIVOR);

    stop = true;
    for (size_t i = 0; i < THREADS; i++) {
        while (on_simulator() && pthread_tryjoin_np(threads[i], NULL)) {
            sim_resume();
            usleep(1000);
        }
        REQUIRE(on_simulator() || pthread_join(threads[i], NULL) == 0);
    }
    for (size_t i = 0; i < SLOTS; i++)
        verify_and_free(slots[i], STREAM, STREAM);
    trim_to_nothing();
    judge(middle, late);
    streampool_peer_close(peers[VICTIM], 0);
    REQUIRE_OK(streampool_peer_close(peers[SURVIVOR], PATIENCE));
}

static void take_part(void)
{
    alarm((unsigned)seconds + 150);
    start_device();
    (rank == SOAKER ? soak : echo)();
}

TEST(no_wrong_byte_and_no_hang)
{
    run_party(RANKS, take_part);
}

TEST(no_wrong_byte_no_hang_and_no_growth)
{
    judges_growth = true;
    run_party(RANKS, take_part);
}

int main(int argc, char **argv)
{
    seconds = argc > 1 ? strtol(argv[1], NULL, 10) : seconds;
    const struct CMUnitTest short_run[] = {cmocka_unit_test(no_wrong_byte_and_no_hang)};
    const struct CMUnitTest long_run[] = {cmocka_unit_test(no_wrong_byte_no_hang_and_no_growth)};
    if (seconds < SECONDS_TO_SETTLE)
        return cmocka_run_group_tests(short_run, NULL, NULL);
    return cmocka_run_group_tests(long_run, NULL, NULL);
}
