/* A driver-API program that runs under the preload and looks at the pool beneath it. */
#include "support/device.h"
#include "support/shell.h"

#include <dlfcn.h>
#include <streampool/streampool.h>

typedef CUresult (*resolver_v1_t)(const char *, void **, int, cuuint64_t);
typedef CUresult (*allocator_t)(CUdeviceptr *, size_t);

static bool is_pooled(CUdeviceptr address)
{
    return streampool_query(sp_as_pointer(address), NULL, NULL) == STREAMPOOL_SUCCESS;
}

static void assert_pools(void *function)
{
    CUdeviceptr block = 0;
    assert_ok(((allocator_t)function)(&block, KIB));
    assert_true(is_pooled(block));
    assert_ok(cuMemFree(block));
    assert_false(is_pooled(block));
}

static void *driver(void)
{
    return dlopen("libcuda.so.1", RTLD_NOW);
}

static bool is_the_drivers(void *function)
{
    Dl_info info;
    return dladdr(function, &info) && strstr(info.dli_fname, "libcuda.so");
}

static void *resolve(const char *name, int version, cuuint64_t flags)
{
    void *function = &function;
    assert_ok(cuGetProcAddress(name, &function, version, flags, NULL));
    return function;
}

TEST(every_road_to_the_allocator_leads_to_the_pool)
{
    assert_pools((void *)cuMemAlloc);
    assert_pools(dlsym(RTLD_DEFAULT, "cuMemAlloc_v2"));
    assert_pools(dlsym(driver(), "cuMemAlloc_v2"));
    assert_pools(resolve("cuMemAlloc", 3020, 0));
    assert_pools(resolve("cuMemAlloc", 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM));
}

TEST(the_resolver_is_hooked_in_both_abis_even_through_itself)
{
    void *function = NULL;
    resolver_v1_t old = (resolver_v1_t)dlsym(driver(), "cuGetProcAddress");
    assert_ptr_equal(resolve("cuGetProcAddress", 11030, 0), old);
    assert_ok(old("cuMemAlloc", &function, 11030, 0));
    assert_pools(function);
    assert_ok(old("cuGetProcAddress", &function, 12000, 0));
    assert_ptr_equal(function, dlsym(driver(), "cuGetProcAddress_v2"));
    assert_false(is_the_drivers(function));
}

TEST(only_exact_functions_are_swapped)
{
    CUdriverProcAddressQueryResult found = CU_GET_PROC_ADDRESS_SUCCESS;
    void *function = &function;
    assert_ok(cuGetProcAddress("", &function, 12000, 0, &found));
    assert_null(function);
    assert_int_equal(found, CU_GET_PROC_ADDRESS_SYMBOL_NOT_FOUND);
    assert_null(resolve("cuMemFreeAsync", 3000, 0));
    assert_true(is_the_drivers(resolve("cuMemAlloc", 2000, 0)));
    assert_true(is_the_drivers(dlsym(driver(), "cuMemAlloc")));
    assert_true(is_the_drivers(resolve("cuDriverGetVersion", 12000, 0)));

    void *legacy = resolve("cuMemFreeAsync", 12000, CU_GET_PROC_ADDRESS_LEGACY_STREAM);
    void *ptsz = resolve("cuMemFreeAsync", 12000, CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM);
    assert_ptr_equal(legacy, dlsym(RTLD_DEFAULT, "cuMemFreeAsync"));
    assert_ptr_equal(ptsz, dlsym(RTLD_DEFAULT, "cuMemFreeAsync_ptsz"));
    assert_ptr_not_equal(legacy, ptsz);
}

static size_t range_size_for(const char *module, CUdeviceptr address, void **allocator)
{
    void *plugin = dlopen(module, RTLD_NOW | RTLD_LOCAL);
    assert_non_null(plugin);
    void *(*lookup)(void *, const char *) =
        (void *(*)(void *, const char *))dlsym(plugin, "plugin_lookup");
    *allocator = lookup(RTLD_DEFAULT, "cuMemAlloc_v2");
    assert_ptr_equal(lookup(driver(), "cuMemAlloc_v2"), *allocator);
    return ((size_t(*)(CUdeviceptr))dlsym(plugin, "plugin_range_size"))(address);
}

TEST(ucx_alone_gets_the_real_driver_and_sees_slabs)
{
    CUdeviceptr block = address_of(device_alloc(KIB));
    void *allocator = NULL;
    assert_int_equal(range_size_for("tests/preload/.libs/plugin.so", block, &allocator), KIB);
    assert_false(is_the_drivers(allocator));
    assert_int_equal(range_size_for("tests/preload/.libs/libuct_fake.so", block, &allocator),
                     16 * MIB);
    assert_true(is_the_drivers(allocator));
}

TEST(a_slab_that_the_programs_ucx_exported_goes_only_as_a_last_resort)
{
    streampool_stats_t stats;
    void *plugin = dlopen("tests/preload/.libs/libuct_fake.so", RTLD_NOW);
    CUdeviceptr block = address_of(device_alloc(16 * MIB));
    assert_ok(((int (*)(CUdeviceptr))dlsym(plugin, "plugin_export"))(block));
    assert_ok(cuMemFree(block));
    assert_ok(streampool_trim(0));
    assert_ok(streampool_get_stats(&stats, sizeof stats));
    assert_int_equal(stats.exported_bytes, 16 * MIB);
    assert_int_equal(stats.reserved_bytes, 16 * MIB);

    assert_ok(streampool_set_option("max_size", "20MiB"));
    assert_non_null(device_alloc(20 * MIB));
    assert_ok(streampool_set_option("max_size", NULL));
    assert_ok(streampool_get_stats(&stats, sizeof stats));
    assert_int_equal(stats.exported_bytes, 0);
}

static int load_ucx(void)
{
    void *plugin = dlopen("tests/preload/.libs/libuct_fake.so", RTLD_NOW);
    return !plugin || ((size_t(*)(CUdeviceptr))dlsym(plugin, "plugin_range_size"))(0) != 0;
}

TEST(ucx_in_reloc_mode_gets_a_warning)
{
    assert_contains(shell(0, "UCX_MEM_CUDA_HOOK_MODE=reloc tests/preload/hooks ucx"),
                    "past the pool");
    assert_string_equal(shell(0, "tests/preload/hooks ucx"), "");
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "ucx") == 0)
        return load_ucx();
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(every_road_to_the_allocator_leads_to_the_pool),
        DEVICE_TEST(the_resolver_is_hooked_in_both_abis_even_through_itself),
        DEVICE_TEST(only_exact_functions_are_swapped),
        DEVICE_TEST(ucx_alone_gets_the_real_driver_and_sees_slabs),
        DEVICE_TEST(a_slab_that_the_programs_ucx_exported_goes_only_as_a_last_resort),
        DEVICE_TEST(ucx_in_reloc_mode_gets_a_warning),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
