/* The other side breaks the protocol: with bytes of the test's own, or through the library's
 * insides. */
#include "peer/channel.h"
#include "support/party.h"

#include <openssl/hmac.h>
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
    {{SP_WIRE_MAGIC, SP_WIRE_VERSION + 1, SP_FRAME_HELLO, 32}, 44, "speaks version 2"},
    {{SP_WIRE_MAGIC, SP_WIRE_VERSION, SP_FRAME_HELLO, UINT32_MAX}, 12, "the limit is 16384"},
    {{SP_WIRE_MAGIC, SP_WIRE_VERSION, SP_FRAME_HELLO, 32}, 5, "broke off"},
    {{SP_WIRE_MAGIC, SP_WIRE_VERSION, SP_FRAME_HELLO, 32}, 30, "broke off"},
    {{SP_WIRE_MAGIC, SP_WIRE_VERSION, SP_FRAME_HELLO, 31}, 43, "unexpected frame"},
    {{SP_WIRE_MAGIC, SP_WIRE_VERSION, SP_FRAME_ADOPT, 0}, 12, "unexpected frame"},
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
        REQUIRE_ERROR(outcome(request), PROTOCOL, bad_frames[i].cause);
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

static void write_frame(int file, sp_frame_kind_t kind, const void *body, uint32_t length)
{
    sp_frame_t frame = {SP_WIRE_MAGIC, SP_WIRE_VERSION, kind, length};
    REQUIRE(write(file, &frame, sizeof frame) == sizeof frame);
    REQUIRE(!length || write(file, body, length) == length);
}

PARTY(an_address_that_ucx_would_abort_on_is_refused, 1)
{
    streampool_listener_t *listener = NULL;
    struct {
        uint64_t by_connector;
        sp_hello_t own, other;
    } transcript = {.by_connector = true};
    unsigned char bytes[SP_PROOF_SIZE];
    REQUIRE_OK(streampool_peer_listen(&listener, NULL));
    int file = dial(listener);
    write_frame(file, SP_FRAME_HELLO, &transcript.own, sizeof transcript.own);
    REQUIRE(recv(file, bytes, sizeof(sp_frame_t), MSG_WAITALL) > 0);
    REQUIRE(recv(file, &transcript.other, sizeof transcript.other, MSG_WAITALL) > 0);
    HMAC(EVP_sha256(), "", 0, (unsigned char *)&transcript, sizeof transcript, bytes, NULL);
    write_frame(file, SP_FRAME_PROOF, bytes, sizeof bytes);
    write_frame(file, SP_FRAME_ADOPT, NULL, 0);

    REQUIRE_OK(streampool_set_option("log", "info"));
    capture_warnings();
    write_frame(file, SP_FRAME_READY, memset(bytes, 0xff, sizeof bytes), sizeof bytes);
    while (read(file, bytes, sizeof bytes) > 0)
        continue;
    REQUIRE_OK(streampool_set_option("log", NULL));
    REQUIRE(strstr(captured_warnings(), "unknown format"));
}

/* ---- Packets ---- */

#define OFFER(bytes, how)                                                                          \
    {                                                                                              \
        .kind = SP_PACKET_OFFER, .id = 1, .size = (bytes), .flags = (how)                          \
    }
#define DATA(bytes)                                                                                \
    {                                                                                              \
        .kind = SP_PACKET_DATA, .id = 1, .size = (bytes)                                           \
    }

/* The size of a DATA says how many bytes to send with it. */
static const struct bad_packets {
    sp_packet_t packets[3];
    const char *cause;
} bad_packets[] = {
    {{OFFER(100, SP_FLAG_UNASKED), DATA(99)}, "cut short"},
    {{OFFER(100, SP_FLAG_UNASKED), DATA(101)}, "longer than"},
    {{OFFER(100, SP_FLAG_UNASKED), DATA(100), DATA(100)}, "for no message"},
    {{OFFER(100, SP_FLAG_RENDEZVOUS), DATA(100)}, "not asked for"},
    {{OFFER(100, 0), OFFER(100, 0)}, "malformed offer"},
    {{OFFER(UINT64_MAX, 0)}, "malformed offer"},
    {{OFFER(SP_CREDIT_BYTES + 1, SP_FLAG_UNASKED)}, "credit for"},
    {{DATA(1)}, "for no message"},
    {{{.kind = SP_PACKET_GO, .id = 7}}, "no offer"},
    {{{.kind = SP_PACKET_CREDIT, .messages = 1}}, "more credit"},
    {{{.kind = SP_PACKET_OFFER, .channel = 77}}, "no channel"},
    {{{.kind = 200}}, "unknown kind"},
};

static const struct bad_packets *current;

static void forget_move(sp_move_t *move, streampool_status_t status)
{
    (void)status;
    free(move->buffer);
    free(move);
}

static void send_bad_packets(streampool_request_t *request)
{
    static char zeros[200];
    const streampool_peer_t *peer = request->subject;
    for (size_t i = 0; i < SP_COUNT(current->packets) && current->packets[i].kind; i++) {
        sp_packet_t packet = current->packets[i];
        packet.channel += peer->in_link.id;
        sp_move_t *move = malloc(sizeof *move);
        sp_buffer_t *buffer = malloc(sizeof *buffer);
        *buffer = (sp_buffer_t){zeros, .size = packet.kind == SP_PACKET_DATA ? packet.size : 0};
        *move = (sp_move_t){.buffer = buffer, .done = forget_move, .header.packet = packet};
        sp_carrier_send(&peer->link->carrier, move);
    }
    sp_request_end(request, STREAMPOOL_SUCCESS);
}

PARTY(a_malformed_packet_ends_the_connection_with_its_cause, 2)
{
    static const sp_request_kind_t kind = {.start = send_bad_packets};
    for (current = bad_packets; current < bad_packets + SP_COUNT(bad_packets); current++) {
        streampool_peer_t *peer = connect_to(!rank);
        streampool_request_t *request = NULL;
        if (rank == 0) {
            REQUIRE_OK(sp_request_create(&kind, sizeof *request, &request));
            request->subject = peer;
            REQUIRE_OK(sp_request_perform(request, PATIENCE));
        }
        REQUIRE_OK(streampool_peer_recv_host(peer, 5, NULL, 0, &request));
        if (rank == 0)
            REQUIRE(outcome(request) == STREAMPOOL_ERROR_PEER_LOST);
        else
            REQUIRE_ERROR(outcome(request), PROTOCOL, current->cause);
        REQUIRE_OK(streampool_peer_close(peer, PATIENCE));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_connect_says_what_is_wrong_with_the_listener),
        cmocka_unit_test(a_listener_hangs_up_on_strangers_and_goes_on),
        cmocka_unit_test(an_address_that_ucx_would_abort_on_is_refused),
        cmocka_unit_test(a_malformed_packet_ends_the_connection_with_its_cause),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
