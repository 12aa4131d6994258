#include "peer/ucx/fabric.h"

#include "base/clock.h"
#include "base/error.h"
#include "base/fork.h"
#include "driver/driver.h"
#include "peer/ucx/describe.h"

#include <errno.h>
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/eventfd.h>
#include <unistd.h>

typedef struct fabric {
    atomic_bool decided; /* publishes the rest, which is then fixed */
    const char *lack;
    ucp_context_h context;
    ucp_worker_h worker;
} fabric_t;

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER; /* for opening and closing */
static fabric_t fabrics[SP_MEDIA];
static bool closed;

/* ---- Opening ---- */

enum {
    FILES_FOR_WORKER = 32,
    FILES_FOR_ENDPOINT = 4
};

/*
 * UCX can abort when it runs out of files, so it is called only while `wanted` are to be had. Gives
 * the numbers that the next files will get.
 */
static streampool_status_t find_free_files(int *files, size_t wanted)
{
    size_t count = 0;
    while (count < wanted && (files[count] = eventfd(0, EFD_CLOEXEC)) >= 0)
        count++;
    int cause = errno;
    for (size_t i = 0; i < count; i++)
        close(files[i]);
    if (count < wanted)
        return SP_FAIL(STREAMPOOL_ERROR_NETWORK, "UCX needs %zu more files: %s", wanted,
                       strerror(cause));
    return STREAMPOOL_SUCCESS;
}

/* With no CUDA context current, or cuda_copy would change its flags: see sp_fabric_register(). */
static ucs_status_t start(const ucp_config_t *config, ucp_context_h *context)
{
    ucp_params_t parameters = {.field_mask = UCP_PARAM_FIELD_FEATURES | UCP_PARAM_FIELD_NAME,
                               .features = UCP_FEATURE_RMA,
                               .name = "streampool"};
    const sp_driver_t *driver = sp_driver_is_open() ? sp_driver_open() : NULL;
    CUcontext stack[32];
    size_t depth = 0;
    while (driver && depth < SP_COUNT(stack) && !driver->context_pop(&stack[depth]) && stack[depth])
        depth++;
    ucs_status_t result = sp_ucx.ucp_init_version(1, 19, &parameters, config, context);
    while (depth)
        driver->context_push(stack[--depth]);
    return result;
}

/*
 * Appends the transports that serve the medium to the list. UCX tells which it was left with only
 * in print, on lines that end in a name such as "cuda_ipc/cuda".
 */
static streampool_status_t list_transports(ucp_context_h context, sp_medium_t medium, char *list,
                                           size_t size)
{
    char *text = NULL;
    size_t length = 0;
    FILE *stream = open_memstream(&text, &length);
    if (!stream)
        return SP_FAIL_HOST_MEMORY();
    sp_ucx.ucp_context_print_info(context, stream);
    fclose(stream);
    char *rest = text;
    for (char *line; (line = strsep(&rest, "\n"));)
        if (strstr(line, " resource ") && sp_ucx_serves(medium, strrchr(line, ' ') + 1))
            snprintf(list + strlen(list), size - strlen(list), "%s", strrchr(line, ' ') + !*list);
    free(text);
    return STREAMPOOL_SUCCESS;
}

/* Gives the fabric either a context or a lack, and appends its transports to the list. */
static streampool_status_t make_context(fabric_t *fabric, sp_medium_t medium, char *list,
                                        size_t size)
{
    ucp_config_t *config = NULL;
    ucs_status_t result = sp_ucx.ucp_config_read(NULL, NULL, &config);
    if (result)
        return sp_ucx_status(result, "reading the UCX_* variables");
    if (!(fabric->lack = sp_ucx_configure(medium, config, &result)) && !result)
        result = start(config, &fabric->context);
    sp_ucx.ucp_config_release(config);
    if (result || fabric->lack)
        return sp_ucx_status(result, "starting UCX");

    size_t before = strlen(list);
    streampool_status_t status = list_transports(fabric->context, medium, list, size);
    if (strlen(list) == before) {
        sp_ucx.ucp_cleanup(fabric->context);
        fabric->lack = medium == SP_MEDIUM_IPC
                           ? "UCX was built without CUDA, or found no driver or device"
                           : "UCX was built without RDMA, or found no device";
    }
    return status;
}

static streampool_status_t make_worker(fabric_t *fabric)
{
    ucp_worker_params_t parameters = {.field_mask = UCP_WORKER_PARAM_FIELD_THREAD_MODE,
                                      .thread_mode = UCS_THREAD_MODE_SERIALIZED};
    int files[FILES_FOR_WORKER];
    streampool_status_t status = find_free_files(files, SP_COUNT(files));
    if (!status)
        status =
            sp_ucx_status(sp_ucx.ucp_worker_create(fabric->context, &parameters, &fabric->worker),
                          "making a UCX worker");
    /* UCX would leave the worker's sockets and files to every program that this one starts. */
    for (size_t i = 0; !status && i < SP_COUNT(files); i++)
        fcntl(files[i], F_SETFD, FD_CLOEXEC);
    if (status)
        sp_ucx.ucp_cleanup(fabric->context);
    return status;
}

