/*
 * The ledger, on made-up addresses and with no driver. Each test plays the part of the layers
 * above: it says when a fence has been recorded, and when that fence has completed.
 */
#include "base/meta.h"
#include "pool/ledger/audit.h"
#include "pool/ledger/keeper.h"
#include "pool/ledger/place.h"
#include "pool/ledger/quiet.h"
#include "pool/ledger/registry.h"
#include "pool/ledger/stats.h"
#include "pool/ledger/sweep.h"
#include "pool/pool.h"
#include "range/map.h"
#include "support/test.h"

#define SLAB (64 * SP_MIB)
#define BLOCK (4 * SP_MIB)

static sp_pool_t *pool;

static int open_pool(void **state)
{
    (void)state;
    static uint64_t start = UINT64_C(7) << 32;
    start += SLAB;
    pool = sp_pool_create(&(sp_context_t){.id = start}, 0, 80 * SP_GIB);
    assert_true(sp_map_cover(start, start + SLAB));
    sp_pool_lock(pool);
    pool->reserve.why_plain = "the test says so";
    assert_non_null(sp_slab_add(pool, (sp_plain_t){.start = start, .size = SLAB}, false));
    sp_pool_unlock(pool);
    sp_pool_publish(pool);
    sp_pool_lock(pool);
    return 0;
}

static int close_pool(void **state)
{
    (void)state;
    const char *broken = sp_pool_is_retired(pool) ? NULL : sp_audit_at_rest(pool);
    sp_pool_unlock(pool);
    sp_registry_retire(pool);
    assert_sound(broken);
    return 0;
}

#define LEDGER_TEST(name) cmocka_unit_test_setup_teardown(name, open_pool, close_pool)

/* The arguments are the bytes that are expected to be live, cached in arenas, and pending. */
#define assert_bytes(live, cached, pending)                                                        \
    do {                                                                                           \
        assert_sound(sp_audit_at_rest(pool));                                                      \
        assert_int_equal(sp_stats_collect(pool).live_bytes, live);                                 \
        assert_int_equal(pool->totals.cached_in_arenas, cached);                                   \
        assert_int_equal(sp_stats_collect(pool).pending_bytes, pending);                           \
    } while (0)

static sp_arena_t *open_arena(void)
{
    return sp_arena_open(pool, (sp_stream_t){.kind = STREAMPOOL_ARENA_THREAD});
}

static sp_range_t *issue(void)
{
    uint64_t address = 0;
    assert_ok(
        sp_reserve_issue(pool, (sp_shape_t){BLOCK, SP_GRAIN, .plain = false}, false, &address));
    return sp_map_find(address);
}

static sp_claim_t claim(sp_range_t *block)
{
    return (sp_claim_t){block, atomic_exchange(&block->origin, NULL)};
}

static sp_batch_t *hand_back(sp_arena_t *arena)
{
    sp_batch_t *batch = sp_batch_open(pool, &arena->batches);
    sp_parcel_pack_all(&batch->parcel, arena);
    batch->recorded = batch->can_be_taken_over = true;
    return batch;
}

static void complete(const sp_batch_t *batch)
{
    sp_batch_complete_through(pool, batch->list, batch->serial);
}

static void sweep(void)
{
    sp_sweep_end(pool, sp_sweep_begin(pool));
}

/* ---- Streams ---- */

TEST(a_byte_goes_from_live_to_cached_to_pending_to_the_reserve)
{
    sp_arena_t *arena = open_arena();
    sp_range_t *block = issue();
    assert_bytes(BLOCK, 0, 0);
    assert_ok(sp_place_in_arena(claim(block), arena));
    assert_bytes(0, BLOCK, 0);
    sp_batch_t *batch = hand_back(arena);
    assert_bytes(0, 0, BLOCK);
    complete(batch);
    assert_bytes(0, 0, 0);
    assert_true(sp_slab_is_idle(pool, sp_slab_at(pool->slabs.all.next)));
}

TEST(a_fence_releases_the_batches_before_it_and_none_after)
{
    sp_arena_t *arena = open_arena();
    sp_batch_t *batches[3];
    for (size_t i = 0; i < SP_COUNT(batches); i++) {
        assert_ok(sp_place_in_arena(claim(issue()), arena));
        batches[i] = hand_back(arena);
    }
    complete(batches[1]);
    assert_bytes(0, 0, BLOCK);
    assert_ptr_equal(sp_batch_oldest_recorded(&arena->batches), batches[2]);
}

