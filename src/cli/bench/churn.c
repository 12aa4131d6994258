#include "cli/bench/churn.h"

#include "cli/support/values.h"

#include "base/clock.h"
#include "base/compiler.h"

#include <math.h>
#include <pthread.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

enum {
    FEWEST_STEPS = 1 << 17, /* too many for a branch predictor to learn */
    PAIRS_PER_CLOCK_READ = 128,
    INBOX_SLOTS = 64
};

typedef struct step {
    uint32_t slot : 31;
    uint32_t remote : 1;
    uint32_t size;
} step_t;

typedef struct block {
    void *pointer;
    size_t size;
} block_t;

/* Blocks on their way from the previous thread to this one, which frees them. */
typedef struct inbox {
    SP_CACHE_ALIGNED _Atomic size_t written; /* publishes the blocks */
    size_t read_as_last_seen;                /* by the writer */
    SP_CACHE_ALIGNED _Atomic size_t read;    /* releases their slots */
    size_t written_as_last_seen;             /* by the reader */
    SP_CACHE_ALIGNED block_t blocks[INBOX_SLOTS];
} inbox_t;

typedef struct run {
    const churn_config_t *config;
    churn_allocator_t allocator;
    size_t step_count; /* a power of two */
    pthread_mutex_t start;
    pthread_barrier_t barrier;
    atomic_bool failed;
    churn_result_t *result;
} run_t;

typedef struct worker {
    inbox_t inbox;
    inbox_t *outbox;
    run_t *run;
    pthread_t thread;
    void *lane;
    step_t *steps;
    size_t position;
    block_t *blocks;
    double mean_size;
    double seconds[CHURN_MOST_REPEATS];
    size_t pairs[CHURN_MOST_REPEATS];
} worker_t;

static void fail(run_t *run, const char *message)
{
    if (!atomic_exchange(&run->failed, true))
        snprintf(run->result->error, sizeof run->result->error, "%s",
                 message ? message : run->allocator.last_error());
}

/* The same thread draws the same steps for every allocator. */
static void draw_steps(worker_t *worker, unsigned index)
{
    const churn_config_t *config = worker->run->config;
    unsigned short seed[3] = {0x5eed, (unsigned short)index, (unsigned short)(index * 7919)};
    double ratio = (double)config->largest / config->smallest;
    for (size_t i = 0; i < worker->run->step_count; i++) {
        step_t *step = &worker->steps[i];
        step->slot = (uint32_t)(erand48(seed) * config->live) & INT32_MAX;
        step->size = (uint32_t)(config->smallest * pow(ratio, erand48(seed)));
        step->remote = erand48(seed) < config->remote;
        worker->mean_size += step->size / (double)worker->run->step_count;
    }
}

/* ---- One thread's work ---- */

static void release(worker_t *worker, block_t block)
{
    if (block.pointer && !worker->run->allocator.release(worker->lane, block.pointer, block.size))
        fail(worker->run, NULL);
}

/* Frees one block from the inbox, if there is one. */
static bool receive(worker_t *worker)
{
    inbox_t *inbox = &worker->inbox;
    size_t read = SP_LOAD(inbox->read);
    if (read == inbox->written_as_last_seen &&
        read == (inbox->written_as_last_seen = SP_ACQUIRE(inbox->written)))
        return false;
    block_t block = inbox->blocks[read % INBOX_SLOTS];
    SP_RELEASE(inbox->read, read + 1);
    release(worker, block);
    return true;
}

/* Waits for room, so that the share of remote frees holds, until the next thread may have left. */
static void send(worker_t *worker, block_t block, int64_t deadline)
{
    inbox_t *outbox = worker->outbox;
    size_t written = SP_LOAD(outbox->written);
    while (written - outbox->read_as_last_seen == INBOX_SLOTS &&
           written - (outbox->read_as_last_seen = SP_ACQUIRE(outbox->read)) == INBOX_SLOTS) {
        if (receive(worker))
            continue;
        if (sp_now() > deadline) {
            release(worker, block);
            return;
        }
        sched_yield();
    }
    outbox->blocks[written % INBOX_SLOTS] = block;
    SP_RELEASE(outbox->written, written + 1);
    receive(worker);
}

static void replace_blocks(worker_t *worker, int64_t deadline)
{
    const churn_allocator_t allocator = worker->run->allocator;
    void *lane = worker->lane;
    block_t *blocks = worker->blocks;
    const step_t *steps = &worker->steps[worker->position % worker->run->step_count];
    for (const step_t *step = steps; step < steps + PAIRS_PER_CLOCK_READ; step++) {
        block_t *block = &blocks[step->slot];
        if (SP_UNLIKELY(step->remote))
            send(worker, *block, deadline);
        else if (SP_UNLIKELY(!allocator.release(lane, block->pointer, block->size)))
            fail(worker->run, NULL);
        *block = (block_t){allocator.allocate(lane, step->size), step->size};
        if (SP_UNLIKELY(!block->pointer)) {
            fail(worker->run, NULL);
            return;
        }
    }
    worker->position += PAIRS_PER_CLOCK_READ;
}

/* Churns for the configured time, and for `fewest_pairs` at least. All threads start together. */
static void churn(worker_t *worker, size_t fewest_pairs, size_t *pairs, double *seconds)
{
    run_t *run = worker->run;
    pthread_barrier_wait(&run->barrier);
    size_t first = worker->position;
    int64_t start = sp_now();
    int64_t deadline = start + (int64_t)(run->config->seconds * SP_SECOND);
    int64_t now = start;
    *pairs = 0;
    while ((now < deadline || *pairs < fewest_pairs) && !SP_LOAD(run->failed)) {
        replace_blocks(worker, deadline);
        *pairs = worker->position - first;
        now = sp_now();
    }
    *seconds = (double)(now - start) / SP_SECOND;
}

