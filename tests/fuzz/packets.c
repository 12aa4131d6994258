/*
 * Packets from a peer that has passed the handshake, among the program's own calls.
 *
 * A receive succeeds only with a whole message that was offered, and no message is received twice.
 * Nothing is written past a buffer. Data leaves only as it was offered, and after a GO unless it is
 * eager. A piece keeps its bytes until it is answered. Once the peer has gone, every request ends
 * and every block is free.
 */
#include "fuzz/support/engine.h"
#include "fuzz/support/remote.h"
#include "fuzz/support/ucx.h"
#include "fuzz/support/verbs.h"
#include "sim/sim.h"

#include <streampool/streampool.h>

enum {
    LARGEST_BUFFER = 16384,
    GUARD_SIZE = 256,
    REGION_SIZE = 2 * LARGEST_BUFFER,
    UNTOUCHED = 0xee /* a byte of no message */
};

typedef enum place {
    ON_HOST,
    ON_DEVICE, /* in the initial slab, and so sent directly */
    OUTSIDE_THE_POOL,
    IN_NEW_BLOCK
} place_t;

/* One of the program's sends or receives. */
typedef struct call {
    streampool_request_t *request;
    bool receives;
    place_t place;
    uint64_t tag;
    unsigned char *buffer;
    size_t size;
} call_t;

typedef struct offer {
    sp_packet_t packet;
    uint64_t moved; /* bytes that the fuzzer has sent */
    bool wanted, lent, declined, delivered;
} offer_t;

typedef struct direction {
    uint64_t last_id;
    offer_t offers[VERBS_MOST_LINES + 1]; /* by id */
} direction_t;

static CUcontext context;
static CUstream stream;

static struct run {
    remote_t remote;
    direction_t in, out;                  /* as the library sees them */
    sp_packet_t pieces[VERBS_MOST_LINES]; /* the library's */
    size_t pieces_lent, pieces_taken;
    call_t calls[VERBS_MOST_LINES];
    size_t call_count;
    bool was_deaf; /* the fuzzer hung up early, and so may have missed what was sent */
} run;

static offer_t *find_offer(direction_t *direction, uint64_t id)
{
    return id - 1 < direction->last_id ? &direction->offers[id] : NULL;
}

static bool is_all(const unsigned char *bytes, size_t size, unsigned char byte)
{
    return !size || (*bytes == byte && memcmp(bytes, bytes + 1, size - 1) == 0);
}

/* ---- The peer's packets. Messages count from 0, and an error is added to what is right. ---- */

/* The packet is followed by `size` bytes: those of `data`, or else each the message's id. */
static void tell_with(sp_packet_t packet, const void *data, size_t size)
{
    static unsigned char body[sizeof packet + REGION_SIZE];
    memcpy(body, &packet, sizeof packet);
    if (data)
        memcpy(body + sizeof packet, data, size);
    else
        memset(body + sizeof packet, (unsigned char)packet.id, size);
    remote_write_frame(&run.remote, SP_FRAME_PACKET, body, sizeof packet + size);
}

static void tell(sp_packet_t packet)
{
    tell_with(packet, NULL, 0);
}

/* TAG, SIZE, FLAGS, ID_ERROR */
static void offer(const uint64_t *numbers)
{
    sp_packet_t packet = {.kind = SP_PACKET_OFFER,
                          .id = run.in.last_id + 1 + numbers[3],
                          .tag = numbers[0],
                          .size = numbers[1],
                          .flags = (uint16_t)numbers[2]};
    if (!numbers[3])
        run.in.offers[++run.in.last_id].packet = packet;
    tell(packet);
}

/* MESSAGE, SIZE (0 for all the rest), OFFSET_ERROR */
static sp_packet_t next_part(sp_packet_kind_t kind, const uint64_t *numbers)
{
    sp_packet_t packet = {(uint16_t)kind, .id = numbers[0] + 1, .offset = numbers[2], numbers[1]};
    offer_t *offered = find_offer(&run.in, packet.id);
    if (offered) {
        packet.size = packet.size ? packet.size : offered->packet.size - offered->moved;
        packet.offset += offered->moved;
        offered->moved = packet.offset + packet.size;
    }
    return packet;
}

