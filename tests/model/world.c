/* The main thread: it sets each era up, gives the workers their turns, and judges between them. */
#include "model/inside.h"
#include "pool/growth/reclaim.h"
#include "pool/pool.h"

#include <inttypes.h>
#include <linux/membarrier.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/prctl.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

world_t world;

static dice_t dice;
static worker_t workers[WORKERS];
static outcome_t total;
static size_t device_bytes;

/* ---- Beginning an era ---- */

/* Sizes are in units of the era's largest block. */
static void set_size(const char *option, bool wanted, uint64_t most_quarters)
{
    char size[32];
    snprintf(size, sizeof size, "%" PRIu64,
             roll(&dice, most_quarters + 1) << (world.size_bits - 2));
    EXPECT_OK(streampool_set_option(option, wanted ? size : NULL));
}

static void *bind_common_streams(void *unused)
{
    faults_spare(true);
    for (unsigned context = 0; context < CONTEXTS; context++)
        if (roll(&dice, 2))
            EXPECT_OK(
                streampool_bind(&world.common[context].binding, world.common[context].stream));
    return unused;
}

static void pick_backing(void)
{
    EXPECT_OK(streampool_set_option("backing", roll(&dice, 3) ? "pages" : "plain"));
}

static void begin_era(bool with_every_habit)
{
    world.habits = with_every_habit ? ALL_HABITS : (unsigned)roll(&dice, ALL_HABITS + 1);
    if (with_every_habit && roll(&dice, 2))
        world.habits &= ~(unsigned)ANNOUNCING;
    EXPECT_OK(streampool_set_option("captures", has_habit(ANNOUNCING) ? "announced" : NULL));
    world.size_bits = 16 + (unsigned)roll(&dice, 14);
    pick_backing();
    set_size("initial_size", !roll(&dice, 4), 64);
    set_size("slab_size", roll(&dice, 2), 16);
    set_size("arena_size", roll(&dice, 4), 16);
    set_size("deferred_size", roll(&dice, 2), 32);
    set_size("pinned_max_size", !roll(&dice, 4), 128);
    set_size("overflow_size", !roll(&dice, 4), 64);
    EXPECT_OK(streampool_set_option("max_size", NULL));
    device_bytes = roll(&dice, 3) ? 80 * GIB : 8 * MIB + ((8 + roll(&dice, 24)) << world.size_bits);
    sim_set_memory(device_bytes);

    EXPECT_OK(cuDevicePrimaryCtxRetain(&world.contexts[0], 0));
    world.contexts[1] = create_context((CUdevice)roll(&dice, 2));
    for (unsigned context = 0; context < CONTEXTS; context++) {
        EXPECT_OK(cuCtxSetCurrent(world.contexts[context]));
        world.common[context] = open_lane(context);
    }
    on_new_thread(bind_common_streams, NULL);
}

/* ---- Turns ---- */

static void start_turn(worker_t *worker, uint64_t steps, bool last_turn)
{
    if (!worker->running) {
        *worker = (worker_t){.dice = {roll(&dice, UINT64_MAX)},
                             .number = (size_t)(worker - workers),
                             .running = true};
        if (sem_init(&worker->go, 0, 0) || sem_init(&worker->done, 0, 0) ||
            pthread_create(&worker->thread, NULL, worker_main, worker))
            abort();
    }
    worker->steps = steps;
    worker->last_turn = last_turn;
    sem_post(&worker->go);
}

static void await_turn(worker_t *worker)
{
    if (!worker->last_turn) {
        sem_wait(&worker->done);
        return;
    }
    pthread_join(worker->thread, NULL);
    worker->running = false;
    total.threads++;
    total.operations += worker->tally.operations;
    total.allocations += worker->tally.allocations;
    total.refusals += worker->tally.refusals;
    total.graphs += worker->tally.graphs;
}

/* Returns the steps taken. */
static uint64_t play_round(uint64_t longest_turn)
{
    uint64_t steps = 0;
    size_t first = world.in_turn ? roll(&dice, WORKERS) : 0;
    size_t end = world.in_turn ? first + 1 : WORKERS;
    for (size_t i = first; i < end; i++) {
        uint64_t turn = 1 + roll(&dice, 1 + roll(&dice, longest_turn));
        start_turn(&workers[i], turn, roll(&dice, 10) == 0);
        steps += turn;
    }
    for (size_t i = first; i < end; i++)
        await_turn(&workers[i]);
    return steps;
}

static void judge_at_rest(void)
{
    for (unsigned context = 0; context < CONTEXTS; context++) {
        EXPECT_OK(cuCtxSetCurrent(world.contexts[context]));
        const char *fault = pool_check();
        expect_that(!fault, fault, __FILE__, __LINE__);
        EXPECT(stats().live_bytes == ledger_live_bytes(context));
    }
    streampool_host_stats_t pinned;
    EXPECT_OK(streampool_host_get_stats(&pinned, sizeof pinned));
    EXPECT(pinned.live_bytes == ledger_pinned_bytes());
    EXPECT(sim_violations() == 0);
}