static void *work(void *argument)
{
    worker_t *worker = argument;
    run_t *run = worker->run;
    const churn_config_t *config = run->config;
    pthread_mutex_lock(&run->start);
    pthread_mutex_unlock(&run->start);
    bool attached = run->allocator.attach(run->allocator.shared, &worker->lane);
    if (!attached)
        fail(run, NULL);
    for (size_t slot = 0; slot < config->live && !SP_LOAD(run->failed); slot++) {
        size_t size = worker->steps[run->step_count - 1 - slot].size;
        worker->blocks[slot] = (block_t){run->allocator.allocate(worker->lane, size), size};
        if (!worker->blocks[slot].pointer)
            fail(run, NULL);
    }

    churn(worker, 2 * (size_t)config->live, &worker->pairs[0], &worker->seconds[0]); /* warm-up */
    for (unsigned repeat = 0; repeat < config->repeats; repeat++)
        churn(worker, 0, &worker->pairs[repeat], &worker->seconds[repeat]);

    pthread_barrier_wait(&run->barrier);
    while (receive(worker))
        continue;
    for (size_t slot = 0; slot < config->live; slot++)
        release(worker, worker->blocks[slot]);
    if (attached)
        run->allocator.detach(worker->lane);
    return NULL;
}

/* ---- The whole run ---- */

static bool prepare(run_t *run, worker_t *workers)
{
    const churn_config_t *config = run->config;
    for (unsigned i = 0; i < config->threads; i++) {
        worker_t *worker = &workers[i];
        worker->run = run;
        worker->outbox = &workers[(i + 1) % config->threads].inbox;
        worker->steps = malloc(run->step_count * sizeof *worker->steps);
        /* With room to spare, so that no two threads' blocks share a cache line. */
        worker->blocks = calloc(config->live + SP_CACHE_LINE, sizeof *worker->blocks);
        if (!worker->steps || !worker->blocks)
            return false;
        draw_steps(worker, i);
    }
    return true;
}

static void run_threads(run_t *run, worker_t *workers)
{
    unsigned started = 0;
    pthread_mutex_lock(&run->start);
    while (started < run->config->threads &&
           pthread_create(&workers[started].thread, NULL, work, &workers[started]) == 0)
        started++;
    if (started < run->config->threads)
        fail(run, "cannot start that many threads");
    pthread_barrier_init(&run->barrier, NULL, started ? started : 1);
    pthread_mutex_unlock(&run->start);
    for (unsigned i = 0; i < started; i++)
        pthread_join(workers[i].thread, NULL);
    pthread_barrier_destroy(&run->barrier);
}

/* Plays the steps on paper, since counting the live bytes as they change would slow the run. */
static uint64_t peak_live_bytes(const run_t *run, worker_t *workers)
{
    uint64_t live = 0;
    uint64_t peak = 0;
    for (unsigned i = 0; i < run->config->threads; i++)
        memset(workers[i].blocks, 0, run->config->live * sizeof(block_t));
    for (size_t position = 0; position < run->step_count; position++) {
        for (unsigned i = 0; i < run->config->threads; i++) {
            step_t step = workers[i].steps[position];
            live += step.size - workers[i].blocks[step.slot].size;
            workers[i].blocks[step.slot].size = step.size;
        }
        peak = sp_max(peak, live);
    }
    return peak;
}

static void summarise(const churn_config_t *config, const worker_t *workers, churn_result_t *result)
{
    double ns[CHURN_MOST_REPEATS] = {0};
    for (unsigned repeat = 0; repeat < config->repeats; repeat++) {
        double seconds = 0;
        double pairs = 0;
        for (unsigned i = 0; i < config->threads; i++) {
            seconds += workers[i].seconds[repeat];
            pairs += (double)workers[i].pairs[repeat];
        }
        ns[repeat] = 1e9 * seconds / pairs;
    }
    qsort(ns, config->repeats, sizeof *ns, cli_ascending);
    result->fastest_ns = ns[0];
    result->median_ns = (ns[(config->repeats - 1) / 2] + ns[config->repeats / 2]) / 2;
    result->slowest_ns = ns[config->repeats - 1];
    for (unsigned i = 0; i < config->threads; i++)
        result->live_bytes += (uint64_t)(workers[i].mean_size * config->live);
}

bool churn_run(const churn_config_t *config, const churn_allocator_t *allocator,
               churn_result_t *result)
{
    *result = (churn_result_t){0};
    run_t run = {.config = config,
                 .allocator = *allocator,
                 .step_count = sp_max(FEWEST_STEPS, UINT64_C(16) << sp_high_bit(config->live)),
                 .start = PTHREAD_MUTEX_INITIALIZER,
                 .result = result};
    worker_t *workers = aligned_alloc(SP_CACHE_LINE, config->threads * sizeof *workers);
    if (workers)
        memset(workers, 0, config->threads * sizeof *workers);
    if (workers && prepare(&run, workers))
        run_threads(&run, workers);
    else
        fail(&run, "no host memory for the benchmark");
    if (workers && !run.failed) {
        summarise(config, workers, result);
        result->peak_live_bytes = peak_live_bytes(&run, workers);
    }
    for (unsigned i = 0; workers && i < config->threads; i++) {
        free(workers[i].steps);
        free(workers[i].blocks);
    }
    free(workers);
    return !run.failed;
}