static void data(const uint64_t *numbers)
{
    sp_packet_t packet = next_part(SP_PACKET_DATA, numbers);
    tell_with(packet, NULL, packet.size % REGION_SIZE);
}

/* The same, and then REGION. */
static void piece(const uint64_t *numbers)
{
    sp_packet_t packet = next_part(SP_PACKET_PIECE, numbers);
    packet.region = (uint32_t)numbers[3];
    packet.address = packet.id;
    tell(packet);
}

/* REGION, MEDIUM, SIZE_ERROR */
static void key(const uint64_t *numbers)
{
    sp_key_t made = {(uint32_t)numbers[0], (uint32_t)numbers[1], .size = REGION_SIZE + numbers[2]};
    tell_with((sp_packet_t){.kind = SP_PACKET_KEY}, &made, sizeof made);
}

/* DECLINED */
static void taken(const uint64_t *numbers)
{
    if (run.pieces_taken < run.pieces_lent && !run.remote.hung_up && !run.was_deaf) {
        const sp_packet_t *oldest = &run.pieces[run.pieces_taken++];
        offer_t *offered = &run.out.offers[oldest->id];
        REQUIRE(is_all(sp_as_pointer(oldest->address), oldest->size,
                       (unsigned char)offered->packet.tag));
        offered->declined = numbers[0];
        offered->delivered = !numbers[0];
    }
    tell((sp_packet_t){.kind = SP_PACKET_TAKEN, .flags = numbers[0] ? SP_FLAG_DECLINED : 0});
}

/* MESSAGE */
static void withdraw(const uint64_t *numbers)
{
    tell((sp_packet_t){.kind = SP_PACKET_WITHDRAW, .id = numbers[0] + 1});
}

/* MESSAGE, FLAGS */
static void go(const uint64_t *numbers)
{
    if (numbers[0] < VERBS_MOST_LINES)
        run.out.offers[numbers[0] + 1].wanted = true;
    tell((sp_packet_t){.kind = SP_PACKET_GO, .id = numbers[0] + 1, .flags = (uint16_t)numbers[1]});
}

/* MESSAGE, STATUS */
static void refuse(const uint64_t *numbers)
{
    tell((sp_packet_t){.kind = SP_PACKET_REFUSE, .id = numbers[0] + 1, .status = numbers[1]});
}

/* MESSAGES, BYTES */
static void credit(const uint64_t *numbers)
{
    tell((sp_packet_t){.kind = SP_PACKET_CREDIT, .messages = numbers[0], .size = numbers[1]});
}

/* KIND, BYTES_OF_DATA. Its other fields are 0. */
static void packet(const uint64_t *numbers)
{
    uint16_t kind = (uint16_t)numbers[0];
    if (kind != SP_PACKET_TAKEN || numbers[1] % LARGEST_BUFFER) /* taken() keeps count of those */
        tell_with((sp_packet_t){.kind = kind}, NULL, numbers[1] % LARGEST_BUFFER);
}

/* ---- The connection ---- */

static void hang_up(const uint64_t *numbers)
{
    run.was_deaf = true;
    remote_hang_up(&run.remote);
}

/* MOOD */
static void set_mood(const uint64_t *numbers)
{
    ucx_mood = numbers[0] % UCX_MOODS;
}

/* MILLISECONDS */
static void let_time_pass(const uint64_t *numbers)
{
    engine_run((int64_t)(numbers[0] % 4096) * SP_MILLISECOND);
}

/* ---- The program's calls ---- */

static call_t *prepare_call(uint64_t tag, uint64_t size, place_t place, unsigned char byte)
{
    call_t *call = &run.calls[run.call_count++];
    *call = (call_t){.place = place, .tag = tag, .size = sp_min(size, LARGEST_BUFFER)};
    if (place == IN_NEW_BLOCK)
        return call;
    void *buffer = place == ON_HOST ? malloc(call->size + GUARD_SIZE) : NULL;
    if (place == ON_DEVICE)
        REQUIRE_OK(streampool_malloc_async(&buffer, call->size + GUARD_SIZE, stream));
    if (place == OUTSIDE_THE_POOL)
        REQUIRE_OK(cuMemAlloc((CUdeviceptr *)&buffer, call->size + GUARD_SIZE));
    REQUIRE(buffer);
    call->buffer = memset(buffer, byte, call->size);
    memset(call->buffer + call->size, UNTOUCHED, GUARD_SIZE);
    return call;
}

