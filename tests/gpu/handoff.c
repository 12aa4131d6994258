/* Memory that a preloaded process has freed reaches another process, with default options. */
#include "support/child.h"
#include "support/device.h"

#include <unistd.h>

static size_t share_of_device(size_t percent)
{
    size_t total = 0;
    EXPECT_OK(cuDeviceTotalMem(&total, 0));
    return total / 100 * percent;
}

static int take_most_of_the_device(void)
{
    CUdeviceptr address = 0;
    return device_setup(NULL) ? 255 : cuMemAlloc(&address, share_of_device(80)) != CUDA_SUCCESS;
}

TEST(a_second_process_gets_what_an_idle_one_has_freed)
{
    void *blocks[17];
    for (size_t i = 0; i < SP_COUNT(blocks); i++)
        blocks[i] = device_alloc(share_of_device(5));
    assert_int_equal(run_child("env -u LD_PRELOAD", "take", "", 0), 1);
    for (size_t i = 0; i < SP_COUNT(blocks); i++)
        assert_ok(cuMemFree(address_of(blocks[i])));
    sleep(7); /* a little over twice the default idle_time */
    assert_int_equal(run_child("env -u LD_PRELOAD", "take", "", 0), 0);
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "take") == 0)
        return take_most_of_the_device();
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(a_second_process_gets_what_an_idle_one_has_freed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
