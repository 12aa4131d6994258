/* Under the preload, dlsym still answers for its real caller. This program links no CUDA. */
#include "support/child.h"

#include <dlfcn.h>

typedef void *(*lookup_t)(void *handle, const char *name);

static const char *file_of(void *function)
{
    Dl_info info;
    return function && dladdr(function, &info) ? info.dli_fname : "nothing";
}

TEST(the_preload_is_in_place_and_has_loaded_no_driver)
{
    assert_contains(file_of(dlsym(RTLD_DEFAULT, "dlsym")), "preload");
    assert_null(dlopen("libcuda.so.1", RTLD_NOW | RTLD_NOLOAD));
}

/* Asked by the preload itself, this would skip the preload. */
TEST(next_is_next_after_the_program)
{
    assert_contains(file_of(dlsym(RTLD_NEXT, "dlsym")), "preload");
}

TEST(a_local_plugin_sees_its_own_scope)
{
    void *plugin = dlopen("tests/preload/.libs/plugin.so", RTLD_NOW | RTLD_LOCAL);
    assert_non_null(plugin);
    lookup_t lookup = (lookup_t)dlsym(plugin, "plugin_lookup");
    assert_null(dlsym(RTLD_DEFAULT, "plugin_lookup"));
    assert_ptr_equal(lookup(RTLD_DEFAULT, "plugin_lookup"), lookup);
    assert_null(lookup(RTLD_NEXT, "plugin_lookup"));
    assert_contains(file_of(lookup(RTLD_NEXT, "cuInit")), "libcuda");
    assert_contains(file_of(lookup(RTLD_DEFAULT, "cuMemAlloc_v2")), "preload");
    assert_contains(file_of(lookup(plugin, "cuMemAlloc_v2")), "preload");
    assert_null(dlerror());
}

TEST(a_failed_lookup_keeps_its_error)
{
    void *library = dlopen("libm.so.6", RTLD_NOW);
    assert_null(dlsym(library, "cuMemAlloc_v2"));
    assert_contains(dlerror(), "cuMemAlloc_v2");
    assert_null(dlsym(library, "no_such_name"));
    assert_contains(dlerror(), "no_such_name");
}

static int look_up_with_two_interposers(void)
{
    void *allocator = dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuMemAlloc_v2");
    return !dlsym(RTLD_DEFAULT, "interposer_marker") || !strstr(file_of(allocator), "preload");
}

TEST(another_interposer_and_ours_both_work)
{
    assert_ok(run_child("LD_PRELOAD=$PWD/tests/preload/.libs/interposer.so streampool run", "both",
                        "", 0));
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "both") == 0)
        return look_up_with_two_interposers();
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(the_preload_is_in_place_and_has_loaded_no_driver),
        cmocka_unit_test(next_is_next_after_the_program),
        cmocka_unit_test(a_local_plugin_sees_its_own_scope),
        cmocka_unit_test(a_failed_lookup_keeps_its_error),
        cmocka_unit_test(another_interposer_and_ours_both_work),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