/* SIZE, PLACE. Each byte of a message is its tag. */
static void send_message(const uint64_t *numbers)
{
    streampool_peer_t *peer = run.remote.peer;
    if (!peer)
        return;
    unsigned char tag = (unsigned char)run.call_count;
    call_t *call = prepare_call(tag, numbers[0], (place_t)(numbers[1] % 3), tag);
    REQUIRE_OK(
        call->place == ON_HOST
            ? streampool_peer_send_host(peer, tag, call->buffer, call->size, &call->request)
            : streampool_peer_send(peer, tag, call->buffer, call->size, stream, &call->request));
}

/* TAG, CAPACITY, PLACE */
static void receive_message(const uint64_t *numbers)
{
    streampool_peer_t *peer = run.remote.peer;
    if (!peer)
        return;
    call_t *call = prepare_call(numbers[0], numbers[1], (place_t)(numbers[2] % 4), UNTOUCHED);
    streampool_request_t **request = &call->request;
    call->receives = true;
    if (call->place == ON_HOST)
        REQUIRE_OK(streampool_peer_recv_host(peer, call->tag, call->buffer, call->size, request));
    else if (call->place != IN_NEW_BLOCK)
        REQUIRE_OK(
            streampool_peer_recv(peer, call->tag, call->buffer, call->size, stream, request));
    else
        REQUIRE_OK(streampool_peer_recv_new(peer, call->tag, call->size, stream, request));
}

/* CALL */
static void cancel(const uint64_t *numbers)
{
    if (run.call_count)
        REQUIRE_OK(streampool_request_cancel(run.calls[numbers[0] % run.call_count].request));
}

/* ON */
static void block_stream(const uint64_t *numbers)
{
    sim_resume();
    if (numbers[0])
        sim_block(stream);
}

static void close_peer(const uint64_t *numbers)
{
    if (run.remote.peer)
        REQUIRE_OK(streampool_peer_close(run.remote.peer, 0));
    run.remote.peer = NULL;
}

/* As at exit, when sends get some time to leave. */
static void linger(const uint64_t *numbers)
{
    sp_traffic_wind_up(sp_now() + SP_SECOND, SP_NEVER);
}

const verb_t verbs[] = {
    {"offer", 4, offer},
    {"data", 3, data},
    {"piece", 4, piece},
    {"key", 3, key},
    {"taken", 1, taken},
    {"withdraw", 1, withdraw},
    {"go", 2, go},
    {"refuse", 2, refuse},
    {"credit", 2, credit},
    {"packet", 2, packet},
    {"hang-up", 0, hang_up},
    {"mood", 1, set_mood},
    {"wait", 1, let_time_pass},
    {"send", 2, send_message},
    {"receive", 3, receive_message},
    {"cancel", 1, cancel},
    {"block", 1, block_stream},
    {"close", 0, close_peer},
    {"linger", 0, linger},
};
const size_t verb_count = SP_COUNT(verbs);

/* ---- Properties ---- */

/* Each message is small enough for one DATA or one piece. */
static void check_packet(const sp_packet_t *sent, const unsigned char *bytes, size_t size)
{
    if (sent->kind == SP_PACKET_OFFER) {
        REQUIRE(sent->id == ++run.out.last_id);
        run.out.offers[sent->id].packet = *sent;
    }
    if (sent->kind != SP_PACKET_DATA && sent->kind != SP_PACKET_PIECE) {
        REQUIRE(size == (sent->kind == SP_PACKET_KEY ? sizeof(sp_key_t) : 0));
        return;
    }
    offer_t *offered = find_offer(&run.out, sent->id);
    REQUIRE(offered && !offered->delivered && !sent->offset);
    REQUIRE(offered->wanted || offered->packet.flags & SP_FLAG_UNASKED);
    if (sent->kind == SP_PACKET_PIECE) {
        REQUIRE(!offered->lent && sent->size == offered->packet.size);
        offered->lent = true;
        run.pieces[run.pieces_lent++] = *sent;
    } else {
        REQUIRE(offered->lent == offered->declined && size == offered->packet.size);
        REQUIRE(is_all(bytes, size, (unsigned char)offered->packet.tag));
        offered->delivered = true;
    }
}

