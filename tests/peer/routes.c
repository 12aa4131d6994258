/* The route that device memory takes, and what a peer can keep from going back to the driver. */
#include "support/party.h"

#include <dlfcn.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* ---- UCX's CUDA module finds these before the driver's. ---- */

static atomic_size_t mapping_count, bytes_through_mappings;
static atomic_bool refuses_to_map;
static struct mapping {
    _Atomic CUdeviceptr start, end;
    _Atomic unsigned long long buffer_id;
} mappings[64]; /* every one that there has been */

#define REAL(function) ((__typeof__(function) *)dlsym(RTLD_NEXT, #function))
#define SPY __attribute__((visibility("default")))

/* 0 if nothing is there. */
static unsigned long long buffer_at(CUdeviceptr address)
{
    unsigned long long id = 0;
    return cuPointerGetAttribute(&id, CU_POINTER_ATTRIBUTE_BUFFER_ID, address) ? 0 : id;
}

SPY CUresult cuIpcOpenMemHandle_v2(CUdeviceptr *address, CUipcMemHandle handle, unsigned flags)
{
    size_t size = 0;
    CUresult result = refuses_to_map ? CUDA_ERROR_OUT_OF_MEMORY
                                     : REAL(cuIpcOpenMemHandle_v2)(address, handle, flags);
    if (result)
        return result;
    for (size_t i = 0; i < mapping_count; i++)
        if (mappings[i].start == *address && mappings[i].buffer_id == buffer_at(*address))
            return result;
    REQUIRE(mapping_count < SP_COUNT(mappings) && !cuMemGetAddressRange(NULL, &size, *address));
    mappings[mapping_count] = (struct mapping){*address, *address + size, buffer_at(*address)};
    mapping_count++;
    return result;
}

/* Those that the driver still has. */
static size_t count_mappings(void)
{
    size_t count = 0;
    for (size_t i = 0; i < mapping_count; i++)
        count += buffer_at(mappings[i].start) == mappings[i].buffer_id;
    return count;
}

static bool is_mapped(CUdeviceptr address)
{
    for (size_t i = 0; i < mapping_count; i++)
        if (mappings[i].start <= address && address < mappings[i].end)
            return true;
    return false;
}

SPY CUresult cuMemcpyDtoDAsync_v2(CUdeviceptr to, CUdeviceptr from, size_t size, CUstream stream)
{
    bytes_through_mappings += is_mapped(to) || is_mapped(from) ? size : 0;
    return REAL(cuMemcpyDtoDAsync_v2)(to, from, size, stream);
}

/* ---- Routes ---- */

#define WINDOW (4 * MIB)

/* From a byte to several windows. */
static const size_t sizes[] = {1, 8 * KIB + 1, WINDOW / 64, MIB + 1, WINDOW, 3 * WINDOW + 7};

static size_t total_size(void)
{
    size_t total = 0;
    for (size_t i = 0; i < SP_COUNT(sizes); i++)
        total += sizes[i];
    return total;
}

static void start_with_a_small_window(void)
{
    REQUIRE_OK(streampool_set_option("window_size", "4MiB"));
    REQUIRE_OK(streampool_set_option("rndv_thresh", "0"));
    start_device();
}

static streampool_peer_t *start_pair_on(const char *transports)
{
    setenv("UCX_TLS", transports, 1);
    start_with_a_small_window();
    return connect_to(!rank);
}

/* Sends each size to rank 1, all at once. Returns the warnings. */
static const char *send_each_size(streampool_peer_t *peer)
{
    streampool_request_t *requests[SP_COUNT(sizes)];
    capture_warnings();
    for (size_t i = 0; i < SP_COUNT(sizes); i++) {
        void *block = rank == 1 ? NULL : patterned_block(sizes[i], i);
        requests[i] = block ? post_send(peer, i, block, sizes[i]) : post_recv_new(peer, i);
        REQUIRE_OK(streampool_free(block));
    }
    for (size_t i = 0; i < SP_COUNT(sizes); i++) {
        REQUIRE_OK(outcome(requests[i]));
        REQUIRE(rank != 1 || has_pattern(last_result.block, sizes[i], i));
        REQUIRE_OK(streampool_free(last_result.block));
    }
    return captured_warnings();
}

