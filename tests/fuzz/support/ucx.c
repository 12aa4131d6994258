/* Every handle is memory of its own, so the sanitizer sees one that is lost or used too late. */
#include "fuzz/support/ucx.h"

#include "base/error.h"
#include "base/list.h"
#include "fuzz/support/fuzz.h"
#include "store/plain.h"

typedef struct ucp_ep {
    sp_medium_t medium;
} endpoint_t;

typedef struct request {
    sp_list_t link; /* until it ends */
    const endpoint_t *endpoint;
    void *target;
    size_t size;
    unsigned char byte;
    ucs_status_t result;
} request_t;

ucx_mood_t ucx_mood;

static sp_list_t running = {&running, &running};
static size_t handle_count;

static void *make_handle(size_t size)
{
    void *handle = calloc(1, size);
    REQUIRE(handle);
    handle_count++;
    return handle;
}

static void free_handle(void *handle)
{
    handle_count--;
    free(handle);
}

size_t ucx_handle_count(void)
{
    return handle_count;
}

static streampool_status_t fail_if(ucx_mood_t mood)
{
    return ucx_mood == mood ? SP_FAIL(STREAMPOOL_ERROR_CUDA, "the fuzzer said so")
                            : STREAMPOOL_SUCCESS;
}

/* ---- Fetches ---- */

static void *get(endpoint_t *endpoint, void *target, size_t size, uint64_t address, ucp_rkey_h key,
                 const ucp_request_param_t *parameters)
{
    REQUIRE(*(const char *)key == 0 && size);
    if (ucx_mood == UCX_FAILS_AT_ONCE)
        return UCS_STATUS_PTR(UCS_ERR_CANCELED); // NOLINT(performance-no-int-to-ptr)
    request_t *request = make_handle(sizeof *request);
    *request =
        (request_t){.endpoint = endpoint, target, size, (unsigned char)address, UCS_INPROGRESS};
    sp_list_append(&running, &request->link);
    return request;
}

static void end(request_t *request, ucs_status_t result)
{
    sp_list_remove(&request->link);
    request->result = result;
    if (!result)
        memset(request->target, request->byte, request->size);
}

bool sp_fabric_progress(void)
{
    if (ucx_mood == UCX_HOLDS || sp_list_is_empty(&running))
        return false;
    end(SP_LIST_ITEM(running.prev, request_t, link), /* the newest first */
        ucx_mood == UCX_FAILS_LATER ? UCS_ERR_CONNECTION_RESET : UCS_OK);
    return true;
}

static ucs_status_t check_request(void *request)
{
    return ((request_t *)request)->result;
}

static void free_request(void *request)
{
    REQUIRE(check_request(request) != UCS_INPROGRESS);
    free_handle(request);
}

/* ---- Endpoints ---- */

const char *sp_fabric_lack(sp_medium_t medium)
{
    return NULL;
}

streampool_status_t sp_fabric_connect(const sp_key_t *key, ucp_ep_h *endpoint)
{
    if (fail_if(UCX_FAILS_TO_CONNECT))
        return STREAMPOOL_ERROR_UCX;
    *endpoint = make_handle(sizeof **endpoint);
    (*endpoint)->medium = key->medium;
    return STREAMPOOL_SUCCESS;
}

void sp_fabric_disconnect(ucp_ep_h endpoint)
{
    SP_LIST_EACH (link, &running) {
        request_t *request = SP_LIST_ITEM(link, request_t, link);
        if (request->endpoint == endpoint) {
            REQUIRE(endpoint->medium == SP_MEDIUM_NETWORK);
            end(request, UCS_ERR_CANCELED);
        }
    }
    free_handle(endpoint);
}

/* ---- Memory ---- */

streampool_status_t sp_fabric_register(sp_medium_t medium, uint64_t start, uint64_t size,
                                       ucp_mem_h *memory)
{
    REQUIRE((*memory = malloc(1)));
    return STREAMPOOL_SUCCESS;
}

void sp_fabric_unregister(sp_medium_t medium, ucp_mem_h memory)
{
    free(memory);
}

streampool_status_t sp_fabric_publish(sp_key_t *key, ucp_mem_h *memory)
{
    return sp_fabric_register(key->medium, key->start, key->size, memory);
}

static ucs_status_t unpack_key(endpoint_t *endpoint, const void *packed, ucp_rkey_h *key)
{
    *key = make_handle(1);
    return UCS_OK;
}

static void destroy_key(ucp_rkey_h key)
{
    free_handle(key);
}

/* The simulated driver maps only another process's memory, so no mapping is made. */
// NOLINTBEGIN(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp): the linker's name
streampool_status_t __wrap_sp_plain_import(CUipcMemHandle handle, unsigned flags,
                                           sp_plain_t *plain);
streampool_status_t __wrap_sp_plain_import(CUipcMemHandle handle, unsigned flags, sp_plain_t *plain)
{
    return fail_if(UCX_FAILS_TO_MAP);
}
// NOLINTEND(bugprone-reserved-identifier,cert-dcl37-c,cert-dcl51-cpp)

/* ---- The entry points ---- */

static const char *status_string(ucs_status_t result)
{
    return "the fuzzer said so";
}

sp_ucx_t sp_ucx = {
    .ucp_get_nbx = get,
    .ucp_request_check_status = check_request,
    .ucp_request_free = free_request,
    .ucp_ep_rkey_unpack = unpack_key,
    .ucp_rkey_destroy = destroy_key,
    .ucs_status_string = status_string,
    .version = UCP_VERSION(1, 22),
};

streampool_status_t sp_ucx_status(ucs_status_t result, const char *call)
{
    return result ? SP_FAIL(STREAMPOOL_ERROR_UCX, "%s failed", call) : STREAMPOOL_SUCCESS;
}