static bool was_sent(const call_t *call)
{
    for (uint64_t id = 1; id <= run.out.last_id; id++)
        if (run.out.offers[id].packet.tag == call->tag)
            return run.out.offers[id].delivered;
    return false;
}

static bool take_offer(const streampool_result_t *result, const unsigned char *bytes)
{
    for (uint64_t id = 1; id <= run.in.last_id; id++) {
        offer_t *offered = &run.in.offers[id];
        if (!offered->delivered && offered->packet.tag == result->tag &&
            offered->packet.size == result->size && is_all(bytes, result->size, (unsigned char)id))
            return offered->delivered = true;
    }
    return false;
}

static void check_received(const call_t *call, const streampool_result_t *result)
{
    REQUIRE(result->size <= call->size);
    REQUIRE(call->tag == result->tag || call->tag == STREAMPOOL_ANY_TAG);
    REQUIRE(take_offer(result, call->buffer ? call->buffer : result->block));
    if (call->buffer)
        REQUIRE(is_all(call->buffer + result->size, call->size - result->size, UNTOUCHED));
}

static void finish_call(const call_t *call)
{
    const streampool_result_t *result = streampool_request_result(call->request);
    REQUIRE(result);
    if (streampool_request_test(call->request))
        REQUIRE(*streampool_last_error() && !result->block);
    else if (call->receives)
        check_received(call, result);
    else
        REQUIRE(was_sent(call) || run.was_deaf);
    if (call->buffer)
        REQUIRE(is_all(call->buffer + call->size, GUARD_SIZE, UNTOUCHED));

    if (call->place == ON_HOST)
        free(call->buffer);
    else if (call->place == OUTSIDE_THE_POOL)
        REQUIRE_OK(cuMemFree((uintptr_t)call->buffer));
    else
        REQUIRE_OK(streampool_free_async(call->buffer ? call->buffer : result->block, stream));
    streampool_request_free(call->request);
}

/* ---- A run ---- */

static void settle(void)
{
    engine_run(2 * SP_MILLISECOND);
    REQUIRE_OK(cuCtxSetCurrent(context)); /* the engine has used this thread */
    remote_listen(&run.remote);
}

static void connect_peer(void)
{
    unsigned char proof[SP_PROOF_SIZE];
    remote_begin(&run.remote, true);
    run.remote.on_packet = check_packet;
    remote_say_hello(&run.remote, 0);
    remote_sign(&run.remote, true, proof);
    remote_write_frame(&run.remote, SP_FRAME_PROOF, proof, sizeof proof);
    settle();
    REQUIRE(run.remote.peer);
}

static void finish_run(void)
{
    sim_resume();
    settle();
    remote_hang_up(&run.remote);
    ucx_mood = UCX_WORKS;
    remote_await_end();
    settle();
    for (size_t i = 0; i < run.call_count; i++)
        finish_call(&run.calls[i]);
    close_peer(NULL);
    settle();

    streampool_stats_t stats;
    REQUIRE_OK(streampool_trim(0));
    REQUIRE_OK(streampool_get_stats(&stats, sizeof stats));
    REQUIRE(!stats.live_bytes && !stats.pending_bytes);
}

/* The pool always has room at hand, so no receive needs the thread that waits for memory. */
int LLVMFuzzerInitialize(int *argc, char ***argv)
{
    void *block = NULL;
    REQUIRE_OK(streampool_set_option("log", "off"));
    REQUIRE_OK(streampool_set_option("rndv_thresh", "64"));
    REQUIRE_OK(streampool_set_option("initial_size", "64MiB"));
    REQUIRE_OK(streampool_set_option("window_size", "2MiB"));
    REQUIRE(!streampool_malloc(&block, 1) && !streampool_free(block));
    REQUIRE_OK(cuCtxGetCurrent(&context));
    REQUIRE_OK(cuStreamCreate(&stream, CU_STREAM_NON_BLOCKING));
    return 0;
}

int LLVMFuzzerTestOneInput(const uint8_t *input, size_t size)
{
    run = (struct run){0};
    connect_peer();
    verbs_play(input, size, settle);
    finish_run();
    return 0;
}
