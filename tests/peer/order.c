/* Transfers follow their streams' work, and nothing else. Each test runs for both protocols. */
#include "support/party.h"

#define SIZE (256 * KIB)

static void both_ways(void (*test)(streampool_peer_t *))
{
    streampool_peer_t *peer = start_pair();
    for (size_t threshold = SIZE; threshold <= SIZE + 1; threshold++) {
        REQUIRE_OK(streampool_peer_set_rndv_thresh(threshold));
        test(peer);
        meet();
    }
}

static void *filled_block(unsigned char byte)
{
    void *block = new_block(SIZE);
    fill(block, SIZE, byte, STREAM);
    REQUIRE_OK(cuStreamSynchronize(STREAM));
    return block;
}

static void receive_only(streampool_peer_t *peer, uint64_t tag, unsigned char byte)
{
    REQUIRE(outcome(post_recv_new(peer, tag)) == 0 && holds(last_result.block, SIZE, byte));
}

/* Gives a transfer that does not wait the time to go wrong, and then lets the stream finish. */
static void let_finish(streampool_request_t *request)
{
    bool early = streampool_request_wait(request, 30) != STREAMPOOL_ERROR_NOT_READY;
    REQUIRE(!early || cuStreamQuery(STREAM) == CUDA_SUCCESS);
    REQUIRE_OK(cuStreamSynchronize(STREAM));
    REQUIRE_OK(outcome(request));
}

static void slow_producer(streampool_peer_t *peer)
{
    if (rank == 1) {
        receive_only(peer, 0, 2);
        return;
    }
    void *block = filled_block(1);
    slow_kernel(STREAM);
    fill(block, SIZE, 2, STREAM);
    let_finish(post_send(peer, 0, block, SIZE));
}

PARTY(a_send_follows_a_slow_producer, 2)
{
    both_ways(slow_producer);
}

/* Rank 0 sends 2s. Rank 1 holds 1s, which a slow kernel is still to copy when `receive` runs. */
static void beside_a_slow_reader(streampool_peer_t *peer,
                                 void (*receive)(streampool_peer_t *, void *))
{
    void *block = filled_block(rank ? 1 : 2);
    if (rank == 0) {
        REQUIRE_OK(outcome(post_send(peer, 0, block, SIZE)));
        return;
    }
    void *copy = filled_block(0);
    slow_kernel(STREAM);
    REQUIRE_OK(cuMemcpyDtoDAsync(address_of(copy), address_of(block), SIZE, STREAM));
    receive(peer, block);
    REQUIRE(holds(copy, SIZE, 1));
}

static void receive_in_place(streampool_peer_t *peer, void *block)
{
    let_finish(post_recv(peer, 0, block, SIZE));
    REQUIRE(holds(block, SIZE, 2));
}

static void slow_reader(streampool_peer_t *peer)
{
    beside_a_slow_reader(peer, receive_in_place);
}

PARTY(a_receive_follows_a_slow_reader, 2)
{
    both_ways(slow_reader);
}

static void free_and_receive_anew(streampool_peer_t *peer, void *block)
{
    REQUIRE_OK(streampool_free(block));
    receive_only(peer, 0, 2);
}

static void slow_reader_of_freed_memory(streampool_peer_t *peer)
{
    beside_a_slow_reader(peer, free_and_receive_anew);
}

PARTY(a_new_block_is_not_one_that_a_kernel_still_reads, 2)
{
    both_ways(slow_reader_of_freed_memory);
}

static streampool_status_t free_on_another_stream(void *block)
{
    return streampool_free_async(block, create_stream());
}

static void free_at_once(streampool_peer_t *peer)
{
    static streampool_status_t (*const ways[])(void *) = {
        streampool_free, streampool_free_sync, streampool_free_detached, free_on_another_stream};
    for (unsigned char way = 0; rank == 0 && way < SP_COUNT(ways); way++) {
        void *block = filled_block(way);
        REQUIRE_OK(streampool_peer_send(peer, way, block, SIZE, STREAM, NULL));
        REQUIRE_OK(ways[way](block));
        REQUIRE_OK(streampool_trim(0));
        for (int i = 0; i < 8; i++)
            filled_block(255);
    }
    meet();
    for (unsigned char way = 0; rank == 1 && way < SP_COUNT(ways); way++)
        receive_only(peer, way, way);
}

PARTY(a_block_may_be_freed_in_any_way_once_its_send_is_posted, 2)
{
    both_ways(free_at_once);
}

PARTY(cuda_free_may_follow_the_post_under_the_preload, 2)
{
    streampool_peer_t *peer = start_pair();
    streampool_request_t *send = NULL;
    void *block = device_alloc(SIZE);
    bool pooled = streampool_query(block, NULL, NULL) == 0;
    REQUIRE(pooled == (getenv("LD_PRELOAD") != NULL));
    if (rank == 0) {
        write_pattern(block, SIZE, 5);
        send = post_send(peer, 0, block, SIZE);
        REQUIRE(!pooled || cuMemFree(address_of(block)) == 0);
        write_pattern(device_alloc(SIZE), SIZE, 6);
    }
    meet();
    REQUIRE_OK(outcome(rank ? post_recv(peer, 0, block, SIZE) : send));
    REQUIRE(rank == 0 || has_pattern(block, SIZE, 5));
}

