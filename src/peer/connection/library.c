/* The library's life: the two calls that start it, and winding up at exit before UCX and CUDA. */
#include "peer/connection/handshake.h"
#include "peer/connection/listener.h"
#include "peer/memory/region.h"

#include <openssl/crypto.h>
#include <stdlib.h>

/* ---- Exit and start ---- */

/* Connections that are still open get this long to close in good order. */
#define LINGER SP_SECOND

enum {
    EXIT_TIMEOUT = 5000
};

static void wind_up(streampool_request_t *request)
{
    static int64_t deadline;
    if (!deadline)
        deadline = sp_now() + LINGER;
    sp_listener_stop_all();
    sp_handshake_cancel(NULL);
    if (!sp_traffic_wind_up(deadline - LINGER / 4, deadline)) {
        sp_task_at(&request->task, sp_now() + SP_MILLISECOND);
        return;
    }
    sp_region_forget_all();
    sp_fabric_close_all();
    sp_request_end(request, STREAMPOOL_SUCCESS);
}

static void at_exit(void)
{
    static const sp_request_kind_t kind = {.start = wind_up};
    streampool_request_t *request = NULL;
    if (!sp_request_create(&kind, sizeof *request, &request))
        sp_request_perform(request, EXIT_TIMEOUT);
}

/* Handlers run newest first, so the driver and OpenSSL must have registered theirs. */
static void watch_exit(void)
{
    if (sp_driver_is_open())
        sp_driver_start();
    OPENSSL_init_crypto(0, NULL);
    atexit(at_exit);
}

/* Without a secret every connection is local, so UCX opens no network device. */
static streampool_status_t start_library(const char *text, bool connects, sp_address_t *address)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    streampool_status_t status = sp_engine_check();
    if (status || (status = sp_address_parse(text, connects, address)) ||
        (status = sp_fabric_open(SP_MEDIUM_IPC)) ||
        (sp_has_secret() && (status = sp_fabric_open(SP_MEDIUM_NETWORK))) ||
        (status = sp_engine_start()))
        return status;
    pthread_once(&once, watch_exit);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t streampool_peer_listen(streampool_listener_t **handle, const char *text)
{
    sp_address_t address;
    streampool_status_t status =
        handle ? start_library(text ? text : "", false, &address) : SP_FAIL_NULL("listener");
    return status ? status : sp_listener_open(&address, handle);
}

/* ---- Connecting ---- */

typedef struct connect {
    streampool_request_t request;
    sp_address_t address;
} connect_t;

static void connected(void *owner, streampool_status_t status, streampool_peer_t *peer)
{
    streampool_request_t *request = owner;
    request->result.peer = peer;
    sp_request_end(request, status);
}

static void start_connect(streampool_request_t *request)
{
    sp_socket_t *socket = NULL;
    streampool_status_t status = sp_socket_connect(&((connect_t *)request)->address, &socket);
    if (status)
        sp_request_end(request, status);
    else
        sp_handshake_begin(socket, true, connected, request);
}

static void cancel_connect(streampool_request_t *request)
{
    sp_handshake_cancel(request);
}

streampool_status_t streampool_peer_connect(const char *text, streampool_request_t **handle)
{
    static const sp_request_kind_t kind = {start_connect, cancel_connect,
                                           .discard = sp_traffic_discard};
    if (!text || !handle)
        return SP_FAIL_NULL(text ? "request" : "address");
    sp_address_t address;
    streampool_request_t *request = NULL;
    streampool_status_t status = start_library(text, true, &address);
    if (status || (status = sp_request_create(&kind, sizeof(connect_t), &request)))
        return status;
    ((connect_t *)request)->address = address;
    sp_request_post(request, handle);
    return STREAMPOOL_SUCCESS;
}
