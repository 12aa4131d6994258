/* The heap, the cache and the map, on made-up addresses. */
#include "range/cache.h"
#include "range/map.h"
#include "range/row.h"
#include "support/test.h"

#include <stdlib.h>

/* Just below the end of one of the map's zones, so that chains cross it. */
#define BASE ((UINT64_C(5) << 32) - 64 * SP_MIB)

static sp_cache_t cache;
static sp_heap_t *const fine = &cache.heaps[SP_TIER_FINE];
static sp_heap_t other;
static sp_range_t *first;

static void start_chain(uint64_t size)
{
    cache = (sp_cache_t){.bytes = size, .heaps[0].stock = fine->stock};
    other = (sp_heap_t){.stock = other.stock};
    assert_true(sp_map_cover(BASE, BASE + size));
    first = sp_stock_take(&fine->stock);
    sp_range_begin_chain(first, BASE, size);
    sp_heap_insert(fine, first);
}

static sp_range_t *take(uint64_t size, uint64_t alignment)
{
    sp_range_t *range = alignment == SP_GRAIN ? sp_cache_unshelve(&cache, size) : NULL;
    size = sp_cache_round(size);
    if (!range && (range = sp_cache_find(&cache, size + alignment - SP_GRAIN)))
        range = sp_cache_carve(&cache, range, size, alignment);
    if (range)
        SP_STORE(range->origin, &cache);
    return range;
}

static sp_range_t *let_go(sp_range_t *range)
{
    SP_STORE(range->origin, NULL);
    return range;
}

TEST(classes_waste_under_a_quarter_and_large_sizes_under_a_grain)
{
    for (uint64_t size = 1; size < 3 * SP_MIB; size += 1 + size / 300) {
        uint64_t rounded = sp_cache_round(size);
        assert_int_equal(rounded % SP_GRAIN, 0);
        assert_in_range(rounded - size, 0, sp_max(SP_GRAIN - 1, size > SP_MIB ? 0 : size / 4));
        if (size <= SP_CACHE_SMALL)
            assert_int_equal(sp_cache_class(size), sp_cache_class(rounded));
    }
    assert_int_equal(sp_cache_class(SP_CACHE_SMALL), SP_CACHE_CLASSES - 1);
}

TEST(finds_a_fit_that_hides_behind_a_smaller_range_in_its_bin)
{
    start_chain(8 * SP_MIB + 3 * SP_GRAIN);
    sp_range_t *fits = take(4 * SP_MIB + 2 * SP_GRAIN, SP_GRAIN);
    sp_range_t *wall = take(1, SP_GRAIN);
    sp_range_t *smaller = take(4 * SP_MIB, SP_GRAIN);
    sp_cache_put(&cache, let_go(fits));
    sp_cache_put(&cache, let_go(smaller));
    assert_ptr_equal(sp_cache_find(&cache, 4 * SP_MIB + SP_GRAIN), fits);
    assert_null(sp_cache_find(&cache, 4 * SP_MIB + 3 * SP_GRAIN));
    assert_null(sp_cache_find(&cache, 2 * SP_RANGE_LIMIT));
    let_go(wall);
}

/* Cuts a chain into parts of 2 MiB: c is cached, o is in the other heap, and x is live. */
static void lay_out(const char *plan, sp_range_t **parts)
{
    start_chain(strlen(plan) * 2 * SP_MIB);
    for (size_t i = 0; plan[i]; i++)
        parts[i] = take(2 * SP_MIB, SP_GRAIN);
    for (size_t i = 0; plan[i]; i++) {
        if (plan[i] == 'c')
            sp_cache_put(&cache, let_go(parts[i]));
        else if (plan[i] == 'o')
            sp_heap_insert(&other, let_go(parts[i]));
        else
            let_go(parts[i]);
    }
}

static sp_range_t *best_row(uint64_t mebibytes)
{
    return sp_row_find(&cache, SP_TIER_FINE, &other, mebibytes * SP_MIB, SP_GRAIN, SP_MIB).first;
}

TEST(the_best_fit_counts_a_row_in_two_heaps_as_one_range)
{
    sp_range_t *parts[16];
    lay_out("ococoxooxcccx", parts);
    assert_ptr_equal(best_row(2), parts[6]);
    assert_ptr_equal(best_row(5), parts[9]);
    assert_ptr_equal(best_row(7), parts[0]);
    assert_null(best_row(11));
}

TEST(joining_a_row_takes_no_more_than_is_needed)
{
    sp_range_t *parts[8];
    lay_out("ocooocx", parts);
    sp_row_t row = sp_row_find(&cache, SP_TIER_FINE, &other, 7 * SP_MIB, SP_GRAIN, 0);
    assert_true(sp_row_join(&cache, &other, row, 7 * SP_MIB));
    assert_int_equal(sp_range_size(row.first), 7 * SP_MIB);
    assert_int_equal(other.bytes, 3 * SP_MIB);
    assert_sound(sp_cache_check(&cache));
    assert_sound(sp_heap_check(&other));
}

