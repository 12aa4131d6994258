/*
 * The model on many seeds. With no argument it is a quick test, and with some it runs for longer:
 *
 *   random OPERATIONS [FIRST_SEED]
 */
#include "driver/driver.h"
#include "model/model.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

/* ThreadSanitizer is slow, and finds nothing while the threads take turns. */
#ifdef __SANITIZE_THREAD__
#define MAY_TAKE_TURNS false
static uint64_t wanted_operations = 200000;
#else
#define MAY_TAKE_TURNS true
static uint64_t wanted_operations = 500000;
#endif

static uint64_t first_seed = 1;

static void pretend_cuda_12_0(void)
{
#define REMOVE(field, ...) sp_cuda.field = NULL;
    SP_DRIVER_NEWER_FUNCTIONS(REMOVE)
}

/* The seed also decides whether the threads run at once, on which driver, and with which faults. */
static plan_t plan_for(uint64_t seed)
{
    plan_t plan = {seed, .eras = 12, .era_steps = seed % 16 ? 2000 : 20000,
                   .in_turn = MAY_TAKE_TURNS && seed % 2};
    if (seed % 5 == 3)
        plan.tamper = pretend_cuda_12_0;
    if (seed % 8 >= 6)
        plan.faults = (faults_t){1 + seed / 8 % (FAULT_KINDS - 1), .period = 100};
    return plan;
}

TEST(random_programs_break_no_rule_and_leak_nothing)
{
    outcome_t sum = {0};
    uint64_t seed = first_seed;
    for (; sum.operations < wanted_operations; seed++) {
        outcome_t outcome = model_run(plan_for(seed));
        if (!outcome.sound)
            fail_msg("to see it again: tests/model/random 1 %" PRIu64, seed);
        sum.operations += outcome.operations;
        sum.allocations += outcome.allocations;
        sum.refusals += outcome.refusals;
        sum.graphs += outcome.graphs;
        sum.threads += outcome.threads;
        sum.faults += outcome.faults;
    }
    printf("seeds %" PRIu64 " to %" PRIu64 ": %" PRIu64 " operations, %" PRIu64 " blocks, %" PRIu64
           " refusals, %" PRIu64 " graphs, %" PRIu64 " threads, %" PRIu64 " faults\n",
           first_seed, seed - 1, sum.operations, sum.allocations, sum.refusals, sum.graphs,
           sum.threads, sum.faults);
    assert_true(sum.refusals < sum.allocations);
}

TEST(a_seed_repeats_its_run)
{
    plan_t plan = {.seed = 1, .eras = 4, .era_steps = 2000, .in_turn = true};
    outcome_t first = model_run(plan);
    outcome_t second = model_run(plan);
    assert_true(first.sound && second.sound);
    assert_int_equal(first.operations, second.operations);
    assert_int_equal(first.refusals, second.refusals);
}

/* ---- The judges must be able to tell. ---- */

static CUresult record_nothing(CUevent event, CUstream stream)
{
    (void)event, (void)stream;
    return CUDA_SUCCESS;
}

static CUresult wait_for_nothing(CUstream stream, CUevent event, unsigned flags)
{
    (void)flags;
    return record_nothing(event, stream);
}

static CUresult take_as_finished(CUevent event)
{
    return record_nothing(event, NULL);
}

static CUresult free_nothing(CUdeviceptr address)
{
    (void)address;
    return CUDA_SUCCESS;
}

static CUresult unmap_nothing(CUdeviceptr address, size_t size)
{
    (void)size;
    return free_nothing(address);
}

static size_t flaw;

static void break_the_pool(void)
{
    if (!freopen("/dev/null", "w", stderr))
        abort();
    sp_cuda.event_record = flaw == 0 ? record_nothing : sp_cuda.event_record;
    sp_cuda.stream_wait = flaw == 1 ? wait_for_nothing : sp_cuda.stream_wait;
    sp_cuda.event_query = flaw == 2 ? take_as_finished : sp_cuda.event_query;
    sp_cuda.event_sync = flaw == 3 ? take_as_finished : sp_cuda.event_sync;
    sp_cuda.event_destroy = flaw == 4 ? take_as_finished : sp_cuda.event_destroy;
    sp_cuda.free = flaw == 5 ? free_nothing : sp_cuda.free;
    sp_cuda.unmap = flaw == 6 ? unmap_nothing : sp_cuda.unmap;
}

TEST(a_pool_that_leaves_a_driver_call_out_is_caught)
{
    plan_t plan = {1, .eras = 12, .era_steps = 2000, .in_turn = true, .tamper = break_the_pool};
    for (flaw = 0; flaw < 7; flaw++)
        assert_false(model_run(plan).sound);
}

int main(int argc, char **argv)
{
    if (argc > 1) {
        wanted_operations = strtoull(argv[1], NULL, 10);
        first_seed = argc > 2 ? strtoull(argv[2], NULL, 10) : first_seed;
        cmocka_set_test_filter("random_*");
    }
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(random_programs_break_no_rule_and_leak_nothing),
        cmocka_unit_test(a_seed_repeats_its_run),
        cmocka_unit_test(a_pool_that_leaves_a_driver_call_out_is_caught),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