TEST(a_batch_with_no_fence_is_on_offer_only_to_its_own_stream)
{
    sp_arena_t *arena = open_arena();
    assert_ok(sp_place_in_arena(claim(issue()), arena));
    sp_parcel_pack_all(&sp_batch_open(pool, &arena->batches)->parcel, arena);
    assert_null(sp_batch_find_range(pool, BLOCK, true));
    assert_int_equal(sp_batch_take_back(arena), BLOCK);
    assert_bytes(0, BLOCK, 0);
}

TEST(a_block_with_uses_waits_for_a_fence_on_every_stream)
{
    sp_arena_t *freeing = open_arena();
    sp_arena_t *using = open_arena();
    sp_range_t *block = issue();
    assert_ok(sp_use_add(block, using));
    assert_ok(sp_place_in_arena(claim(block), freeing));
    complete(hand_back(freeing));
    assert_bytes(0, 0, BLOCK);

    sp_batch_t *batch = hand_back(using);
    assert_int_equal(sp_batch_take_back(using), 0);
    complete(batch);
    assert_bytes(0, 0, 0);
}

TEST(a_free_into_a_closed_arena_joins_the_farewell_until_that_completes)
{
    sp_arena_t *arena = open_arena();
    sp_batch_t *farewell = hand_back(arena);
    farewell->farewell = true;
    arena->life = SP_LIFE_CLOSED;
    assert_ok(sp_place_in_arena(claim(issue()), arena));
    assert_bytes(0, 0, BLOCK);
    complete(farewell);
    assert_ok(sp_place_in_arena(claim(issue()), arena));
    assert_bytes(0, 0, 0);
}

/* ---- Whole contexts ---- */

TEST(a_sweep_gathers_what_is_cached_batched_parked_and_deferred)
{
    sp_arena_t *running = open_arena();
    sp_arena_t *parked = open_arena();
    parked->life = SP_LIFE_PARKED;
    issue();
    assert_ok(sp_place_in_arena(claim(issue()), running));
    hand_back(running);
    assert_ok(sp_place_in_arena(claim(issue()), running));
    assert_ok(sp_place_in_arena(claim(issue()), parked));
    assert_ok(sp_place_deferred(claim(issue())));
    assert_bytes(BLOCK, 2 * BLOCK, 2 * BLOCK);
    sweep();
    assert_bytes(BLOCK, 0, 0);
}

TEST(a_sweep_leaves_what_was_freed_during_its_wait)
{
    sp_arena_t *arena = open_arena();
    uint64_t last_serial = sp_sweep_begin(pool);
    assert_ok(sp_place_in_arena(claim(issue()), arena));
    hand_back(arena);
    assert_ok(sp_place_deferred(claim(issue())));
    sp_sweep_end(pool, last_serial);
    assert_bytes(0, 0, 2 * BLOCK);
}

TEST(a_lent_block_outlasts_a_sweep_until_its_last_loan_ends)
{
    sp_range_t *block = issue();
    sp_use_t *first = sp_use_lend(block);
    sp_use_t *second = sp_use_lend(block);
    sp_place_awaited(claim(block));
    sp_use_end_loan(pool, first);
    sweep();
    assert_bytes(0, 0, BLOCK);
    sp_use_end_loan(pool, second);
    assert_bytes(0, 0, 0);
}

TEST(a_slab_that_the_driver_would_not_take_is_the_pools_again)
{
    sp_slab_t *slab = sp_slab_at(pool->slabs.all.next);
    sp_slab_set_aside(pool, slab);
    assert_int_equal(sp_totals_in_reserve(pool), 0);
    sp_slab_finish_return(pool, slab, false);
    assert_bytes(0, 0, 0);
    assert_int_equal(sp_totals_in_reserve(pool), SLAB);
}

TEST(retiring_forgets_live_blocks_too)
{
    uint64_t address = sp_range_start(issue());
    assert_ok(sp_place_deferred(claim(issue())));
    sp_pool_unlock(pool);
    sp_registry_retire(pool);
    sp_pool_lock(pool);
    assert_null(sp_map_find(address));
    assert_int_equal(pool->slabs.bytes, 0);
}

/* ---- Plain blocks ---- */

/* NULL if the ledger would rather have a new slab. */
static sp_range_t *issue_plain(uint64_t size, uint64_t on_device)
{
    uint64_t address = 0;
    pool->allowance.on_device = on_device;
    return sp_reserve_issue(pool, sp_shape_plain(size), false, &address) ? NULL
                                                                         : sp_map_find(address);
}