static streampool_status_t open_locked(sp_medium_t medium)
{
    fabric_t *fabric = &fabrics[medium];
    char list[256] = "";
    int files[FILES_FOR_WORKER];
    if (closed)
        return SP_FAIL(STREAMPOOL_ERROR_CANCELLED, "the process is exiting");
    if (SP_LOAD(fabric->decided))
        return STREAMPOOL_SUCCESS;
    streampool_status_t status = find_free_files(files, SP_COUNT(files));
    if (status || (status = sp_ucx_load()) ||
        (status = make_context(fabric, medium, list, sizeof list)) ||
        (!fabric->lack && (status = make_worker(fabric))))
        return status;
    SP_RELEASE(fabric->decided, true);
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_fabric_open(sp_medium_t medium)
{
    pthread_mutex_lock(&lock);
    streampool_status_t status = open_locked(medium);
    pthread_mutex_unlock(&lock);
    return status;
}

const char *sp_fabric_lack(sp_medium_t medium)
{
    return SP_ACQUIRE(fabrics[medium].decided) ? fabrics[medium].lack : "UCX is not running";
}

void sp_fabric_close_all(void)
{
    pthread_mutex_lock(&lock);
    for (sp_medium_t medium = 0; medium < SP_MEDIA; medium++) {
        if (sp_fabric_lack(medium))
            continue;
        SP_STORE(fabrics[medium].decided, false);
        sp_ucx.ucp_worker_destroy(fabrics[medium].worker);
        sp_ucx.ucp_cleanup(fabrics[medium].context);
    }
    closed = true;
    pthread_mutex_unlock(&lock);
}

streampool_status_t sp_ucx_describe(sp_ucx_description_t *description)
{
    pthread_mutex_lock(&lock);
    streampool_status_t status = sp_ucx_load();
    pthread_mutex_unlock(&lock);
    if (status)
        return status;
    *description = (sp_ucx_description_t){.file = sp_ucx.file};
    sp_ucx.ucp_get_version(&description->major, &description->minor, &description->release);
    for (sp_medium_t medium = 0; medium < SP_MEDIA && !status; medium++) {
        fabric_t trial = {0};
        status =
            make_context(&trial, medium, description->transports, sizeof description->transports);
        if (!status && !trial.lack)
            sp_ucx.ucp_cleanup(trial.context);
        if (medium == SP_MEDIUM_IPC)
            description->missing_ipc = trial.lack;
    }
    return status;
}

static void forget(void)
{
    lock = SP_FRESH_MUTEX;
}
SP_IN_FORKED_CHILD(forget)

/* ---- Memory ---- */

/*
 * A UCX that has cuda_copy asks the driver what each address is, and then sets CU_CTX_SYNC_MEMOPS
 * on the context. That waits for the whole device, ruins any graph capture, and slows the program's
 * own copies from then on. So where UCX insists on cuda_copy, we put the answer in its cache of
 * memory types just before it asks. The program's own use of UCX may rely on the flag, so the cache
 * forgets the answer afterwards.
 */
streampool_status_t sp_fabric_register(sp_medium_t medium, uint64_t start, uint64_t size,
                                       ucp_mem_h *memory)
{
    const uint8_t unknown_device = UINT8_MAX;
    void *address = sp_as_pointer(start);
    bool on_device = medium == SP_MEDIUM_IPC;
    ucp_mem_map_params_t parameters = {
        .field_mask = UCP_MEM_MAP_PARAM_FIELD_ADDRESS | UCP_MEM_MAP_PARAM_FIELD_LENGTH |
                      UCP_MEM_MAP_PARAM_FIELD_MEMORY_TYPE | UCP_MEM_MAP_PARAM_FIELD_PROT,
        .address = address,
        .length = size,
        .memory_type = on_device ? UCS_MEMORY_TYPE_CUDA : UCS_MEMORY_TYPE_HOST,
        .prot = UCP_MEM_MAP_PROT_LOCAL_READ | UCP_MEM_MAP_PROT_LOCAL_WRITE |
                UCP_MEM_MAP_PROT_REMOTE_READ};
    bool prompts = on_device && sp_ucx_needs_cuda_copy();
    if (prompts) {
        sp_ucx.ucs_memtype_cache_lookup(address, size, (uint64_t[16]){0}); /* makes the cache */
        sp_ucx.ucs_memtype_cache_update(address, size, UCS_MEMORY_TYPE_CUDA, unknown_device);
    }
    ucs_status_t result = sp_ucx.ucp_mem_map(fabrics[medium].context, &parameters, memory);
    if (prompts)
        sp_ucx.ucs_memtype_cache_update(address, size, UCS_MEMORY_TYPE_UNKNOWN, unknown_device);
    return sp_ucx_status(result, "ucp_mem_map");
}

void sp_fabric_unregister(sp_medium_t medium, ucp_mem_h memory)
{
    if (memory)
        sp_ucx.ucp_mem_unmap(fabrics[medium].context, memory);
}

static streampool_status_t write_key(ucp_mem_h memory, sp_key_t *key)
{
    const fabric_t *fabric = &fabrics[key->medium];
    void *packed = NULL;
    size_t size = 0;
    ucs_status_t result = sp_ucx.ucp_rkey_pack(fabric->context, memory, &packed, &size);
    if (result)
        return sp_ucx_status(result, "ucp_rkey_pack");
    memcpy(key->remote, packed, sp_min(size, sizeof key->remote));
    sp_ucx.ucp_rkey_buffer_release(packed);

    ucp_worker_attr_t worker = {.field_mask = UCP_WORKER_ATTR_FIELD_ADDRESS};
    if ((result = sp_ucx.ucp_worker_query(fabric->worker, &worker)))
        return sp_ucx_status(result, "ucp_worker_query");
    memcpy(key->worker, worker.address, sp_min(worker.address_length, sizeof key->worker));
    sp_ucx.ucp_worker_release_address(fabric->worker, worker.address);
    if (size > sizeof key->remote || worker.address_length > sizeof key->worker)
        return SP_FAIL(STREAMPOOL_ERROR_UCX, "UCX has too many devices; set UCX_NET_DEVICES");
    return STREAMPOOL_SUCCESS;
}

streampool_status_t sp_fabric_publish(sp_key_t *key, ucp_mem_h *out)
{
    ucp_mem_h memory = NULL;
    streampool_status_t status = sp_fabric_register(key->medium, key->start, key->size, &memory);
    if (status || (status = write_key(memory, key)))
        sp_fabric_unregister(key->medium, memory);
    else
        *out = memory;
    return status;
}

/* ---- Endpoints ---- */

bool sp_fabric_progress(void)
{
    unsigned events = 0;
    for (sp_medium_t medium = 0; medium < SP_MEDIA; medium++)
        events += sp_fabric_lack(medium) ? 0 : sp_ucx.ucp_worker_progress(fabrics[medium].worker);
    return events != 0;
}

/* Each fetch reports its own failure. Without a handler, UCX would print this one. */
static void on_break(void *unused, ucp_ep_h endpoint, ucs_status_t result)
{
    (void)unused, (void)endpoint, (void)result;
}

static bool has_lane(ucp_ep_h endpoint, sp_medium_t medium)
{
    ucp_transport_entry_t lanes[64];
    ucp_ep_attr_t attributes = {.field_mask = UCP_EP_ATTR_FIELD_TRANSPORTS,
                                .transports = {lanes, SP_COUNT(lanes), sizeof *lanes}};
    if (sp_ucx.ucp_ep_query(endpoint, &attributes) == UCS_OK)
        for (unsigned i = 0; i < attributes.transports.num_entries; i++)
            if (sp_ucx_serves(medium, lanes[i].transport_name))
                return true;
    return false;
}

streampool_status_t sp_fabric_connect(const sp_key_t *key, ucp_ep_h *out)
{
    ucp_ep_params_t parameters = {.field_mask = UCP_EP_PARAM_FIELD_REMOTE_ADDRESS |
                                                UCP_EP_PARAM_FIELD_ERR_HANDLING_MODE |
                                                UCP_EP_PARAM_FIELD_ERR_HANDLER,
                                  .address = (const void *)key->worker,
                                  .err_mode = UCP_ERR_HANDLING_MODE_PEER,
                                  .err_handler = {on_break, NULL}};
    /* UCX aborts on a format that it does not know, and offers no way to check the rest. */
    if ((*key->worker & 0xf) > 1)
        return SP_FAIL(STREAMPOOL_ERROR_PROTOCOL, "the peer's UCX address is in an unknown format");
    streampool_status_t status = find_free_files((int[FILES_FOR_ENDPOINT]){0}, FILES_FOR_ENDPOINT);
    if (status)
        return status;
    ucp_ep_h endpoint = NULL;
    ucs_status_t result = sp_ucx.ucp_ep_create(fabrics[key->medium].worker, &parameters, &endpoint);
    if (!result && has_lane(endpoint, key->medium)) {
        *out = endpoint;
        return STREAMPOOL_SUCCESS;
    }
    if (!result)
        sp_fabric_disconnect(endpoint);
    return SP_FAIL(STREAMPOOL_ERROR_UCX,
                   "UCX cannot reach the peer, which may have another user or process namespace");
}

/* A forced close waits for nothing of the peer's, but takes UCX a few rounds. */
void sp_fabric_disconnect(ucp_ep_h endpoint)
{
    ucp_request_param_t parameters = {.op_attr_mask = UCP_OP_ATTR_FIELD_FLAGS,
                                      .flags = UCP_EP_CLOSE_FLAG_FORCE};
    void *request = sp_ucx.ucp_ep_close_nbx(endpoint, &parameters);
    int64_t deadline = sp_now() + SP_SECOND;
    bool pending = UCS_PTR_IS_PTR(request);
    while ((sp_fabric_progress() ||
            (pending && sp_ucx.ucp_request_check_status(request) == UCS_INPROGRESS)) &&
           sp_now() < deadline)
        continue;
    if (pending)
        sp_ucx.ucp_request_free(request);
}