TEST(eviction_leaves_the_origins_holes_and_a_lot)
{
    start_chain(64 * SP_MIB);
    sp_range_t *hole = take(2 * SP_MIB, SP_GRAIN);
    sp_range_t *live = take(2 * SP_MIB, SP_GRAIN);
    sp_cache_put(&cache, let_go(hole));

    sp_range_t *evicted =
        sp_cache_evict(&cache, (sp_keep_t){&cache, 4 * SP_MIB, sp_range_end(live), SP_MIB, 0});
    assert_int_equal(sp_range_size(evicted), 59 * SP_MIB);
    assert_null(evicted->next);
    assert_int_equal(cache.bytes, 3 * SP_MIB);
    assert_sound(sp_cache_check(&cache));
    assert_ptr_equal(sp_cache_evict(&cache, (sp_keep_t){&other, .hole_size = 4 * SP_MIB}), hole);
    assert_int_equal(cache.bytes, 0);
    let_go(live);
}

TEST(eviction_can_leave_the_largest_ranges)
{
    sp_range_t *parts[8];
    lay_out("ccxcxccc", parts);
    assert_non_null(sp_cache_evict(&cache, (sp_keep_t){.bytes = 7 * SP_MIB}));
    assert_int_equal(cache.bytes, 6 * SP_MIB);
    assert_true(sp_heap_has(fine, parts[5]));
}

TEST(well_stocked_shelves_are_merged_only_by_a_thorough_search)
{
    sp_range_t *parts[20];
    start_chain(SP_COUNT(parts) * SP_MIB);
    for (size_t i = 0; i < SP_COUNT(parts); i++)
        parts[i] = take(SP_MIB, SP_GRAIN);
    for (size_t i = 0; i < SP_COUNT(parts); i++)
        sp_cache_put(&cache, let_go(parts[i]));
    assert_null(sp_cache_find(&cache, SP_KIB));
    assert_null(sp_row_find(&cache, SP_TIER_FINE, &other, SP_KIB, SP_GRAIN, SP_MIB).first);
    assert_ptr_equal(sp_row_find(&cache, SP_TIER_FINE, &other, SP_KIB, SP_GRAIN, 0).first, first);
}

static void check_lookups(const sp_range_t *range)
{
    assert_ptr_equal(sp_map_find(sp_range_start(range)), range);
    assert_null(sp_map_find(sp_range_start(range) + 1));
    assert_ptr_equal(sp_map_find_below(sp_range_end(range) - 1, BASE), range);
}

TEST(random_use_keeps_every_invariant_and_merges_back_to_one_range)
{
    static sp_range_t *live[200];
    unsigned short seed[3] = {1, 2, 3};
    start_chain(128 * SP_MIB);
    for (int step = 0; step < 30000; step++) {
        sp_range_t **slot = &live[(size_t)nrand48(seed) % SP_COUNT(live)];
        uint64_t size = 1 + (uint64_t)nrand48(seed) % (UINT64_C(256) << nrand48(seed) % 16);
        uint64_t alignment = SP_GRAIN << (step % 7 ? 0 : nrand48(seed) % 12);
        if (*slot) {
            uint64_t start = sp_range_start(*slot);
            check_lookups(*slot);
            sp_cache_put(&cache, let_go(*slot));
            assert_null(sp_map_find(start));
        }
        if ((*slot = take(size, alignment))) {
            assert_int_equal(sp_range_start(*slot) % alignment, 0);
            assert_int_equal(sp_range_size(*slot), sp_cache_round(size));
        }
        assert_sound(sp_cache_check(&cache));
    }
    for (size_t i = 0; i < SP_COUNT(live); i++)
        if (live[i])
            sp_cache_put(&cache, let_go(live[i]));
    assert_ptr_equal(sp_cache_find(&cache, 128 * SP_MIB), first);
    assert_true(sp_heap_has_chain(fine, first));
}

TEST(the_map_takes_any_address)
{
    start_chain(SP_MIB);
    sp_range_t *range = take(1, SP_GRAIN);
    assert_null(sp_map_find(0));
    assert_null(sp_map_find(UINT64_MAX));
    assert_null(sp_map_find(BASE + (UINT64_C(1) << SP_MAP_ADDRESS_BITS)));
    assert_false(sp_map_cover(UINT64_C(1) << 56, (UINT64_C(1) << 56) + SP_MIB));
    let_go(range);
}

TEST(a_chain_is_free_until_a_range_is_live_wherever_its_ranges_are)
{
    start_chain(8 * SP_MIB);
    sp_range_t *shelved = take(SP_KIB, SP_GRAIN);
    sp_range_t *live = take(SP_KIB, SP_GRAIN);
    sp_cache_put(&cache, let_go(shelved));
    assert_false(sp_range_chain_is_free(first, BASE + 8 * SP_MIB));
    sp_heap_insert(&other, let_go(live));
    assert_true(sp_range_chain_is_free(first, BASE + 8 * SP_MIB));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(classes_waste_under_a_quarter_and_large_sizes_under_a_grain),
        cmocka_unit_test(finds_a_fit_that_hides_behind_a_smaller_range_in_its_bin),
        cmocka_unit_test(the_best_fit_counts_a_row_in_two_heaps_as_one_range),
        cmocka_unit_test(joining_a_row_takes_no_more_than_is_needed),
        cmocka_unit_test(eviction_leaves_the_origins_holes_and_a_lot),
        cmocka_unit_test(eviction_can_leave_the_largest_ranges),
        cmocka_unit_test(well_stocked_shelves_are_merged_only_by_a_thorough_search),
        cmocka_unit_test(random_use_keeps_every_invariant_and_merges_back_to_one_range),
        cmocka_unit_test(a_chain_is_free_until_a_range_is_live_wherever_its_ranges_are),
        cmocka_unit_test(the_map_takes_any_address),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