static void require_ipc(bool from_initial_size, bool to_initial_size)
{
    if (rank ? to_initial_size : from_initial_size)
        REQUIRE_OK(streampool_set_option("initial_size", "32MiB"));
    streampool_peer_t *peer = start_pair_on("all");
    REQUIRE(!*send_each_size(peer));
    REQUIRE(bytes_through_mappings == (rank ? total_size() : 0));
    REQUIRE(count_mappings() == (size_t)rank);
    REQUIRE(peer_stats().received_without_ipc.messages == 0);
    REQUIRE(peer_stats().received_directly.bytes == (rank && from_initial_size ? total_size() : 0));
    REQUIRE(pool_stats().exported_bytes == (!rank && from_initial_size ? 32 * MIB : 0));
    meet();
}

PARTY(cuda_ipc_carries_every_byte_through_the_window, 2)
{
    require_ipc(false, false);
}

PARTY(or_through_the_window_into_the_initial_size, 2)
{
    require_ipc(false, true);
}

PARTY(or_directly_from_the_initial_size, 2)
{
    require_ipc(true, false);
}

PARTY(or_directly_from_one_initial_size_to_another, 2)
{
    require_ipc(true, true);
}

static void require_staging(streampool_peer_t *peer, const char *reason)
{
    const char *warning = strstr(send_each_size(peer), "staged through the host");
    REQUIRE(warning && strstr(warning, reason) && !strstr(warning + 1, "staged through the host"));
    REQUIRE(bytes_through_mappings == 0);
    REQUIRE(peer_stats().received_without_ipc.bytes == (rank == 1 ? total_size() : 0));
}

PARTY(without_cuda_ipc_the_bytes_are_staged_and_the_user_is_told_once, 2)
{
    require_staging(start_pair_on(rank ? "^cuda" : "sm,self,cuda_copy"), "UCX_TLS");
}

PARTY(the_reason_can_be_on_the_other_side, 2)
{
    require_staging(start_pair_on(rank ? "tcp,cuda" : "tcp"), rank ? "the peer's UCX" : "UCX_TLS");
}

PARTY(a_ucx_with_no_cuda_at_all_still_moves_device_memory, 2)
{
    setenv("UCX_MODULES", "^cuda,cma", 1);
    require_staging(start_pair_on("all"), "without CUDA");
}

PARTY(a_sender_with_no_window_stages_too, 2)
{
    streampool_peer_t *peer = start_pair_on("all");
    REQUIRE_OK(streampool_set_option("window_size", "0"));
    require_staging(peer, "window_size");
}

static void fail_the_first_mapping(void)
{
    start_with_a_small_window();
    sim_inject("cuIpcOpenMemHandle", 0, rank == 1, CUDA_ERROR_OUT_OF_MEMORY);
    if (rank != 2)
        require_staging(connect_to(!rank), rank ? "would not map" : "cannot map");
    if (rank != 0)
        REQUIRE(!*send_each_size(connect_to(3 - rank)));
    REQUIRE(bytes_through_mappings == (rank == 1 ? total_size() : 0));
}

TEST(a_mapping_that_fails_turns_cuda_ipc_off_for_no_later_peer)
{
    NEEDS_SIMULATOR();
    run_party(3, fail_the_first_mapping);
}

PARTY(the_bytes_arrive_even_if_only_the_mapping_of_ucx_fails, 2)
{
    streampool_peer_t *peer = start_pair_on("all");
    refuses_to_map = true;
    send_each_size(peer);
    REQUIRE(bytes_through_mappings == 0);
}

PARTY(a_receiver_stages_only_while_outside_the_primary_context, 2)
{
    streampool_peer_t *peer = start_pair_on("all");
    CUcontext primary = test_context;
    if (rank == 1)
        create_context(0);
    require_staging(peer, rank ? "not the primary one" : "cannot map");
    REQUIRE_OK(cuCtxSetCurrent(primary));
    send_each_size(peer);
    REQUIRE(bytes_through_mappings == (rank ? total_size() : 0));
}

PARTY(a_sender_with_no_window_still_sends_its_initial_size_directly, 2)
{
    REQUIRE_OK(streampool_set_option("initial_size", "32MiB"));
    REQUIRE_OK(streampool_set_option("log", "off"));
    streampool_peer_t *peer = start_pair_on("all");
    REQUIRE_OK(streampool_set_option("window_size", "0"));
    void *plain = device_alloc(MIB);
    REQUIRE_OK(outcome(rank ? post_recv(peer, 0, plain, MIB) : post_send(peer, 0, plain, MIB)));
    send_each_size(peer);
    REQUIRE(peer_stats().received_directly.bytes == (rank ? total_size() : 0));
}