TEST(a_plain_block_splits_a_slab_only_within_a_sixteenth)
{
    assert_null(issue_plain(SLAB / 2, 16 * SLAB - 1));
    assert_null(issue_plain(SP_KIB, 16 * SLAB)); /* it would pin far more than itself */
    sp_range_t *block = issue_plain(SLAB / 2, 16 * SLAB);
    assert_int_equal(pool->slabs.strandable_bytes, SLAB);
    sp_place_awaited(claim(block));
    assert_int_equal(pool->slabs.strandable_bytes, 0);
}

TEST(the_rest_of_a_whole_slab_serves_no_block_and_counts_beyond_the_last_page)
{
    sp_range_t *block = issue_plain(SLAB - SP_MIB, 0);
    assert_null(issue_plain(SP_KIB, 16 * SLAB));
    assert_int_equal(pool->slabs.strandable_bytes, 0);
    sp_place_awaited(claim(block));

    assert_null(issue_plain(SLAB - 5 * SP_MIB, 0));
    assert_non_null(issue_plain(SLAB - 5 * SP_MIB, SLAB));
    assert_int_equal(pool->slabs.strandable_bytes, 4 * SP_MIB);
    assert_bytes(SLAB - 5 * SP_MIB, 0, 0);
}

/* ---- Captures ---- */

TEST(a_lane_reuses_its_own_blocks_and_loose_ones_only_after_a_join)
{
    sp_shape_t shape = {BLOCK, SP_GRAIN, .plain = false};
    sp_capture_t *capture = sp_capture_open(pool);
    sp_lane_t *lane = sp_capture_add_lane(capture, CU_STREAM_PER_THREAD);
    sp_range_t *block = issue();
    uint64_t address = sp_range_start(block);
    sp_place_in_capture(claim(block), capture, lane);
    assert_int_equal(sp_capture_issue(capture, lane, shape), address);

    sp_place_in_capture(claim(sp_map_find(address)), capture, NULL);
    assert_int_equal(sp_capture_issue(capture, lane, shape), 0);
    sp_capture_gather(capture, lane);
    assert_int_equal(sp_capture_issue(capture, lane, shape), address);
    sp_keeper_drop(capture);
}

TEST(a_capture_holds_its_memory_through_sweeps_until_its_last_keeper_goes)
{
    sp_capture_t *capture = sp_capture_open(pool);
    sp_keeper_add(capture);
    sp_range_t *older = issue();
    assert_non_null(sp_use_in_graph(older, capture));
    sp_place_awaited(claim(older));
    sp_place_in_capture(claim(issue()), capture, NULL);
    sp_keeper_drop(capture);
    sweep();
    assert_bytes(0, 0, 2 * BLOCK);

    sp_keeper_drop(capture);
    assert_bytes(0, 0, 2 * BLOCK); /* the graph is not known to be gone, so it may be running */
    sweep();
    assert_bytes(0, 0, 0);
}

/* A graph in which node 1 forks into nodes 2 and 3, and node 4 joins those two. */
static streampool_status_t list_diamond(CUgraphNode node, CUgraphNode **parents, size_t *count)
{
    static const uintptr_t edges[][2] = {[2] = {1}, [3] = {1}, [4] = {2, 3}};
    *parents = sp_meta_alloc(2 * sizeof(CUgraphNode));
    for (*count = 0; *count < 2 && edges[(uintptr_t)node][*count]; ++*count)
        (*parents)[*count] = sp_as_pointer(edges[(uintptr_t)node][*count]);
    return STREAMPOOL_SUCCESS;
}

static bool follows(uintptr_t earlier, uintptr_t later)
{
    CUgraphNode nodes[] = {sp_as_pointer(earlier), sp_as_pointer(later)};
    sp_ancestry_t ancestry = {0};
    bool result = false;
    for (size_t i = 0; i < SP_COUNT(nodes); i++) {
        sp_graph_place_t place = {.parents = &nodes[i], .parent_count = 1};
        assert_ok(sp_ancestry_move(&ancestry, &place, list_diamond, &result));
    }
    sp_ancestry_clear(&ancestry);
    return result;
}

TEST(order_in_a_graph_is_read_from_its_edges)
{
    assert_true(follows(2, 2));
    assert_true(follows(1, 4));
    assert_true(follows(3, 4));
    assert_false(follows(2, 3));
    assert_false(follows(4, 1));
}