static void beside_a_kernel(streampool_peer_t *peer)
{
    void *block = filled_block(rank ? 0 : 3);
    void *late = filled_block(rank ? 0 : 4);
    CUstream busy = create_stream();
    streampool_request_t *behind = NULL;
    endless_kernel(busy);
    if (rank == 0)
        REQUIRE_OK(streampool_peer_send(peer, 1, late, SIZE, busy, &behind));
    else
        REQUIRE_OK(streampool_peer_recv(peer, 1, late, SIZE, busy, &behind));
    REQUIRE_OK(outcome(rank ? post_recv_new(peer, 0) : post_send(peer, 0, block, SIZE)));
    block = rank ? last_result.block : block;
    REQUIRE(streampool_request_test(behind) == STREAMPOOL_ERROR_NOT_READY);
    REQUIRE(cuStreamQuery(busy) == CUDA_ERROR_NOT_READY);
    meet();
    end_endless_kernels();
    REQUIRE(outcome(behind) == 0 && holds(block, SIZE, 3) && holds(late, SIZE, 4));
}

PARTY(a_kernel_on_one_stream_holds_up_no_transfer_on_another, 2)
{
    both_ways(beside_a_kernel);
}

PARTY(nor_does_it_hold_up_the_first_connection_and_transfer, 2)
{
    start_device();
    void *block = patterned_block(SIZE, (uint64_t)rank);
    CUstream busy = create_stream();
    endless_kernel(busy);
    streampool_peer_t *peer = connect_to(!rank);
    REQUIRE_OK(outcome(rank ? post_recv(peer, 0, block, SIZE) : post_send(peer, 0, block, SIZE)));
    static char host[SIZE];
    void *others[] = {device_alloc(SIZE), host, rank ? host : block};
    for (void **buffer = others; buffer < others + SP_COUNT(others); buffer++)
        REQUIRE_OK(
            outcome(rank ? post_recv(peer, 0, *buffer, SIZE) : post_send(peer, 0, *buffer, SIZE)));
    REQUIRE(cuStreamQuery(busy) == CUDA_ERROR_NOT_READY);
    meet();
    end_endless_kernels();
    REQUIRE(has_pattern(block, SIZE, 0));
}

static void in_posting_order(streampool_peer_t *peer)
{
    void *blocks[] = {filled_block(1), filled_block(2), filled_block(3)};
    if (rank == 1) {
        receive_only(peer, 8, 3);
        receive_only(peer, STREAMPOOL_ANY_TAG, 1);
        receive_only(peer, 7, 2);
        return;
    }
    slow_kernel(STREAM);
    streampool_request_t *first = post_send(peer, 7, blocks[0], SIZE);
    REQUIRE_OK(streampool_peer_send(peer, 7, blocks[1], SIZE, create_stream(), NULL));
    REQUIRE_OK(streampool_peer_send(peer, 8, blocks[2], SIZE, create_stream(), NULL));
    let_finish(first);
}

PARTY(messages_match_in_the_order_of_posting_and_by_tag, 2)
{
    both_ways(in_posting_order);
}

static void during_a_capture(streampool_peer_t *peer)
{
    void *block = filled_block(rank ? 0 : 9);
    CUstream stream = create_stream();
    CUstream capturing = create_stream();
    CUgraph graph = NULL;
    streampool_request_t *request = NULL;
    REQUIRE_OK(cuStreamBeginCapture(capturing, CU_STREAM_CAPTURE_MODE_GLOBAL));
    REQUIRE_ERROR(streampool_peer_send(peer, 0, block, SIZE, capturing, NULL), CAPTURE, "graph");
    REQUIRE_OK(rank ? streampool_peer_recv(peer, 0, block, SIZE, stream, &request)
                    : streampool_peer_send(peer, 0, block, SIZE, stream, &request));
    REQUIRE_OK(outcome(request));
    REQUIRE_OK(cuStreamEndCapture(capturing, &graph));
    REQUIRE(cuGraphDestroy(graph) == 0 && holds(block, SIZE, 9));
}

PARTY(a_capture_takes_no_transfer_and_survives_one_beside_it, 2)
{
    both_ways(during_a_capture);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_send_follows_a_slow_producer),
        cmocka_unit_test(a_receive_follows_a_slow_reader),
        cmocka_unit_test(a_new_block_is_not_one_that_a_kernel_still_reads),
        cmocka_unit_test(a_block_may_be_freed_in_any_way_once_its_send_is_posted),
        cmocka_unit_test(cuda_free_may_follow_the_post_under_the_preload),
        cmocka_unit_test(a_kernel_on_one_stream_holds_up_no_transfer_on_another),
        cmocka_unit_test(nor_does_it_hold_up_the_first_connection_and_transfer),
        cmocka_unit_test(messages_match_in_the_order_of_posting_and_by_tag),
        cmocka_unit_test(a_capture_takes_no_transfer_and_survives_one_beside_it),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
