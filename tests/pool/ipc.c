/* The linked IPC calls. */
#include "ipc/chunks.h"
#include "support/child.h"
#include "support/faults.h"
#include "support/pool.h"

#include <stdio.h>
#include <sys/stat.h>
#include <unistd.h>

/* Writes one KiB of 2 at the exported byte. Exits with the import's status. */
static int import(void)
{
    streampool_ipc_handle_t handle;
    void *first = NULL;
    void *second = NULL;
    if (!read_message(&handle, sizeof handle) || device_setup(NULL))
        return 255;
    streampool_status_t status = streampool_ipc_import(&first, &handle);
    if (status)
        return (int)status;
    EXPECT_OK(streampool_ipc_import(&second, &handle));
    EXPECT_OK(streampool_ipc_close(first));
    fill(second, KIB, 2, NULL);
    EXPECT_OK(cuCtxSynchronize());
    EXPECT_OK(streampool_ipc_close(second));
    EXPECT(streampool_ipc_close(second) == STREAMPOOL_ERROR_FOREIGN_POINTER);
    return device_teardown(NULL) ? 255 : 0;
}

/* Runs the calls with each fault in turn. They must work the second time. */
static void despite_each_fault(void (*calls)(void *), void *argument)
{
    for (faults_t plan = {.kind = FAULT_DRIVER_ERROR}; plan.kind < FAULT_KINDS; plan.kind++) {
        plan.first = 0;
        do {
            faults_plan(plan);
            calls(argument);
            plan.first++;
        } while (faults_on_all_threads());
        EXPECT(plan.first > 1);
    }
    faults_plan((faults_t){FAULT_NONE});
}

static void import_and_close(void *handle)
{
    void *block = NULL;
    EXPECT_OK(DESPITE_FAULTS(streampool_ipc_import(&block, handle)));
    EXPECT_OK(DESPITE_FAULTS(streampool_ipc_close(block)));
    SPARED(cuMemGetAddressRange(NULL, NULL, address_of(block)) == CUDA_SUCCESS); /* unmapped */
}

/* Its first calls are those that start CUDA. */
static int import_with_faults(void)
{
    streampool_ipc_handle_t handle;
    if (!read_message(&handle, sizeof handle))
        return 255;
    despite_each_fault(import_and_close, &handle);
    return !expectations_held();
}

static void export_a_new_slab(void *unused)
{
    streampool_ipc_handle_t handle;
    void *block = unused;
    EXPECT_OK(DESPITE_FAULTS(streampool_malloc_sync(&block, 2 * MIB)));
    EXPECT_OK(DESPITE_FAULTS(streampool_ipc_export(&handle, block)));
    SPARED(streampool_free_sync(block));
    SPARED(streampool_trim(0));
}

static sp_ipc_token_t token_of(const void *pointer)
{
    sp_ipc_token_t token;
    assert_ok(streampool_ipc_export((streampool_ipc_handle_t *)&token, pointer));
    return token;
}

TEST(a_handle_carries_the_offset)
{
    char *neighbour = allocate(MIB, NULL);
    char *block = allocate(MIB, NULL);
    fill(neighbour, MIB, 1, NULL);
    fill(block, MIB, 1, NULL);
    assert_ok(cuCtxSynchronize());
    sp_ipc_token_t token = token_of(block + 777);
    assert_ok(run_child("", "import", &token, sizeof token));
    assert_true(holds(block + 777, KIB, 2));
    assert_true(holds(neighbour, MIB, 1) && holds(block, 777, 1) &&
                holds(block + 777 + KIB, KIB, 1));
}

static void expect_refusals(const sp_ipc_token_t *tokens, const char *const *causes, size_t count)
{
    for (size_t i = 0; i < count; i++) {
        void *pointer = NULL;
        assert_int_equal(
            streampool_ipc_import(&pointer, (const streampool_ipc_handle_t *)&tokens[i]),
            STREAMPOOL_ERROR_IPC);
        assert_contains(streampool_last_error(), causes[i]);
    }
}

TEST(a_bad_token_is_refused_with_its_cause)
{
    const sp_ipc_token_t good = token_of(allocate(MIB, NULL));
    sp_ipc_token_t bad[] = {good, good, good, good, good, good, good, good};
    const char *causes[] = {
        "not made by",   "version 2",
        "has exited",    "has exited",
        "does not know", good.file == SP_IPC_ON_PAGES ? "has exited" : "does not know",
        "damaged",       "damaged"};
    bad[0].magic[0] = 'x';
    bad[1].version = 2;
    bad[2].pid = -1;
    bad[3].file = 2;
    bad[4].secret++;
    bad[5].serial++;
    bad[6].offset = UINT64_MAX - 5;
    bad[7].inner_offset = MIB;
    expect_refusals(bad, causes, SP_COUNT(bad));
}

/* Fills all of the block from the exported byte on. */
static int import_whole(void)
{
    sp_ipc_token_t token;
    void *block = NULL;
    if (!read_message(&token, sizeof token) || device_setup(NULL))
        return 255;
    EXPECT_OK(streampool_ipc_import(&block, (streampool_ipc_handle_t *)&token));
    slow_kernel(NULL);
    fill(block, token.size - token.inner_offset, 2, NULL);
    EXPECT_OK(streampool_ipc_close(block)); /* which must wait for that work */
    return device_teardown(NULL);
}

