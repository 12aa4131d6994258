#include "peer/connection/handshake.h"

#include "base/option.h"

#include <errno.h>
#include <fcntl.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>
#include <unistd.h>

#define PATIENCE (10 * SP_SECOND)

typedef enum stage {
    CONNECTING,
    AWAITS_HELLO,
    AWAITS_CALL, /* at the door */
    AWAITS_PROOF,
    PROVED
} stage_t;

/* What a proof signs. */
typedef struct transcript {
    uint64_t by_connector;
    sp_hello_t hellos[2]; /* the connector's, and the listener's */
} transcript_t;

typedef struct handshake {
    sp_list_t in_process;
    sp_socket_t *socket;
    sp_socket_t *door; /* open to the end, so that nobody else can take its name meanwhile */
    bool connects;
    stage_t stage;
    transcript_t transcript;
    sp_hello_t *own, *other; /* in the transcript */
    sp_task_t step;
    int64_t deadline;
    sp_handshake_done_t done;
    void *owner;
} handshake_t;

static sp_list_t handshakes = {&handshakes, &handshakes};

static handshake_t *handshake_at(sp_list_t *link)
{
    return SP_LIST_ITEM(link, handshake_t, in_process);
}

static sp_distance_t distance_of(handshake_t *handshake)
{
    const sp_hello_t *own = handshake->own;
    const sp_hello_t *other = handshake->other;
    if (memcmp(&own->process, &other->process, sizeof own->process) == 0)
        return SP_SAME_PROCESS;
    /* Containers on one host have addresses of their own. */
    bool same_kernel = *own->machine && !memcmp(own->machine, other->machine, sizeof own->machine);
    return handshake->socket->near || same_kernel ? SP_SAME_HOST : SP_OTHER_HOST;
}

static void end(handshake_t *handshake, streampool_status_t status)
{
    streampool_peer_t *peer = NULL;
    if (!status)
        status = sp_traffic_open(handshake->socket, handshake->other->process,
                                 distance_of(handshake), &peer);
    if (status)
        sp_socket_close(handshake->socket);
    sp_socket_close(handshake->door);
    sp_list_remove(&handshake->in_process);
    sp_task_cancel(&handshake->step);
    handshake->done(handshake->owner, status, peer);
    free(handshake);
}

/* These frames are few and small, so the kernel takes each at once. */
static streampool_status_t say(handshake_t *handshake, sp_frame_kind_t kind, const void *body,
                               size_t length)
{
    streampool_status_t status = sp_frame_send(handshake->socket, kind, body, length, NULL, 0);
    sp_frame_flush(handshake->socket);
    return status;
}

static streampool_status_t await(handshake_t *handshake, stage_t stage, const sp_socket_t *socket)
{
    handshake->stage = stage;
    return sp_task_watch(&handshake->step, socket->file, EPOLLIN);
}

/* ---- Proofs ---- */

static streampool_status_t sign(transcript_t transcript, bool by_connector,
                                unsigned char proof[SP_PROOF_SIZE])
{
    char secret[STREAMPOOL_OPTION_VALUE_MAX];
    sp_option_text(SP_OPTION_SECRET, secret);
    transcript.by_connector = by_connector;
    if (!HMAC(EVP_sha256(), secret, (int)strlen(secret), (unsigned char *)&transcript,
              sizeof transcript, proof, NULL))
        return SP_FAIL(STREAMPOOL_ERROR_SECRET, "OpenSSL cannot compute HMAC-SHA256");
    return STREAMPOOL_SUCCESS;
}

static streampool_status_t prove(handshake_t *handshake)
{
    unsigned char proof[SP_PROOF_SIZE];
    streampool_status_t status = sign(handshake->transcript, handshake->connects, proof);
    return status ? status : say(handshake, SP_FRAME_PROOF, proof, sizeof proof);
}

/* Tells the other side too, unless the refusal came from there. */
static streampool_status_t refuse(handshake_t *handshake, sp_frame_kind_t kind, bool tells)
{
    const char *name = handshake->socket->name.text;
    if (tells)
        say(handshake, kind, "", 0);
    if (kind == SP_FRAME_STRANGER)
        return SP_FAIL(STREAMPOOL_ERROR_SECRET,
                       "%s is not a process of this user on this host, so both sides must set "
                       "STREAMPOOL_SECRET",
                       name);
    return SP_FAIL(STREAMPOOL_ERROR_SECRET, "%s has another STREAMPOOL_SECRET than ours", name);
}

static streampool_status_t verify(handshake_t *handshake, const unsigned char *given)
{
    unsigned char proof[SP_PROOF_SIZE];
    streampool_status_t status = sign(handshake->transcript, !handshake->connects, proof);
    if (status)
        return status;
    if (CRYPTO_memcmp(proof, given, sizeof proof) != 0)
        return refuse(handshake, SP_FRAME_REFUSAL, true);
    handshake->stage = PROVED;
    return handshake->connects ? STREAMPOOL_SUCCESS : prove(handshake);
}

/* On the socket that the connection will stay on. */
static streampool_status_t begin_proofs(handshake_t *handshake)
{
    if (!sp_has_secret() && !sp_socket_is_own_user(handshake->socket))
        return refuse(handshake, SP_FRAME_STRANGER, true);
    streampool_status_t status = await(handshake, AWAITS_PROOF, handshake->socket);
    return status || !handshake->connects ? status : prove(handshake);
}

/* ---- Hellos, and the door ---- */

