/* The other side breaks the protocol, with bytes of the test's own or through our insides. */
#include "peer/message/channel.h"
#include "support/party.h"

#include <stdio.h>
#include <unistd.h>

/* ---- Frames ---- */

typedef struct bad_frame {
    sp_frame_t frame;
    size_t size; /* to send, of the frame and a body of zeros */
    const char *cause;
} bad_frame_t;

static const bad_frame_t bad_frames[] = {
    {{"GET ", 0, 0, 0}, 40, "not a streampool peer"},
    {{SP_WIRE_MAGIC, 1, SP_FRAME_HELLO, 32}, 44, "speaks version 1 of the peer protocol"},
    {{SP_WIRE_MAGIC, SP_WIRE_VERSION + 1, SP_FRAME_HELLO, 32}, 44, "speaks version 3"},
    {{SP_WIRE_MAGIC, SP_WIRE_VERSION, SP_FRAME_HELLO, UINT32_MAX}, 12, "the limit is 256"},
    {{SP_WIRE_MAGIC, SP_WIRE_VERSION, SP_FRAME_HELLO, 32}, 5, "broke off"},
    {{SP_WIRE_MAGIC, SP_WIRE_VERSION, SP_FRAME_HELLO, 32}, 30, "broke off"},
    {{SP_WIRE_MAGIC, SP_WIRE_VERSION, SP_FRAME_HELLO, 31}, 43, "unexpected frame"},
    {{SP_WIRE_MAGIC, SP_WIRE_VERSION, SP_FRAME_PACKET, 0}, 12, "unexpected frame"},
};

/* Sends it, and reads until the library hangs up. */
static void misbehave(int file, const bad_frame_t *bad)
{
    char bytes[64] = {0};
    memcpy(bytes, &bad->frame, sizeof bad->frame);
    REQUIRE(send(file, bytes, bad->size, MSG_NOSIGNAL) == (ssize_t)bad->size);
    shutdown(file, SHUT_WR);
    while (read(file, bytes, sizeof bytes) > 0)
        continue;
    close(file);
}

static struct sockaddr_in loopback(long port)
{
    return (struct sockaddr_in){AF_INET, htons((uint16_t)port),
                                .sin_addr = {htonl(INADDR_LOOPBACK)}};
}

PARTY(a_connect_says_what_is_wrong_with_the_listener, 1)
{
    struct sockaddr_in address = loopback(0);
    int listening = socket(AF_INET, SOCK_STREAM, 0);
    char text[32];
    REQUIRE(!bind(listening, (struct sockaddr *)&address, sizeof address) && !listen(listening, 1));
    REQUIRE_OK(getsockname(listening, (struct sockaddr *)&address, &(socklen_t){sizeof address}));
    snprintf(text, sizeof text, ":%u", ntohs(address.sin_port));
    streampool_request_t *request = NULL;
    for (size_t i = 0; i < SP_COUNT(bad_frames); i++) {
        REQUIRE_OK(streampool_peer_connect(text, &request));
        misbehave(accept(listening, NULL, NULL), &bad_frames[i]);
        bool is_cut = strcmp(bad_frames[i].cause, "broke off") == 0;
        REQUIRE(outcome(request) ==
                (is_cut ? STREAMPOOL_ERROR_PEER_LOST : STREAMPOOL_ERROR_PROTOCOL));
        REQUIRE(strstr(streampool_last_error(), bad_frames[i].cause));
    }
    REQUIRE(streampool_peer_connect(text, &request) == 0 &&
            streampool_request_cancel(request) == 0);
    REQUIRE_ERROR(outcome(request), CANCELLED, "cancelled");
}

static int dial(const streampool_listener_t *listener)
{
    struct sockaddr_in address =
        loopback(strtol(strchr(streampool_listener_address(listener), ':') + 1, NULL, 10));
    int file = socket(AF_INET, SOCK_STREAM, 0);
    REQUIRE_OK(connect(file, (struct sockaddr *)&address, sizeof address));
    return file;
}

PARTY(a_listener_hangs_up_on_strangers_and_goes_on, 1)
{
    streampool_listener_t *listener = NULL;
    streampool_request_t *request = NULL;
    REQUIRE_OK(streampool_peer_listen(&listener, NULL));
    dial(listener); /* and says nothing */
    for (size_t i = 0; i < SP_COUNT(bad_frames); i++)
        misbehave(dial(listener), &bad_frames[i]);
    REQUIRE_OK(streampool_peer_connect(streampool_listener_address(listener), &request));
    REQUIRE(outcome(request) == 0 && peer_stats().refused_connections == SP_COUNT(bad_frames));
}

/* ---- Packets ---- */

