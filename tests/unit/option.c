#include "base/option.h"

#include "support/test.h"

#include <stdlib.h>

static const char *value_of(const char *name)
{
    static char value[STREAMPOOL_OPTION_VALUE_MAX];
    assert_ok(streampool_get_option(name, value, sizeof value));
    return value;
}

/* First, since the environment is read once. */
TEST(reads_the_environment_and_ignores_a_bad_value)
{
    setenv("STREAMPOOL_MAX_SIZE", "50%", 1);
    setenv("STREAMPOOL_SLAB_SIZE", "lots", 1);
    setenv("STREAMPOOL_ARENA_SIZE", "", 1);
    assert_false(sp_options_load());
    assert_int_equal(sp_option_bytes(SP_OPTION_MAX_SIZE, 80 * SP_GIB), 40 * SP_GIB);
    assert_string_equal(value_of("slab_size"), sp_option_describe(SP_OPTION_SLAB_SIZE)->fallback);
    assert_string_equal(value_of("arena_size"), sp_option_describe(SP_OPTION_ARENA_SIZE)->fallback);
}

TEST(every_option_takes_back_its_own_value)
{
    size_t count = 0;
    for (const char *name; (name = streampool_option_name(count)); count++)
        assert_ok(streampool_set_option(name, value_of(name)));
    assert_int_equal(count, SP_OPTION_COUNT);
}

TEST(null_restores_the_default)
{
    assert_ok(streampool_set_option("Max-Size", " 2 GiB "));
    assert_string_equal(value_of("max_size"), "2 GiB");
    assert_ok(streampool_set_option("max_size", NULL));
    assert_string_equal(value_of("max_size"), "unlimited");
}

TEST(switches_take_the_usual_words)
{
    static const char *const words[] = {"0", "1", "off", "ON", "no", "Yes", "false", "true"};
    for (size_t i = 0; i < SP_COUNT(words); i++) {
        assert_ok(streampool_set_option("stats", words[i]));
        assert_int_equal(sp_option_is_on(SP_OPTION_STATS), i % 2);
    }
    assert_ok(streampool_set_option("stats", NULL));
}

TEST(a_bad_value_names_the_option_and_the_cause_and_changes_nothing)
{
    static const char *const cases[][3] = {
        {"max_size", "2 furlongs", "unit"},     {"max_size", "0", "unlimited"},
        {"initial_size", "unlimited", "limit"}, {"stats", "maybe", "on|off"},
        {"log", "loud", "off|warn|info|debug"}, {"driver", " ", "empty"},
    };
    for (size_t i = 0; i < SP_COUNT(cases); i++) {
        char before[STREAMPOOL_OPTION_VALUE_MAX];
        assert_ok(streampool_get_option(cases[i][0], before, sizeof before));
        assert_int_equal(streampool_set_option(cases[i][0], cases[i][1]),
                         STREAMPOOL_ERROR_INVALID_VALUE);
        for (size_t part = 0; part < 3; part++)
            assert_contains(streampool_last_error(), cases[i][part]);
        assert_string_equal(value_of(cases[i][0]), before);
    }
}

TEST(a_misspelt_name_gets_a_suggestion)
{
    static const char *const cases[][2] = {{"max_szie", "did you mean max_size?"},
                                           {"maxsize", "did you mean max_size?"},
                                           {"initial_pool_size", "did you mean initial_size?"},
                                           {"stat", "did you mean stats?"}};
    for (size_t i = 0; i < SP_COUNT(cases); i++) {
        assert_int_equal(streampool_set_option(cases[i][0], "1"), STREAMPOOL_ERROR_UNKNOWN_OPTION);
        assert_contains(streampool_last_error(), cases[i][1]);
    }
    assert_int_equal(streampool_set_option("quux", "1"), STREAMPOOL_ERROR_UNKNOWN_OPTION);
    assert_string_equal(streampool_last_error(), "'quux' is not an option");
}

TEST(refuses_what_does_not_fit)
{
    static char huge[100000];
    memset(huge, '1', sizeof huge - 1);
    assert_int_equal(streampool_set_option("driver", huge), STREAMPOOL_ERROR_INVALID_VALUE);
    assert_contains(streampool_last_error(), "longer than 1023");
    assert_int_equal(streampool_set_option(huge, "1"), STREAMPOOL_ERROR_UNKNOWN_OPTION);
    assert_int_equal(streampool_set_option(NULL, "1"), STREAMPOOL_ERROR_INVALID_ARGUMENT);

    char small[4] = "old";
    assert_int_equal(streampool_get_option("driver", small, sizeof small),
                     STREAMPOOL_ERROR_INVALID_ARGUMENT);
    assert_string_equal(small, "old");
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reads_the_environment_and_ignores_a_bad_value),
        cmocka_unit_test(every_option_takes_back_its_own_value),
        cmocka_unit_test(null_restores_the_default),
        cmocka_unit_test(switches_take_the_usual_words),
        cmocka_unit_test(a_bad_value_names_the_option_and_the_cause_and_changes_nothing),
        cmocka_unit_test(a_misspelt_name_gets_a_suggestion),
        cmocka_unit_test(refuses_what_does_not_fit),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
