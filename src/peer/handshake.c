#include "peer/handshake.h"

#include "base/option.h"
#include "peer/channel.h"

#include <errno.h>
#include <openssl/crypto.h>
#include <openssl/hmac.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/random.h>

#define PATIENCE (10 * SP_SECOND)

typedef enum stage {
    CONNECTING,
    AWAITS_HELLO,
    AWAITS_PROOF,
    AWAITS_CHANNEL
} stage_t;

/* What a proof signs. */
typedef struct transcript {
    uint64_t by_connector;
    sp_hello_t connector, listener;
} transcript_t;

typedef struct handshake {
    sp_list_t in_process;
    sp_socket_t *socket; /* NULL once a link has it */
    sp_address_text_t name;
    bool connects;
    stage_t stage;
    transcript_t transcript;
    const sp_link_t *link; /* that it waits for, if that is known */
    sp_task_t step, timeout;
    sp_handshake_done_t done;
    void *owner;
} handshake_t;

static sp_list_t handshakes = {&handshakes, &handshakes};

static handshake_t *handshake_at(sp_list_t *link)
{
    return SP_LIST_ITEM(link, handshake_t, in_process);
}

static sp_hello_t *own_hello(handshake_t *handshake)
{
    return handshake->connects ? &handshake->transcript.connector : &handshake->transcript.listener;
}

static sp_hello_t *other_hello(handshake_t *handshake)
{
    return handshake->connects ? &handshake->transcript.listener : &handshake->transcript.connector;
}

static bool leads(handshake_t *handshake)
{
    int order = memcmp(&own_hello(handshake)->process, &other_hello(handshake)->process,
                       sizeof(sp_identity_t));
    return order ? order < 0 : handshake->connects;
}

static uint64_t id_of(const handshake_t *handshake)
{
    return handshake->transcript.connector.nonce[0] ^ handshake->transcript.listener.nonce[0];
}

static void end(handshake_t *handshake, streampool_status_t status, streampool_peer_t *peer)
{
    sp_list_remove(&handshake->in_process);
    sp_task_cancel(&handshake->step);
    sp_task_cancel(&handshake->timeout);
    sp_socket_close(handshake->socket);
    handshake->done(handshake->owner, status, peer);
    free(handshake);
}

/* ---- Hellos and proofs ---- */

static streampool_status_t say_hello(handshake_t *handshake)
{
    static sp_identity_t process;
    static bool identified;
    sp_hello_t *hello = own_hello(handshake);
    if (getrandom(hello, sizeof *hello, 0) != sizeof *hello)
        return SP_FAIL(STREAMPOOL_ERROR_NETWORK, "cannot get random bytes: %s", strerror(errno));
    if (!identified)
        process = hello->process;
    identified = true;
    hello->process = process;
    handshake->stage = AWAITS_HELLO;
    streampool_status_t status = sp_task_watch(&handshake->step, handshake->socket->file, EPOLLIN);
    return status ? status
                  : sp_socket_write(handshake->socket, SP_FRAME_HELLO, hello, sizeof *hello);
}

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
    return status ? status
                  : sp_socket_write(handshake->socket, SP_FRAME_PROOF, proof, sizeof proof);
}

static streampool_status_t verify(handshake_t *handshake)
{
    sp_socket_t *socket = handshake->socket;
    unsigned char proof[SP_PROOF_SIZE];
    streampool_status_t status = STREAMPOOL_SUCCESS;
    if (socket->frame.kind != SP_FRAME_REFUSAL) {
        if ((status = sp_socket_expect(socket, SP_FRAME_PROOF, sizeof proof)) ||
            (status = sign(handshake->transcript, !handshake->connects, proof)))
            return status;
        if (CRYPTO_memcmp(proof, socket->body, sizeof proof) == 0)
            return STREAMPOOL_SUCCESS;
        sp_socket_write(socket, SP_FRAME_REFUSAL, NULL, 0);
    }
    return SP_FAIL(STREAMPOOL_ERROR_SECRET, "%s has another STREAMPOOL_SECRET than ours",
                   handshake->name.text);
}

/* ---- The link ---- */

static streampool_status_t become_link(handshake_t *handshake, sp_link_t **link)
{
    streampool_status_t status =
        sp_link_create(handshake->socket, &other_hello(handshake)->process, leads(handshake), link);
    if (status)
        return status;
    sp_task_cancel(&handshake->step);
    handshake->socket = NULL;
    handshake->link = *link;
    return STREAMPOOL_SUCCESS;
}

