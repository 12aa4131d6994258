/* A peer that is killed. */
#include "support/party.h"

#include <pthread.h>
#include <unistd.h>

/* What the library promises. */
enum {
    NOTICE = 5000
};

static void require_lost(streampool_request_t *request)
{
    REQUIRE(streampool_request_wait(request, NOTICE) == STREAMPOOL_ERROR_PEER_LOST);
    streampool_request_free(request);
}

/* The pool may still be growing for a receive that has failed, whose block is then freed. */
static void require_no_block_left(void)
{
    if (!getenv("STREAMPOOL_INITIAL_SIZE"))
        trim_to_nothing();
    REQUIRE_OK(streampool_trim(0));
    REQUIRE(pool_stats().live_bytes == 0 && pool_stats().pending_bytes == 0);
}

PARTY(every_pending_request_fails_and_no_block_is_left, 2)
{
    streampool_peer_t *peer = start_pair();
    void *blocks[] = {new_block(MIB), new_block(MIB)};
    REQUIRE_OK(
        outcome(rank ? post_recv(peer, 0, blocks[0], MIB) : post_send(peer, 0, blocks[0], MIB)));
    if (rank == 1) {
        /* A child of its own must not keep it alive in our eyes. It ends when rank 0 does. */
        if (fork() == 0) {
            await_end_of(0);
            _exit(0);
        }
        CUstream busy = create_stream();
        endless_kernel(busy);
        REQUIRE_OK(streampool_peer_send(peer, 3, blocks[0], MIB, busy, NULL));
        catch_up(peer);
        pause();
    }
    streampool_request_t *requests[] = {post_send(peer, 1, blocks[0], MIB),
                                        post_recv(peer, 2, blocks[1], MIB), post_recv_new(peer, 3)};
    REQUIRE(streampool_free(blocks[0]) == 0 && streampool_free(blocks[1]) == 0);
    catch_up(peer);
    signal_rank(1, SIGKILL);
    for (size_t i = 0; i < SP_COUNT(requests); i++)
        require_lost(requests[i]);
    require_lost(post_recv_new(peer, 4));
    require_no_block_left();
    REQUIRE_OK(streampool_peer_close(peer, PATIENCE));
}

/* Both ways and by both protocols, until the peer is lost. Whatever succeeds must be right. */
static void *talk(void *peer)
{
    streampool_status_t status = STREAMPOOL_SUCCESS;
    for (uint64_t round = 0; !status; round++) {
        streampool_request_t *requests[16];
        size_t size = round % 2 ? 4 * MIB : 20 * KIB;
        void *block = patterned_block(size, round);
        for (size_t i = 0; i < SP_COUNT(requests); i++)
            requests[i] = i % 2 ? post_recv_new(peer, 0) : post_send(peer, 0, block, size);
        REQUIRE_OK(streampool_free(block));
        for (size_t i = 0; i < SP_COUNT(requests); i++) {
            streampool_status_t own = outcome(requests[i]);
            REQUIRE(!own || own == STREAMPOOL_ERROR_PEER_LOST);
            REQUIRE(!last_result.block || has_pattern(last_result.block, size, round));
            REQUIRE_OK(streampool_free(last_result.block));
            status = status ? status : own;
        }
    }
    return NULL;
}

PARTY(a_death_in_mid_transfer_harms_no_other_connection, MOST_RANKS)
{
    start_device();
    if (rank > 1)
        talk(connect_to(0));
    streampool_peer_t *survivor = connect_to(!rank);
    for (int victim = 2; victim < MOST_RANKS; victim++) {
        if (rank == 0) {
            pthread_t talker;
            uint64_t before = peer_stats().received_rendezvous.messages;
            REQUIRE_OK(pthread_create(&talker, NULL, talk, connect_to(victim)));
            while (peer_stats().received_rendezvous.messages < before + 9 + (unsigned)victim)
                usleep(100);
            signal_rank(victim, SIGKILL);
            struct timespec deadline = {time(NULL) + NOTICE / 1000, 0};
            REQUIRE_OK(pthread_timedjoin_np(talker, NULL, &deadline));
        }
        void *block = patterned_block(MIB, (uint64_t)rank);
        REQUIRE_OK(outcome(rank ? post_recv(survivor, 0, block, MIB)
                                : post_send(survivor, 0, block, MIB)));
        REQUIRE(has_pattern(block, MIB, 0) && streampool_free(block) == 0);
    }
    require_no_block_left();
    catch_up(survivor);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_pending_request_fails_and_no_block_is_left),
        cmocka_unit_test(a_death_in_mid_transfer_harms_no_other_connection),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
