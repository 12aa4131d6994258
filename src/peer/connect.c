/* Connecting. */
#include "peer/handshake.h"
#include "peer/library.h"
#include "peer/request.h"

typedef struct connect {
    streampool_request_t request;
    sp_address_t address;
} connect_t;

static void done(void *owner, streampool_status_t status, streampool_peer_t *peer)
{
    streampool_request_t *request = owner;
    request->result.peer = peer;
    sp_request_end(request, status);
}

static void start(streampool_request_t *request)
{
    sp_socket_t *socket = NULL;
    streampool_status_t status = sp_socket_connect(&((connect_t *)request)->address, &socket);
    if (status)
        sp_request_end(request, status);
    else
        sp_handshake_begin(socket, true, done, request);
}

static void cancel(streampool_request_t *request)
{
    sp_handshake_cancel(request);
}

streampool_status_t streampool_peer_connect(const char *text, streampool_request_t **handle)
{
    static const sp_request_kind_t kind = {start, .cancel = cancel};
    if (!text || !handle)
        return SP_FAIL_NULL(text ? "request" : "address");
    sp_address_t address;
    streampool_request_t *request = NULL;
    streampool_status_t status = sp_library_start(text, true, &address);
    if (status || (status = sp_request_create(&kind, sizeof(connect_t), &request)))
        return status;
    ((connect_t *)request)->address = address;
    sp_request_post(request, handle);
    return STREAMPOOL_SUCCESS;
}