// clang-format off
#define OFFER(bytes, how) {.kind = SP_PACKET_OFFER, .id = 1, .size = (bytes), .flags = (how)}
#define DATA(from, bytes) {.kind = SP_PACKET_DATA, .id = 1, .offset = (from), .size = (bytes)}
#define PIECE(bytes, at) {.kind = SP_PACKET_PIECE, .id = 1, .size = (bytes), .address = (at)}
#define KEY {.kind = SP_PACKET_KEY}
#define ASKED {.kind = SP_PACKET_OFFER, .id = 1, .tag = 6, .size = 100, .flags = SP_FLAG_RENDEZVOUS}
// clang-format on

/* The size of a DATA says how many bytes to send with it. A receive waits for ASKED. */
static const struct bad_packets {
    sp_packet_t packets[3];
    const char *cause;
} bad_packets[] = {
    {{OFFER(100, SP_FLAG_UNASKED), DATA(0, 50), DATA(51, 49)}, "a gap"},
    {{OFFER(100, SP_FLAG_UNASKED), DATA(0, 101)}, "longer than"},
    {{OFFER(100, SP_FLAG_UNASKED), DATA(0, 100), DATA(0, 100)}, "for no message"},
    {{OFFER(100, SP_FLAG_RENDEZVOUS), DATA(0, 100)}, "not asked for"},
    {{OFFER(100, SP_FLAG_RENDEZVOUS), KEY, PIECE(100, 0)}, "not asked for"},
    {{ASKED, PIECE(100, 0)}, "in no region"},
    {{ASKED, KEY, PIECE(100, 901)}, "in no region"},
    {{ASKED, KEY, PIECE(100, 0)}, "in no region"}, /* by a medium that the GO did not allow */
    {{ASKED, KEY, PIECE(101, 0)}, "longer than"},
    {{OFFER(100, 0), OFFER(100, 0)}, "malformed offer"},
    {{OFFER(UINT64_MAX, 0)}, "malformed offer"},
    {{OFFER(SP_CREDIT_BYTES + 1, SP_FLAG_UNASKED)}, "credit for"},
    {{DATA(0, 1)}, "for no message"},
    {{{.kind = SP_PACKET_GO, .id = 7}}, "no offer"},
    {{{.kind = SP_PACKET_TAKEN}}, "no piece"},
    {{{.kind = SP_PACKET_CREDIT, .messages = 1}}, "more credit"},
    {{{.kind = 200}}, "unknown kind"},
};

static const struct bad_packets *current;

static void send_bad_packets(streampool_request_t *request)
{
    static const sp_key_t key = {.size = 1000};
    streampool_peer_t *peer = request->subject;
    for (size_t i = 0; i < SP_COUNT(current->packets) && current->packets[i].kind; i++) {
        sp_packet_t packet = current->packets[i];
        size_t size = packet.kind == SP_PACKET_KEY    ? sizeof key
                      : packet.kind == SP_PACKET_DATA ? packet.size
                                                      : 0;
        REQUIRE_OK(sp_channel_send(peer, packet, &key, size));
    }
    sp_request_end(request, STREAMPOOL_SUCCESS);
}

PARTY(a_malformed_packet_ends_the_connection_with_its_cause, 2)
{
    static const sp_request_kind_t kind = {.start = send_bad_packets};
    static char buffer[100];
    for (current = bad_packets; current < bad_packets + SP_COUNT(bad_packets); current++) {
        streampool_peer_t *peer = connect_to(!rank);
        streampool_request_t *request = NULL;
        streampool_request_t *asking = NULL;
        REQUIRE_OK(streampool_peer_recv_host(peer, 6, buffer, sizeof buffer, &asking));
        REQUIRE_OK(streampool_peer_recv_host(peer, 5, NULL, 0, &request));
        REQUIRE(streampool_request_wait(request, 10) == STREAMPOOL_ERROR_NOT_READY);
        meet();
        if (rank == 0) {
            streampool_request_t *misdeed = NULL;
            REQUIRE_OK(sp_request_create(&kind, sizeof *misdeed, &misdeed));
            misdeed->subject = peer;
            REQUIRE_OK(sp_request_perform(misdeed, PATIENCE));
            REQUIRE(outcome(request) == STREAMPOOL_ERROR_PEER_LOST);
        } else {
            REQUIRE_ERROR(outcome(request), PROTOCOL, current->cause);
        }
        REQUIRE(outcome(asking) != 0 && streampool_peer_close(peer, PATIENCE) == 0);
    }
}

PARTY(an_address_that_ucx_would_abort_on_is_refused, 1)
{
    static const sp_key_t key = {.medium = SP_MEDIUM_IPC, .worker = {0xff}};
    ucp_ep_h endpoint = NULL;
    REQUIRE_OK(sp_fabric_open(SP_MEDIUM_IPC));
    REQUIRE_ERROR(sp_fabric_connect(&key, &endpoint), PROTOCOL, "unknown format");
    sp_fabric_close_all();
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_connect_says_what_is_wrong_with_the_listener),
        cmocka_unit_test(a_listener_hangs_up_on_strangers_and_goes_on),
        cmocka_unit_test(a_malformed_packet_ends_the_connection_with_its_cause),
        cmocka_unit_test(an_address_that_ucx_would_abort_on_is_refused),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
