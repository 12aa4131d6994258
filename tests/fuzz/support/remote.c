#include "fuzz/support/remote.h"

#include "fuzz/support/engine.h"
#include "fuzz/support/fuzz.h"
#include "fuzz/support/ucx.h"

#include <openssl/hmac.h>
#include <streampool/options.h>
#include <sys/ioctl.h>
#include <unistd.h>

#define SECRET "a secret that both sides know"

static void on_end(void *owner, streampool_status_t status, streampool_peer_t *peer)
{
    remote_t *remote = owner;
    REQUIRE(!remote->ended);
    REQUIRE(status ? !peer && *streampool_last_error() : peer != NULL);
    remote->ended = true;
    remote->peer = peer;
}

void remote_begin(remote_t *remote, bool connects)
{
    static bool has_secret;
    if (!has_secret)
        REQUIRE_OK(streampool_set_option("secret", SECRET));
    has_secret = true;

    int files[2];
    sp_socket_t *socket = calloc(1, sizeof *socket);
    REQUIRE(socket && !socketpair(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0, files));
    sp_list_init(&socket->in_process);
    socket->file = files[0];
    socket->name = (sp_address_text_t){"the fuzzer"};
    *remote = (remote_t){.socket.file = files[1], .connects = connects};
    engine_run(0);
    sp_handshake_begin(socket, !connects, on_end, remote);
    engine_run(0);
    remote_listen(remote);
}

void remote_listen(remote_t *remote)
{
    sp_frame_t frame;
    sp_packet_t packet;
    const unsigned char *body = NULL;
    for (int waiting = 1; waiting && !remote->hung_up && remote->socket.file >= 0;) {
        remote->hung_up = sp_frame_receive(&remote->socket) != STREAMPOOL_SUCCESS;
        streampool_status_t status;
        while (!(status = sp_frame_next(&remote->socket, SIZE_MAX, &frame, &body))) {
            if (frame.kind == SP_FRAME_HELLO)
                memcpy(&remote->library_hello, body, sizeof remote->library_hello);
            remote->got_proof |= frame.kind == SP_FRAME_PROOF;
            if (frame.kind == SP_FRAME_PACKET && remote->on_packet)
                remote->on_packet(memcpy(&packet, body, sizeof packet), body + sizeof packet,
                                  frame.length - sizeof packet);
        }
        REQUIRE(status == STREAMPOOL_ERROR_NOT_READY);
        REQUIRE_OK(ioctl(remote->socket.file, FIONREAD, &waiting));
        waiting |= sp_socket_is_cut(&remote->socket);
    }
}

/* The library may have hung up, so this may fail. */
void remote_write(remote_t *remote, const void *bytes, size_t size)
{
    send(remote->socket.file, bytes, size, MSG_NOSIGNAL);
}

void remote_write_frame(remote_t *remote, uint16_t kind, const void *body, size_t length)
{
    sp_frame_t frame = {SP_WIRE_MAGIC, SP_WIRE_VERSION, kind, (uint32_t)length};
    remote_write(remote, &frame, sizeof frame);
    if (length)
        remote_write(remote, body, length);
}

void remote_say_hello(remote_t *remote, unsigned char identity)
{
    memset(&remote->hello.process, identity, sizeof remote->hello.process);
    memcpy(remote->hello.machine, remote->library_hello.machine, sizeof remote->hello.machine);
    remote_write_frame(remote, SP_FRAME_HELLO, &remote->hello, sizeof remote->hello);
}

void remote_sign(const remote_t *remote, bool by_connector, unsigned char proof[SP_PROOF_SIZE])
{
    struct {
        uint64_t by_connector;
        sp_hello_t connector, listener;
    } transcript = {by_connector, remote->connects ? remote->hello : remote->library_hello,
                    remote->connects ? remote->library_hello : remote->hello};
    REQUIRE(HMAC(EVP_sha256(), SECRET, (int)strlen(SECRET), (unsigned char *)&transcript,
                 sizeof transcript, proof, NULL));
}

void remote_hang_up(remote_t *remote)
{
    if (remote->socket.file >= 0)
        REQUIRE_OK(close(remote->socket.file));
    free(remote->socket.inbox.data);
    remote->socket = (sp_socket_t){.file = -1};
}

void remote_await_end(void)
{
    engine_run(0);
    for (int i = 0; i < 3; i++)
        engine_run(10 * SP_SECOND);
    REQUIRE(sp_traffic_wind_up(SP_NEVER, SP_NEVER) && !ucx_handle_count());
}