static streampool_status_t open_channel(handshake_t *handshake)
{
    sp_link_t *link = sp_link_find(&other_hello(handshake)->process, true);
    streampool_status_t status = STREAMPOOL_SUCCESS;
    if (link) {
        /* The other side closes this socket as it answers, which must not look like a failure. */
        sp_task_unwatch(handshake->socket->file);
        handshake->link = link;
    } else if (!(status = sp_socket_write(handshake->socket, SP_FRAME_ADOPT, NULL, 0))) {
        status = become_link(handshake, &link);
    }
    return status ? status : sp_channel_open(link, id_of(handshake));
}

bool sp_handshake_finish(const sp_link_t *link, uint64_t id, streampool_peer_t *peer)
{
    SP_LIST_EACH (item, &handshakes) {
        handshake_t *handshake = handshake_at(item);
        /* The link can overtake the listener's proof, and is proof enough. */
        stage_t earliest = handshake->connects ? AWAITS_PROOF : AWAITS_CHANNEL;
        if (handshake->stage >= earliest && id_of(handshake) == id &&
            sp_link_find(&other_hello(handshake)->process, leads(handshake)) == link) {
            peer->address = handshake->name;
            end(handshake, STREAMPOOL_SUCCESS, peer);
            return true;
        }
    }
    return false;
}

/* ---- Stages ---- */

static streampool_status_t hear(handshake_t *handshake)
{
    const sp_socket_t *socket = handshake->socket;
    streampool_status_t status = STREAMPOOL_SUCCESS;
    sp_link_t *link = NULL;
    switch (handshake->stage++) {
    case AWAITS_HELLO:
        if ((status = sp_socket_expect(socket, SP_FRAME_HELLO, sizeof(sp_hello_t))))
            return status;
        memcpy(other_hello(handshake), socket->body, sizeof(sp_hello_t));
        return handshake->connects ? prove(handshake) : STREAMPOOL_SUCCESS;
    case AWAITS_PROOF:
        if ((status = verify(handshake)) || (!handshake->connects && (status = prove(handshake))))
            return status;
        return leads(handshake) ? open_channel(handshake) : STREAMPOOL_SUCCESS;
    default:
        status = sp_socket_expect(socket, SP_FRAME_ADOPT, 0);
        return status ? status : become_link(handshake, &link);
    }
}

static void step(sp_task_t *task)
{
    handshake_t *handshake = SP_LIST_ITEM(task, handshake_t, step);
    streampool_status_t status = STREAMPOOL_SUCCESS;
    if (handshake->stage == CONNECTING && !(status = sp_socket_finish_connect(handshake->socket)))
        status = say_hello(handshake);
    while (!status && handshake->socket && !handshake->link &&
           !(status = sp_socket_read(handshake->socket)))
        status = hear(handshake);
    if (status && status != STREAMPOOL_ERROR_NOT_READY)
        end(handshake, status, NULL);
}

static void time_out(sp_task_t *task)
{
    handshake_t *handshake = SP_LIST_ITEM(task, handshake_t, timeout);
    end(handshake,
        SP_FAIL(STREAMPOOL_ERROR_NETWORK, "%s did not answer %sin %d s", handshake->name.text,
                handshake->link ? "through UCX " : "", (int)(PATIENCE / SP_SECOND)),
        NULL);
}

void sp_handshake_begin(sp_socket_t *socket, bool connects, sp_handshake_done_t done, void *owner)
{
    handshake_t *handshake = malloc(sizeof *handshake);
    if (!handshake) {
        sp_socket_close(socket);
        done(owner, SP_FAIL_HOST_MEMORY(), NULL);
        return;
    }
    *handshake = (handshake_t){
        .socket = socket, .name = socket->name, .connects = connects, .done = done, .owner = owner};
    sp_list_append(&handshakes, &handshake->in_process);
    sp_task_init(&handshake->step, step);
    sp_task_init(&handshake->timeout, time_out);
    sp_task_at(&handshake->timeout, sp_now() + PATIENCE);
    streampool_status_t status = sp_task_watch(&handshake->step, socket->file, EPOLLOUT);
    if (status)
        end(handshake, status, NULL);
}

void sp_handshake_cancel(const void *owner)
{
    SP_LIST_EACH (item, &handshakes)
        if (!owner || handshake_at(item)->owner == owner)
            end(handshake_at(item),
                SP_FAIL(STREAMPOOL_ERROR_CANCELLED, "the connection with %s was cancelled",
                        handshake_at(item)->name.text),
                NULL);
}

void sp_handshake_fail_on(const sp_link_t *link)
{
    SP_LIST_EACH (item, &handshakes) {
        handshake_t *handshake = handshake_at(item);
        if (handshake->link != link)
            continue;
        /* The link may have gone only because the connect that made it was cancelled. */
        streampool_status_t status =
            handshake->socket ? open_channel(handshake) : sp_fault_raise(&link->carrier.fault);
        if (status)
            end(handshake, status, NULL);
    }
}