/* ---- Ending an era ---- */

/* Only the legacy stream's arena is still in use. */
static void expect_no_references(sp_pool_t *pool)
{
    size_t references = 0;
    SP_LIST_EACH (link, &pool->arenas.all)
        references += sp_arena_at(link)->references;
    EXPECT(references == 1 && pool->batches.count == 0 && sp_list_is_empty(&pool->captures.kept));
}

static void expect_nothing_left(size_t lost_events)
{
    EXPECT_OK(streampool_host_trim());
    EXPECT_OK(streampool_set_option("overflow_size", NULL)); /* or each pool keeps its witness */
    for (unsigned context = 0; context < CONTEXTS; context++) {
        sp_pool_t *pool = NULL;
        EXPECT_OK(cuCtxSetCurrent(world.contexts[context]));
        if (!EXPECT_OK(sp_pool_current(&pool)))
            return;
        EXPECT_OK(sp_reclaim_trim(pool, (sp_shrink_t){.last_resort = true}, true));
        streampool_stats_t end = stats();
        EXPECT(end.reserved_bytes == 0 && end.frees == end.allocations);
        expect_no_references(pool);
    }
    streampool_host_stats_t pinned;
    EXPECT_OK(streampool_host_get_stats(&pinned, sizeof pinned));
    EXPECT(pinned.pinned_bytes == 0 && pinned.pending_bytes == 0);
    EXPECT(device_free_bytes() == device_bytes);
    EXPECT(sim_events() <= lost_events);
}

/* Now and then the contexts die with their blocks. */
static void end_era(size_t lost_events, bool tidily)
{
    for (size_t i = 0; i < WORKERS; i++) {
        start_turn(&workers[i], 0, true);
        await_turn(&workers[i]);
    }
    judge_at_rest();
    for (size_t i = 0; i < SP_COUNT(world.slots); i++) {
        block_t *block = atomic_exchange(&world.slots[i], NULL);
        bool pinned = block && block->pinned;
        void *start = block ? ledger_strike(block) : NULL;
        if (tidily)
            EXPECT_OK((pinned ? streampool_host_free_sync : streampool_free_sync)(start));
    }
    for (unsigned context = 0; context < CONTEXTS; context++) {
        if (world.common[context].binding)
            EXPECT_OK(streampool_unbind(world.common[context].binding));
        EXPECT_OK(cuStreamDestroy(world.common[context].stream));
    }
    if (tidily)
        expect_nothing_left(faults_lost_events() - lost_events);
    EXPECT_OK(cuCtxSetCurrent(NULL));
    EXPECT_OK(cuCtxDestroy(world.contexts[1]));
    EXPECT_OK(cuDevicePrimaryCtxReset(0));
    EXPECT_OK(streampool_host_trim()); /* which notices */
}

static outcome_t play(plan_t plan)
{
    dice.state = plan.seed;
    world.in_turn = plan.in_turn;
    faults_spare(true);
    faults_plan(plan.faults);
    EXPECT_OK(streampool_set_option("log", "off"));
    EXPECT_OK(streampool_set_option("idle_time", "never"));
    if (EXPECT(sp_driver_start()) && plan.tamper)
        plan.tamper();
    for (uint64_t era = 0; era < plan.eras && expectations_held(); era++) {
        size_t lost_events = faults_lost_events();
        begin_era(plan.eras == 1);
        uint64_t longest_turn = sp_min(plan.era_steps / 8, UINT64_C(8) << roll(&dice, 8));
        for (uint64_t steps = 0; steps < plan.era_steps && expectations_held();) {
            steps += play_round(longest_turn);
            if (roll(&dice, 64) < longest_turn)
                judge_at_rest();
            if (!roll(&dice, 32))
                pick_backing(); /* as when a program loads MPI late */
        }
        end_era(lost_events, era + 1 == plan.eras || roll(&dice, 4));
    }
    total.faults = faults_on_all_threads();
    total.sound = expectations_held();
    if (!total.sound && total.faults)
        fprintf(stderr, "the last fault was in %s\n", faults_last());
    return total;
}

outcome_t model_run(plan_t plan)
{
    outcome_t *shared =
        mmap(NULL, sizeof *shared, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    assert_true(shared != MAP_FAILED);
    /* A child inherits both. It would wait long for the first, and clear huge pages for nothing. */
    syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0, 0);
    prctl(PR_SET_THP_DISABLE, 1, 0, 0, 0);
    fflush(NULL);
    pid_t child = fork();
    if (child == 0) {
        for (int signal_number = 1; signal_number < SIGSYS; signal_number++)
            signal(signal_number, SIG_DFL); /* CMocka would go on to the next test */
        *shared = play(plan);
        exit(0);
    }
    int status = -1;
    assert_int_equal(waitpid(child, &status, 0), child);
    outcome_t outcome = *shared;
    outcome.sound &= status == 0;
    munmap(shared, sizeof *shared);
    return outcome;
}
