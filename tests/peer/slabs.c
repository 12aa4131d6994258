/* The route that device memory takes, and what becomes of the slabs that peers map. */
#include "support/party.h"

#include <dlfcn.h>
#include <unistd.h>

/* ---- UCX's CUDA module finds these before the driver's. ---- */

static atomic_size_t opens, closes, bytes_through_mappings;
static atomic_bool refuses_to_map;
static struct {
    _Atomic CUdeviceptr start, end;
} mappings[1024];

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))
#define SPY __attribute__((visibility("default")))

SPY CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    size_t size = 0;
    CUresult result = refuses_to_map ? CUDA_ERROR_PEER_ACCESS_UNSUPPORTED
                                     : REAL(cuIpcOpenMemHandle_v2)(address, handle, flags);
    if (!result && !cuMemGetAddressRange(NULL, &size, *address)) {
        mappings[opens % SP_COUNT(mappings)].start = *address;
        mappings[opens++ % SP_COUNT(mappings)].end = *address + size;
    }
    return result;
}

SPY CUresult cuIpcCloseMemHandle(CUdeviceptr address)
{
    closes++;
    return REAL(cuIpcCloseMemHandle)(address);
}

static bool is_mapped(CUdeviceptr address)
{
    for (size_t i = closes; i < opens; i++)
        if (mappings[i % SP_COUNT(mappings)].start <= address &&
            address < mappings[i % SP_COUNT(mappings)].end)
            return true;
    return false;
}

SPY CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    bytes_through_mappings += is_mapped(to) || is_mapped(from) ? size : 0;
    return REAL(cuMemcpyDtoDAsync_v2)(to, from, size, stream);
}

/* Either side may be the one that maps and copies. */
static size_t in_both(streampool_peer_t *peer, size_t own)
{
    size_t other = 0;
    streampool_request_t *receive = NULL;
    REQUIRE_OK(streampool_peer_recv_host(peer, 99, &other, sizeof other, &receive));
    REQUIRE(outcome(post_send(peer, 99, &own, sizeof own)) == 0 && outcome(receive) == 0);
    return own + other;
}

/* ---- Routes ---- */

enum {
    MESSAGES = 50
};

/* Each from and to another block of one slab. Returns the warnings. */
static const char *send_many(streampool_peer_t *peer)
{
    REQUIRE_OK(streampool_set_option("initial_size", "64MiB"));
    capture_warnings();
    for (uint64_t i = 0; i < MESSAGES; i++) {
        void *block = rank ? NULL : patterned_block(MIB, i);
        REQUIRE_OK(outcome(rank ? post_recv_new(peer, i) : post_send(peer, i, block, MIB)));
        REQUIRE(rank == 0 || has_pattern(last_result.block, MIB, i));
    }
    REQUIRE(pool_stats().slabs_taken == 1);
    return captured_warnings();
}

static streampool_peer_t *start_pair_on(const char *transports)
{
    setenv("UCX_TLS", transports, 1);
    return start_pair();
}

PARTY(cuda_ipc_carries_every_rendezvous_and_maps_a_slab_once, 2)
{
    streampool_peer_t *peer = start_pair_on("sm,self,cuda_copy,cuda_ipc");
    REQUIRE(!*send_many(peer));
    REQUIRE(in_both(peer, bytes_through_mappings) == MESSAGES * MIB);
    REQUIRE(opens <= 1 && closes == 0);
    REQUIRE(peer_stats().received_without_ipc.messages == 0);
    meet();
}

static void require_staging(streampool_peer_t *peer, const char *reason)
{
    const char *warning = strstr(send_many(peer), "staged through the host");
    REQUIRE(warning && strstr(warning, reason) && !strstr(warning + 1, "staged through the host"));
    REQUIRE(in_both(peer, opens + bytes_through_mappings) == 0);
    REQUIRE(peer_stats().received_without_ipc.bytes == (rank ? MESSAGES * MIB : 0));
}

PARTY(without_cuda_ipc_the_bytes_are_staged_and_the_user_is_told_once, 2)
{
    require_staging(start_pair_on("sm,self,cuda_copy"), "UCX_TLS");
}

PARTY(a_ucx_with_no_cuda_at_all_still_moves_device_memory, 2)
{
    require_staging(start_pair_on("tcp"), "UCX_TLS");
}

PARTY(the_reason_can_be_on_the_other_side, 2)
{
    require_staging(start_pair_on(rank ? "sm,cuda_copy,cuda_ipc" : "sm,cuda_copy"),
                    rank ? "the peer's UCX" : "UCX_TLS");
}

PARTY(a_mapping_that_the_driver_refuses_is_the_reason_too, 2)
{
    streampool_peer_t *peer = start_pair_on("sm,self,cuda_copy,cuda_ipc");
    refuses_to_map = true;
    const char *warnings = send_many(peer);
    REQUIRE(rank == 0 || strstr(warnings, "would not map"));
    REQUIRE(peer_stats().received_without_ipc.messages == (rank ? MESSAGES : 0));
}

PARTY(the_flags_of_the_context_stay_as_they_were, 2)
{
    unsigned before = 0;
    unsigned after = 0;
    start_device();
    REQUIRE_OK(cuCtxGetFlags(&before));
    streampool_peer_t *peer = connect_to(!rank);
    send_many(peer);
    void *plain = device_alloc(MIB);
    REQUIRE_OK(outcome(rank ? post_recv(peer, 0, plain, MIB) : post_send(peer, 0, plain, MIB)));
    REQUIRE(cuCtxGetFlags(&after) == 0 && after == before);
}

