/* CUDA IPC, in the two ways that libraries use it. */
#include "support/child.h"
#include "support/device.h"

#define SIZE (100 * KIB)

typedef struct share {
    CUipcMemHandle handles[2];
    size_t offset;
} share_t;

/* Checks that both allocations hold 1, and writes 2 into the second from the offset on. */
static int import(void)
{
    share_t share;
    CUdeviceptr opened[2] = {0};
    if (!read_message(&share, sizeof share) || device_setup(NULL))
        return 1;
    for (size_t i = 0; i < 2; i++) {
        CUdeviceptr base = 0;
        size_t size = 0;
        EXPECT_OK(
            cuIpcOpenMemHandle(&opened[i], share.handles[i], CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS));
        EXPECT_OK(cuMemGetAddressRange(&base, &size, opened[i] + 5));
        EXPECT(base == opened[i] && size >= SIZE);
        EXPECT(holds(sp_as_pointer(opened[i]), SIZE, 1));
    }
    EXPECT_OK(cuIpcCloseMemHandle(opened[0]));
    fill(sp_as_pointer(opened[1] + share.offset), SIZE - share.offset, 2, NULL);
    EXPECT_OK(cuCtxSynchronize());
    EXPECT_OK(cuIpcCloseMemHandle(opened[1]));
    return device_teardown(NULL);
}

static void assert_shares(size_t offset, bool by_range)
{
    char *blocks[4];
    for (size_t i = 0; i < 4; i++)
        fill(blocks[i] = device_alloc(SIZE), SIZE, (unsigned char)(i % 2), NULL);
    assert_ok(cuCtxSynchronize());
    share_t share = {.offset = offset};
    CUdeviceptr exported = address_of(blocks[3] + offset);
    if (by_range) {
        assert_ok(cuMemGetAddressRange(&exported, NULL, exported));
        share.offset = address_of(blocks[3] + offset) - exported;
    }
    assert_ok(cuIpcGetMemHandle(&share.handles[0], address_of(blocks[1])));
    assert_ok(cuIpcGetMemHandle(&share.handles[1], exported));

    assert_int_equal(run_child("", "import", &share, sizeof share), 0);
    assert_true(holds(blocks[0], SIZE, 0) && holds(blocks[1], SIZE, 1) &&
                holds(blocks[2], SIZE, 0));
    assert_true(offset == 0 || holds(blocks[3], offset, 1));
    assert_true(holds(blocks[3] + offset, SIZE - offset, 2));
}

TEST(a_handle_of_what_was_allocated_reaches_it)
{
    assert_shares(0, false);
}

TEST(a_handle_of_the_range_with_an_offset_reaches_it)
{
    assert_shares(4096, true);
}

TEST(a_handle_of_an_interior_pointer_opens_at_the_start)
{
    assert_shares(4096, false);
}

TEST(the_exporter_cannot_open_its_own_handle_nor_export_what_it_freed)
{
    CUipcMemHandle handle;
    CUdeviceptr opened = 0;
    CUdeviceptr block = address_of(device_alloc(4 * MIB));
    assert_ok(cuIpcGetMemHandle(&handle, block));
    assert_int_equal(cuIpcOpenMemHandle(&opened, handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS),
                     CUDA_ERROR_INVALID_CONTEXT);
    assert_ok(cuMemFree(block));
    assert_int_equal(cuIpcGetMemHandle(&handle, block), CUDA_ERROR_INVALID_VALUE);
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "import") == 0)
        return import();
    const struct CMUnitTest tests[] = {
        DEVICE_TEST(a_handle_of_what_was_allocated_reaches_it),
        DEVICE_TEST(a_handle_of_the_range_with_an_offset_reaches_it),
        DEVICE_TEST(a_handle_of_an_interior_pointer_opens_at_the_start),
        DEVICE_TEST(the_exporter_cannot_open_its_own_handle_nor_export_what_it_freed),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