/* ---- Process ids that come again ---- */

static atomic_bool repeats_a_process_id;

/* The library and UCX's cuda_ipc are deceived, and the posix transport is not. */
SPY pid_t getpid(void)
{
    Dl_info caller;
    bool lies =
        repeats_a_process_id && dladdr(__builtin_return_address(0), &caller) &&
        (strstr(caller.dli_fname, "libstreampool-peer") || strstr(caller.dli_fname, "libuct_cuda"));
    return lies ? getppid() : (pid_t)syscall(SYS_getpid);
}

#define ADDRESS_ROOM (256 * MIB)
static void *address_room; /* which all ranks have inherited */

static void run_under_one_process_id(void (*body)(void))
{
    address_room = mmap(NULL, ADDRESS_ROOM, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    assert_ptr_not_equal(address_room, MAP_FAILED);
    run_party(3, body);
    munmap(address_room, ADDRESS_ROOM);
}

/* Ranks 1 and 2 send to rank 0 in turn, with the same process id, addresses and buffer ids. */
static void send_under_one_process_id(bool first_stays)
{
    REQUIRE_OK(streampool_set_option("log", "off"));
    REQUIRE_OK(streampool_set_option("rndv_thresh", "0"));
    REQUIRE_OK(streampool_set_option("window_size", "2MiB"));
    start_device();
    repeats_a_process_id = rank != 0;
    if (rank)
        sim_allocate_within(address_room, ADDRESS_ROOM);
    void *buffer = device_alloc(2 * MIB);
    write_pattern(buffer, MIB, (uint64_t)rank);
    for (int guest = 1; guest <= 2; guest++) {
        if (rank && rank != guest)
            continue;
        streampool_peer_t *peer = connect_to(rank ? 0 : guest);
        REQUIRE_OK(
            outcome(rank ? post_send(peer, 0, buffer, MIB) : post_recv(peer, 0, buffer, MIB)));
        REQUIRE(has_pattern(buffer, MIB, (uint64_t)guest));
        REQUIRE(first_stays || streampool_peer_close(peer, PATIENCE) == 0);
    }
    meet();
}

/* CUDA IPC can serve the second peer only if UCX has let go of the first. */
static void repeat_a_process_id(void)
{
    send_under_one_process_id(false);
    REQUIRE(rank || bytes_through_mappings == (count_mappings() ? MIB : 2 * MIB));
}

TEST(a_process_id_that_comes_again_is_never_read_through_an_earlier_window)
{
    NEEDS_SIMULATOR();
    run_under_one_process_id(repeat_a_process_id);
}

static void share_a_process_id(void)
{
    send_under_one_process_id(true);
    REQUIRE(rank || bytes_through_mappings == MIB);
}

TEST(nor_through_the_window_of_a_peer_that_has_it_too)
{
    NEEDS_SIMULATOR();
    run_under_one_process_id(share_a_process_id);
}

/* ---- The program's context ---- */

PARTY(the_flags_of_the_context_stay_as_they_were, 2)
{
    unsigned before = 0;
    unsigned after = 0;
    start_with_a_small_window();
    REQUIRE_OK(cuCtxGetFlags(&before));
    streampool_peer_t *peer = connect_to(!rank);
    send_each_size(peer);
    void *plain = device_alloc(MIB);
    REQUIRE_OK(outcome(rank ? post_recv(peer, 0, plain, MIB) : post_send(peer, 0, plain, MIB)));
    REQUIRE(cuCtxGetFlags(&after) == 0 && after == before);
}

/* ---- Slots ---- */

static void exchange_blocks(streampool_peer_t *peer, size_t size, uint64_t seed)
{
    void *block = patterned_block(size, seed);
    streampool_request_t *send = post_send(peer, 0, block, size);
    REQUIRE_OK(streampool_free(block));
    REQUIRE_OK(outcome(post_recv_new(peer, 0)));
    REQUIRE(has_pattern(last_result.block, size, seed));
    REQUIRE(streampool_free(last_result.block) == 0 && outcome(send) == 0);
}

PARTY(all_can_send_more_than_a_window_to_all_at_once, MOST_RANKS)
{
    streampool_peer_t *peers[MOST_RANKS] = {0};
    streampool_request_t *sends[MOST_RANKS] = {0};
    start_with_a_small_window();
    void *block = patterned_block(3 * WINDOW, (uint64_t)rank);
    for (int other = 0; other < MOST_RANKS; other++)
        if (other != rank && (peers[other] = connect_to(other)))
            sends[other] = post_send(peers[other], 0, block, 3 * WINDOW);
    streampool_request_t *receives[MOST_RANKS] = {0};
    meet();
    for (int other = 0; other < MOST_RANKS; other++)
        receives[other] = peers[other] ? post_recv_new(peers[other], 0) : NULL;
    for (int other = 0; other < MOST_RANKS; other++)
        REQUIRE(other == rank || (!outcome(sends[other]) && !outcome(receives[other]) &&
                                  has_pattern(last_result.block, 3 * WINDOW, (uint64_t)other)));
    REQUIRE(peer_stats().received_without_ipc.messages == 0);
}

/*
 * Rank 2 asks for a large message on each of its connections, and is stopped before the first
 * piece is made. Then rank 0 and rank 1 exchange blocks.
 */
static void beside_a_stopped_receiver(size_t connections)
{
    streampool_peer_t *stopped[8] = {0};
    streampool_request_t *requests[SP_COUNT(stopped)] = {0};
    start_with_a_small_window();
    void *block = patterned_block(2 * WINDOW, (uint64_t)rank);
    CUstream busy = create_stream();
    streampool_peer_t *other = rank == 2 ? NULL : connect_to(!rank);
    if (rank == 0)
        endless_kernel(busy);
    for (size_t i = 0; rank != 1 && i < connections; i++) {
        stopped[i] = connect_to(2 - rank);
        if (rank == 0)
            REQUIRE_OK(streampool_peer_send(stopped[i], 0, block, 2 * WINDOW, busy, &requests[i]));
        else
            requests[i] = post_recv(stopped[i], 0, new_block(2 * WINDOW), 2 * WINDOW);
        catch_up(stopped[i]);
    }
    meet();
    if (rank == 0) {
        signal_rank(2, SIGSTOP);
        end_endless_kernels();
        REQUIRE(streampool_request_wait(requests[0], 300) == STREAMPOOL_ERROR_NOT_READY);
    }
    if (rank != 2)
        exchange_blocks(other, 2 * WINDOW, 7);
    if (rank == 0)
        signal_rank(2, SIGCONT);
    for (size_t i = 0; rank != 1 && i < connections; i++)
        REQUIRE_OK(outcome(requests[i]));
}

PARTY(a_stopped_peer_leaves_slots_for_the_others, 3)
{
    beside_a_stopped_receiver(1);
    REQUIRE(peer_stats().received_without_ipc.messages == 0);
}

PARTY(if_stopped_peers_hold_every_slot_the_others_are_served_through_the_host, 3)
{
    REQUIRE_OK(streampool_set_option("log", "off"));
    beside_a_stopped_receiver(5);
    REQUIRE(rank != 1 || peer_stats().received_without_ipc.messages == 1);
}

/* ---- Trim ---- */

PARTY(trim_returns_all_of_the_pool_while_a_peer_is_stopped, 2)
{
    streampool_peer_t *peer = start_pair_on("all");
    exchange_blocks(peer, 16 * MIB, 0);
    meet();
    if (rank == 0) {
        signal_rank(1, SIGSTOP);
        size_t reserved = pool_stats().reserved_bytes;
        size_t free_before = device_free_bytes();
        REQUIRE(reserved >= 16 * MIB && streampool_trim(0) == 0);
        REQUIRE(pool_stats().reserved_bytes == 0 && device_free_bytes() >= free_before + reserved);
        signal_rank(1, SIGCONT);
    }
    meet();
    exchange_blocks(peer, MIB, 2);
}

PARTY(growing_sending_freeing_and_trimming_keeps_device_memory_bounded, 2)
{
    streampool_peer_t *peer = start_pair_on("all");
    exchange_blocks(peer, MIB, 0);
    REQUIRE_OK(streampool_trim(0));
    meet();
    size_t free_at_first = device_free_bytes();
    for (uint64_t round = 1; round <= 10; round++) {
        meet();
        exchange_blocks(peer, (on_simulator() ? 1 : 16) * (4 + round) * MIB, round);
        REQUIRE(streampool_trim(0) == 0 && pool_stats().reserved_bytes == 0);
        meet();
        REQUIRE(mapping_count == 1 && device_free_bytes() + 16 * MIB >= free_at_first);
    }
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

PARTY(the_mapping_lasts_until_the_last_connection_closes_and_can_be_made_again, 2)
{
    streampool_peer_t *first = start_pair_on("all");
    streampool_peer_t *second = connect_to(!rank);
    exchange_blocks(first, MIB, 0);
    REQUIRE_OK(streampool_peer_close(first, PATIENCE));
    exchange_blocks(second, MIB, 1);
    REQUIRE(count_mappings() == 1);
    meet();
    REQUIRE_OK(streampool_peer_close(second, PATIENCE));
    REQUIRE(peer_stats().unmappings + count_mappings() == 1);
    exchange_blocks(connect_to(!rank), MIB, 2);
    REQUIRE(bytes_through_mappings == 3 * MIB);
}

/* To rank 0: a block of initial_size, and then one that goes through the window. */
static void send_by_both_routes(streampool_peer_t *peer)
{
    void *buffers[] = {new_block(MIB), device_alloc(MIB)};
    for (size_t i = 0; i < SP_COUNT(buffers); i++) {
        write_pattern(buffers[i], MIB, (uint64_t)rank);
        REQUIRE_OK(outcome(rank ? post_send(peer, (uint64_t)rank, buffers[i], MIB)
                                : post_recv(peer, STREAMPOOL_ANY_TAG, buffers[i], MIB)));
        REQUIRE(rank || has_pattern(buffers[i], MIB, last_result.tag));
    }
}

/* Each peer comes twice and then exits, but the odd ones are killed the second time. */
PARTY(neither_window_nor_slab_of_a_departed_peer_stays_mapped, MOST_RANKS)
{
    REQUIRE_OK(streampool_set_option("initial_size", "32MiB"));
    start_with_a_small_window();
    for (int visit = 2; visit < 2 * MOST_RANKS; visit++) {
        int guest = visit / 2;
        if (rank && rank != guest)
            continue;
        streampool_peer_t *peer = connect_to(rank ? 0 : guest);
        send_by_both_routes(peer);
        REQUIRE(rank || count_mappings() == 2);
        catch_up(peer);
        if (visit % 4 == 3 && rank)
            pause();
        if (visit % 4 == 3)
            signal_rank(guest, SIGKILL);
        REQUIRE_OK(streampool_peer_close(peer, PATIENCE));
        for (int waits = 0; !rank && visit % 2 && count_mappings(); waits++)
            REQUIRE(waits < PATIENCE && usleep(1000) == 0);
    }
    REQUIRE(rank || bytes_through_mappings == 4 * MIB * (MOST_RANKS - 1));
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(cuda_ipc_carries_every_byte_through_the_window),
        cmocka_unit_test(or_through_the_window_into_the_initial_size),
        cmocka_unit_test(or_directly_from_the_initial_size),
        cmocka_unit_test(or_directly_from_one_initial_size_to_another),
        cmocka_unit_test(without_cuda_ipc_the_bytes_are_staged_and_the_user_is_told_once),
        cmocka_unit_test(the_reason_can_be_on_the_other_side),
        cmocka_unit_test(a_ucx_with_no_cuda_at_all_still_moves_device_memory),
        cmocka_unit_test(a_sender_with_no_window_stages_too),
        cmocka_unit_test(a_mapping_that_fails_turns_cuda_ipc_off_for_no_later_peer),
        cmocka_unit_test(the_bytes_arrive_even_if_only_the_mapping_of_ucx_fails),
        cmocka_unit_test(a_receiver_stages_only_while_outside_the_primary_context),
        cmocka_unit_test(a_sender_with_no_window_still_sends_its_initial_size_directly),
        cmocka_unit_test(a_process_id_that_comes_again_is_never_read_through_an_earlier_window),
        cmocka_unit_test(nor_through_the_window_of_a_peer_that_has_it_too),
        cmocka_unit_test(the_flags_of_the_context_stay_as_they_were),
        cmocka_unit_test(all_can_send_more_than_a_window_to_all_at_once),
        cmocka_unit_test(a_stopped_peer_leaves_slots_for_the_others),
        cmocka_unit_test(if_stopped_peers_hold_every_slot_the_others_are_served_through_the_host),
        cmocka_unit_test(trim_returns_all_of_the_pool_while_a_peer_is_stopped),
        cmocka_unit_test(growing_sending_freeing_and_trimming_keeps_device_memory_bounded),
        cmocka_unit_test(an_allocation_at_the_limit_waits_for_freed_blocks_to_be_sent),
        cmocka_unit_test(the_mapping_lasts_until_the_last_connection_closes_and_can_be_made_again),
        cmocka_unit_test(neither_window_nor_slab_of_a_departed_peer_stays_mapped),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
