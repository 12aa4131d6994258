/* A message whose size does not fit in 32 bits. */
#include "support/party.h"

#define SIZE (4 * GIB + 4097)

PARTY(over_four_gibibytes_arrive_by_either_protocol, 2)
{
    streampool_peer_t *peer = start_pair();
    void *block = new_block(SIZE);
    for (unsigned eager = 0; eager < 2; eager++) {
        REQUIRE_OK(streampool_peer_set_rndv_thresh(SIZE + eager));
        if (rank == 0)
            write_pattern(block, SIZE, eager);
        meet();
        REQUIRE_OK(
            outcome(rank ? post_recv(peer, 0, block, SIZE) : post_send(peer, 0, block, SIZE)));
        REQUIRE(rank == 0 || (last_result.size == SIZE && has_pattern(block, SIZE, eager)));
    }
    streampool_peer_stats_t stats = peer_stats();
    REQUIRE(stats.sent_eager.bytes + stats.received_eager.bytes == SIZE);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(over_four_gibibytes_arrive_by_either_protocol),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