/* ---- The audit ---- */

/* Counts the looks up to the next that is due, at which half of the pages go. */
static unsigned looks_until_pages_go(void)
{
    unsigned looks = 1;
    while (!sp_patience_has_run_out(pool))
        looks++;
    pool->pages.bytes /= 2;
    sp_patience_note_return(pool, 2 * pool->pages.bytes);
    return looks;
}

TEST(a_pool_is_patient_from_when_its_pages_come_back_until_they_stay_away)
{
    pool->pages.bytes = SP_GIB;
    assert_int_equal(looks_until_pages_go(), 1);
    assert_int_equal(looks_until_pages_go(), 1);
    pool->pages.bytes = SP_GIB;
    assert_int_equal(looks_until_pages_go(), 10);
    assert_int_equal(looks_until_pages_go(), 10);
    assert_int_equal(looks_until_pages_go(), 1);
    pool->pages.bytes = 0;
}

TEST(the_audit_notices_lost_bytes_and_wrong_totals)
{
    sp_claim_t lost = claim(issue());
    assert_non_null(sp_audit_at_rest(pool));
    assert_ok(sp_place_deferred(lost));
    pool->totals.pending--;
    assert_non_null(sp_audit(pool));
    pool->totals.pending++;
}

TEST(a_busy_arena_is_quiet_only_after_a_longer_pause)
{
    sp_arena_t *arena = open_arena();
    sp_budget_count_refill(arena, BLOCK);
    arena->budget.fences = 100;
    arena->last_active_at = INT64_MAX / 2; /* so that no time passes */
    pool->totals.refills += 100;
    sp_quiet_defer(pool, false);
    assert_true(arena->budget.admitted);
    pool->totals.refills++;
    sp_quiet_defer(pool, false);
    assert_false(arena->budget.admitted);
}

TEST(new_pages_restart_a_budget_only_while_the_demand_rises)
{
    sp_arena_t *arena = open_arena();
    sp_budget_count_refill(arena, BLOCK);
    sp_budget_count_refill(open_arena(), BLOCK);
    sp_ceiling_note_demand(pool, SP_GIB);
    pool->totals.allocations += 100000;
    arena->budget.limit = SP_GIB;
    sp_ceiling_note_demand(pool, SP_GIB + SP_MIB);
    sp_budget_count_growth(pool, true);
    assert_int_equal(arena->budget.limit, SP_GIB);
    sp_ceiling_note_demand(pool, 2 * SP_GIB);
    sp_budget_count_growth(pool, true);
    assert_in_range(arena->budget.limit, 1, pool->budgets.base);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        LEDGER_TEST(a_byte_goes_from_live_to_cached_to_pending_to_the_reserve),
        LEDGER_TEST(a_fence_releases_the_batches_before_it_and_none_after),
        LEDGER_TEST(a_batch_with_no_fence_is_on_offer_only_to_its_own_stream),
        LEDGER_TEST(a_block_with_uses_waits_for_a_fence_on_every_stream),
        LEDGER_TEST(a_free_into_a_closed_arena_joins_the_farewell_until_that_completes),
        LEDGER_TEST(a_sweep_gathers_what_is_cached_batched_parked_and_deferred),
        LEDGER_TEST(a_sweep_leaves_what_was_freed_during_its_wait),
        LEDGER_TEST(a_lent_block_outlasts_a_sweep_until_its_last_loan_ends),
        LEDGER_TEST(a_slab_that_the_driver_would_not_take_is_the_pools_again),
        LEDGER_TEST(retiring_forgets_live_blocks_too),
        LEDGER_TEST(a_plain_block_splits_a_slab_only_within_a_sixteenth),
        LEDGER_TEST(the_rest_of_a_whole_slab_serves_no_block_and_counts_beyond_the_last_page),
        LEDGER_TEST(a_lane_reuses_its_own_blocks_and_loose_ones_only_after_a_join),
        LEDGER_TEST(a_capture_holds_its_memory_through_sweeps_until_its_last_keeper_goes),
        cmocka_unit_test(order_in_a_graph_is_read_from_its_edges),
        LEDGER_TEST(a_busy_arena_is_quiet_only_after_a_longer_pause),
        LEDGER_TEST(new_pages_restart_a_budget_only_while_the_demand_rises),
        LEDGER_TEST(a_pool_is_patient_from_when_its_pages_come_back_until_they_stay_away),
        LEDGER_TEST(the_audit_notices_lost_bytes_and_wrong_totals),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