TEST(a_block_that_crosses_chunks_arrives_whole)
{
    use_backing("pages");
    char *before = allocate(3 * MIB, NULL);
    char *block = allocate(21 * MIB, NULL);
    char *after = allocate(3 * MIB, NULL);
    fill(before, 3 * MIB, 1, NULL);
    fill(block, 21 * MIB, 1, NULL);
    fill(after, 3 * MIB, 1, NULL);
    assert_ok(cuCtxSynchronize());
    sp_ipc_token_t token = token_of(block + 5 * MIB);
    assert_ok(run_child("", "whole", &token, sizeof token));
    assert_true(holds(block, 5 * MIB, 1) && holds(block + 5 * MIB, 16 * MIB, 2));
    assert_true(holds(before, 3 * MIB, 1) && holds(after, 3 * MIB, 1));
}

TEST(a_freed_block_is_not_handed_out_even_if_another_has_its_place)
{
    use_backing("pages");
    void *block = allocate(MIB, NULL);
    sp_ipc_token_t token = token_of(block);
    assert_ok(streampool_free_async(block, NULL));
    assert_ptr_equal(allocate(MIB, NULL), block);
    expect_refusals(&token, (const char *[]){"has been freed"}, 1);
}

TEST(imported_pages_go_with_the_importers_context)
{
    use_backing("pages");
    void *pointer = NULL;
    sp_ipc_token_t token = token_of(allocate(MIB, NULL));
    CUcontext importer = create_context(0);
    assert_ok(streampool_ipc_import(&pointer, (streampool_ipc_handle_t *)&token));
    assert_ok(cuCtxDestroy(importer));
    assert_int_equal(streampool_ipc_close(pointer), STREAMPOOL_ERROR_FOREIGN_POINTER);
    assert_int_not_equal(cuMemGetAddressRange(NULL, &(size_t){0}, address_of(pointer)),
                         CUDA_SUCCESS);
}

/* Talks to the exporter as a user who does not check whom it is talking to. */
static int ask_as_another_user(void)
{
    sp_ipc_token_t token;
    sp_ipc_answer_t answer;
    struct sockaddr_un address;
    int file = 0;
    if (!read_message(&token, sizeof token) || device_setup(NULL) || setuid(65534))
        return 255;
    int connection = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    socklen_t length = sp_socket_address(sp_ipc_socket_name(&token), &address);
    EXPECT_OK(connect(connection, (struct sockaddr *)&address, length));
    sp_socket_send(connection, &token, sizeof token, -1);
    EXPECT(!sp_socket_receive(connection, &answer, sizeof answer, &file) && file == -1);
    EXPECT(streampool_ipc_import(&(void *){0}, (streampool_ipc_handle_t *)&token));
    EXPECT(strstr(streampool_last_error(), "another user"));
    return !expectations_held();
}

TEST(another_user_gets_no_chunk)
{
    if (geteuid() != 0)
        skip();
    use_backing("pages");
    sp_ipc_token_t token = token_of(allocate(MIB, NULL));
    assert_ok(run_child("", "stranger", &token, sizeof token));
}

TEST(only_live_blocks_are_exported_and_only_to_this_user)
{
    use_backing("plain");
    streampool_ipc_handle_t handle;
    void *block = allocate(MIB, NULL);
    char path[64];
    struct stat file;
    snprintf(path, sizeof path, "/proc/self/fd/%d", token_of(block).file);
    assert_ok(stat(path, &file));
    assert_int_equal(file.st_mode & (S_IRWXG | S_IRWXO), 0);

    assert_ok(streampool_free(block));
    assert_int_equal(streampool_ipc_export(&handle, block), STREAMPOOL_ERROR_ALREADY_FREED);
    assert_int_equal(streampool_ipc_export(&handle, path), STREAMPOOL_ERROR_FOREIGN_POINTER);
}

TEST(any_call_in_an_export_or_an_import_may_fail)
{
    NEEDS_SIMULATOR();
    despite_each_fault(export_a_new_slab, NULL);
    sp_ipc_token_t token = token_of(allocate(MIB, NULL));
    assert_ok(run_child("", "faults", &token, sizeof token));
}

int main(int argc, char **argv)
{
    if (argc > 1 && strcmp(argv[1], "faults") == 0)
        return import_with_faults();
    if (argc > 1 && strcmp(argv[1], "import") == 0)
        return import();
    if (argc > 1 && strcmp(argv[1], "whole") == 0)
        return import_whole();
    if (argc > 1 && strcmp(argv[1], "stranger") == 0)
        return ask_as_another_user();
    const struct CMUnitTest tests[] = {
        POOL_TEST(a_block_that_crosses_chunks_arrives_whole),
        POOL_TEST(a_freed_block_is_not_handed_out_even_if_another_has_its_place),
        POOL_TEST(imported_pages_go_with_the_importers_context),
        POOL_TEST(another_user_gets_no_chunk),
        POOL_TEST(a_handle_carries_the_offset),
        POOL_TEST(a_bad_token_is_refused_with_its_cause),
        POOL_TEST(only_live_blocks_are_exported_and_only_to_this_user),
        POOL_TEST(any_call_in_an_export_or_an_import_may_fail),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