static streampool_status_t say_hello(handshake_t *handshake)
{
    static sp_hello_t process;
    static bool identified;
    sp_identity_t random[2];
    if (getrandom(random, sizeof random, 0) != sizeof random)
        return SP_FAIL(STREAMPOOL_ERROR_NETWORK, "cannot get random bytes: %s", strerror(errno));
    if (!identified) {
        int file = open("/proc/sys/kernel/random/boot_id", O_RDONLY | O_CLOEXEC);
        if (file >= 0 && read(file, process.machine, sizeof process.machine) < 0)
            *process.machine = '\0';
        if (file >= 0)
            close(file);
        process.process = random[0];
        identified = true;
    }
    sp_hello_t *hello = handshake->own;
    *hello = process;
    hello->nonce = random[1];
    hello->near = handshake->socket->near;
    streampool_status_t status = await(handshake, AWAITS_HELLO, handshake->socket);
    if (!status && hello->near && !handshake->connects)
        status = sp_socket_open_door(hello->nonce, &handshake->door);
    return status ? status : say(handshake, SP_FRAME_HELLO, hello, sizeof *hello);
}

static streampool_status_t hear_hello(handshake_t *handshake, const unsigned char *body)
{
    sp_hello_t *other = memcpy(handshake->other, body, sizeof(sp_hello_t));
    handshake->socket->near &= other->near != 0;
    if (!handshake->socket->near)
        return begin_proofs(handshake);
    if (!handshake->connects)
        return await(handshake, AWAITS_CALL, handshake->door);
    streampool_status_t status = sp_socket_call_at_door(handshake->socket, other->nonce);
    return status ? status : begin_proofs(handshake);
}

/* The connector hangs up on TCP once it is at the door, so only a hang-up before that is final. */
static streampool_status_t answer_door(handshake_t *handshake)
{
    streampool_status_t over_tcp = sp_frame_receive(handshake->socket);
    if (!over_tcp && handshake->socket->inbox.end > handshake->socket->inbox.start)
        return refuse(handshake, SP_FRAME_STRANGER, true);
    streampool_status_t status = sp_socket_answer_door(handshake->socket, handshake->door);
    if (status)
        return status == STREAMPOOL_ERROR_NOT_READY && over_tcp ? over_tcp : status;
    sp_task_unwatch(handshake->door->file);
    return begin_proofs(handshake);
}

/* ---- Stages ---- */

static streampool_status_t hear_frame(handshake_t *handshake)
{
    sp_frame_t frame;
    const unsigned char *body = NULL;
    streampool_status_t status =
        sp_frame_next(handshake->socket, SP_HANDSHAKE_LIMIT, &frame, &body);
    if (status)
        return status;
    if (handshake->stage == AWAITS_HELLO) {
        if (frame.kind == SP_FRAME_HELLO && frame.length == sizeof(sp_hello_t))
            return hear_hello(handshake, body);
    } else if (frame.kind == SP_FRAME_REFUSAL || frame.kind == SP_FRAME_STRANGER) {
        return refuse(handshake, frame.kind, false);
    } else if (frame.kind == SP_FRAME_PROOF && frame.length == SP_PROOF_SIZE) {
        return verify(handshake, body);
    }
    return sp_frame_unexpected(handshake->socket, &frame);
}

static streampool_status_t advance(handshake_t *handshake)
{
    streampool_status_t status = STREAMPOOL_SUCCESS;
    if (sp_now() >= handshake->deadline)
        return SP_FAIL(STREAMPOOL_ERROR_NETWORK, "%s did not answer in %d s",
                       handshake->socket->name.text, (int)(PATIENCE / SP_SECOND));
    if (handshake->stage == CONNECTING) {
        status = handshake->connects ? sp_socket_finish_connect(handshake->socket) : status;
        return status ? status : say_hello(handshake);
    }
    if (handshake->stage == AWAITS_CALL)
        return answer_door(handshake);
    status = sp_frame_receive(handshake->socket);
    while (!status && (handshake->stage == AWAITS_HELLO || handshake->stage == AWAITS_PROOF))
        status = hear_frame(handshake);
    return status;
}

static void step(sp_task_t *task)
{
    handshake_t *handshake = SP_LIST_ITEM(task, handshake_t, step);
    sp_task_at(task, handshake->deadline);
    streampool_status_t status = advance(handshake);
    if (status ? status != STREAMPOOL_ERROR_NOT_READY : handshake->stage == PROVED)
        end(handshake, status);
}

void sp_handshake_begin(sp_socket_t *socket, bool connects, sp_handshake_done_t done, void *owner)
{
    handshake_t *handshake = malloc(sizeof *handshake);
    if (!handshake) {
        sp_socket_close(socket);
        done(owner, SP_FAIL_HOST_MEMORY(), NULL);
        return;
    }
    *handshake =
        (handshake_t){.socket = socket, .connects = connects, .done = done, .owner = owner};
    handshake->own = &handshake->transcript.hellos[!connects];
    handshake->other = &handshake->transcript.hellos[connects];
    handshake->deadline = sp_now() + PATIENCE;
    sp_list_append(&handshakes, &handshake->in_process);
    sp_task_init(&handshake->step, step);
    sp_task_at(&handshake->step, handshake->deadline);
    streampool_status_t status = sp_task_watch(&handshake->step, socket->file, EPOLLOUT);
    if (status)
        end(handshake, status);
}

void sp_handshake_cancel(const void *owner)
{
    SP_LIST_EACH (item, &handshakes)
        if (!owner || handshake_at(item)->owner == owner)
            end(handshake_at(item),
                SP_FAIL(STREAMPOOL_ERROR_CANCELLED, "the connection with %s was cancelled",
                        handshake_at(item)->socket->name.text));
}