/* ---- Trim ---- */

static void exchange_blocks(streampool_peer_t *peer, size_t size, uint64_t seed)
{
    void *block = patterned_block(size, seed + (uint64_t)rank);
    streampool_request_t *send = post_send(peer, 0, block, size);
    REQUIRE_OK(streampool_free(block));
    REQUIRE_OK(outcome(post_recv_new(peer, 0)));
    REQUIRE(has_pattern(last_result.block, size, seed + !rank));
    REQUIRE(streampool_free(last_result.block) == 0 && outcome(send) == 0);
}

PARTY(growing_sending_freeing_and_trimming_keeps_device_memory_bounded, 2)
{
    streampool_peer_t *peer = start_pair();
    exchange_blocks(peer, MIB, 0);
    REQUIRE_OK(streampool_trim(0));
    meet();
    size_t free_at_first = device_free_bytes();
    for (uint64_t round = 1; round <= 20; round++) {
        meet();
        exchange_blocks(peer, (on_simulator() ? 1 : 16) * (4 + round) * MIB, 2 * round);
        REQUIRE(!has_cuda_ipc() || pool_stats().exported_bytes > 0);
        meet();
        REQUIRE_OK(streampool_trim(0));
        REQUIRE(pool_stats().reserved_bytes == 0 && pool_stats().exported_bytes == 0);
        meet();
        REQUIRE(opens == closes && device_free_bytes() + 16 * MIB >= free_at_first);
    }
    REQUIRE(!has_cuda_ipc() || (in_both(peer, opens) >= 40 && peer_stats().unmappings >= 20));
}

PARTY(trim_keeps_a_slab_until_a_stopped_peer_can_let_go, 2)
{
    streampool_peer_t *peer = start_pair_on("sm,self,cuda_copy,cuda_ipc");
    exchange_blocks(peer, 16 * MIB, 0);
    meet();
    if (rank == 0) {
        signal_rank(1, SIGSTOP);
        REQUIRE_OK(streampool_trim(0));
        REQUIRE(pool_stats().exported_bytes == 32 * MIB && pool_stats().slabs_returned == 0);
        signal_rank(1, SIGCONT);
        REQUIRE(streampool_trim(0) == 0 && pool_stats().reserved_bytes == 0);
    }
    meet();
    exchange_blocks(peer, MIB, 2);
}

PARTY(an_allocation_at_the_limit_gets_the_slabs_that_peers_had_mapped, 2)
{
    streampool_peer_t *peer = start_pair();
    REQUIRE_OK(streampool_set_option("max_size", "64MiB"));
    for (size_t size = 16 * MIB; size <= 28 * MIB; size += 4 * MIB) {
        exchange_blocks(peer, size, size);
        meet();
    }
    REQUIRE(pool_stats().slabs_returned > 0);
}

PARTY(an_allocation_at_the_limit_waits_for_freed_blocks_to_be_sent, 2)
{
    streampool_peer_t *peer = start_pair();
    REQUIRE_OK(streampool_set_option("max_size", "16MiB"));
    for (uint64_t i = 0; i < 12; i++) {
        void *block = rank ? new_block(8 * MIB) : patterned_block(8 * MIB, i);
        if (rank == 0)
            REQUIRE_OK(streampool_peer_send(peer, 0, block, 8 * MIB, STREAM, NULL));
        else
            REQUIRE(!outcome(post_recv(peer, 0, block, 8 * MIB)) && has_pattern(block, 8 * MIB, i));
        REQUIRE_OK(streampool_free(block));
    }
    REQUIRE_OK(streampool_peer_close(peer, PATIENCE));
}

PARTY(closing_the_last_connection_unmaps_everything, 2)
{
    streampool_peer_t *first = start_pair_on("sm,self,cuda_copy,cuda_ipc");
    streampool_peer_t *second = connect_to(!rank);
    exchange_blocks(first, MIB, 0);
    REQUIRE_OK(streampool_peer_close(first, PATIENCE));
    exchange_blocks(second, MIB, 2);
    REQUIRE(closes == 0 && in_both(second, opens) > 0);
    meet();
    REQUIRE_OK(streampool_peer_close(second, PATIENCE));
    while (pool_stats().exported_bytes)
        usleep(1000);
    REQUIRE(opens == closes);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cuda_ipc_carries_every_rendezvous_and_maps_a_slab_once),
        cmocka_unit_test(without_cuda_ipc_the_bytes_are_staged_and_the_user_is_told_once),
        cmocka_unit_test(a_ucx_with_no_cuda_at_all_still_moves_device_memory),
        cmocka_unit_test(the_reason_can_be_on_the_other_side),
        cmocka_unit_test(a_mapping_that_the_driver_refuses_is_the_reason_too),
        cmocka_unit_test(the_flags_of_the_context_stay_as_they_were),
        cmocka_unit_test(growing_sending_freeing_and_trimming_keeps_device_memory_bounded),
        cmocka_unit_test(trim_keeps_a_slab_until_a_stopped_peer_can_let_go),
        cmocka_unit_test(an_allocation_at_the_limit_gets_the_slabs_that_peers_had_mapped),
        cmocka_unit_test(an_allocation_at_the_limit_waits_for_freed_blocks_to_be_sent),
        cmocka_unit_test(closing_the_last_connection_unmaps_everything),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
