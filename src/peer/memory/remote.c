#include "peer/memory/remote.h"

#include "peer/loop/engine.h"
#include "peer/loop/request.h"

#include <errno.h>
#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

/* The driver may refuse a mapping only because the device is full just now. */
#define RETRY_TIME (10 * SP_SECOND)

/* Between two looks for the exit of a process whose memory UCX still maps. */
#define WATCH_TIME (250 * SP_MILLISECOND)

/* A key that the remote has sent, as one of our contexts uses it, or the host for the network. */
typedef struct view {
    sp_list_t link;
    sp_key_t key;
    sp_context_t context;
    sp_plain_t mapping; /* our own; it stays recorded after the close if UCX may still have one */
    ucp_rkey_h rkey;    /* NULL while the view is closed */
    bool is_stale;      /* we have closed UCX's mapping too, which UCX does not know */
} view_t;

typedef struct way {
    ucp_ep_h endpoint;
    sp_fault_t fault;
    unsigned long long context_id; /* that met the fault */
    int64_t next_try;
} way_t;

struct sp_remote {
    sp_list_t in_process;
    sp_identity_t identity;
    size_t references; /* 0 in a remote that stays only because UCX knows its memory */
    sp_list_t views;
    way_t ways[SP_MEDIA];
};

static sp_list_t remotes = {&remotes, &remotes};
_Atomic uint64_t sp_remote_unmappings;

static sp_remote_t *remote_at(sp_list_t *link)
{
    return SP_LIST_ITEM(link, sp_remote_t, in_process);
}

static view_t *view_at(sp_list_t *link)
{
    return SP_LIST_ITEM(link, view_t, link);
}

/* ---- Mapping ---- */

/*
 * UCX knows a mapping by the process id, the address and the driver's count of allocations, all of
 * which another process can repeat. UCX would then hand us the wrong process's bytes.
 */
static bool could_be_confused(const sp_remote_t *remote, const sp_key_t *key)
{
    SP_LIST_EACH (other, &remotes)
        SP_LIST_EACH (link, &remote_at(other)->views) {
            const sp_key_t *held = &view_at(link)->key;
            if ((remote_at(other) != remote || view_at(link)->is_stale) &&
                view_at(link)->mapping.start && held->process_id == key->process_id &&
                held->start < key->start + key->size && key->start < held->start + held->size)
                return true;
        }
    return false;
}

/* Only one context of a device may map a process's memory, and UCX maps in the primary one. */
static bool is_primary(const sp_context_t *context)
{
    CUdevice device = 0;
    return !sp_driver_open()->context_device(&device) &&
           sp_context_running_primary(device) == context->handle;
}

/*
 * If UCX's first mapping from a device fails, UCX never tries that device again, for any peer. So
 * we map first. The driver then only counts UCX's mapping as a second use of ours.
 */
static streampool_status_t map(const sp_remote_t *remote, view_t *view)
{
    if (!is_primary(&view->context))
        return SP_FAIL(STREAMPOOL_ERROR_UCX, "the receiving context is not the primary one");
    if (could_be_confused(remote, &view->key))
        return SP_FAIL(STREAMPOOL_ERROR_UCX,
                       "UCX remembers that address of an earlier peer with the same process id");
    streampool_status_t status =
        sp_plain_import(view->key.handle, CU_IPC_MEM_LAZY_ENABLE_PEER_ACCESS, &view->mapping);
    if (status)
        sp_error_set(streampool_last_cuda_error(),
                     "the driver would not map the peer's memory (error %d); the two GPUs may lack "
                     "peer access",
                     streampool_last_cuda_error());
    return status;
}

/*
 * Closes one use of the mapping, and returns whether that was the last. The mapping has gone with
 * its context if the device was reset, but UCX does not know that.
 */
static bool unmap(const view_t *view)
{
    const sp_plain_t *mapping = &view->mapping;
    bool gone = false;
    sp_scope_t scope;
    if (!mapping->start || sp_buffer_ask(mapping->start, mapping->buffer_id, &gone) || gone)
        return false;
    if (!sp_context_enter(&view->context, &scope) && !sp_plain_close(mapping))
        sp_buffer_ask(mapping->start, mapping->buffer_id, &gone);
    sp_context_leave(scope);
    sp_remote_unmappings += gone;
    return gone;
}

/* ---- Views ---- */

/* With a context of NULL, any view of the region. */
static view_t *find_view(const sp_remote_t *remote, uint32_t region, const sp_context_t *context)
{
    SP_LIST_EACH (link, &remote->views)
        if (view_at(link)->key.region == region &&
            (!context || view_at(link)->context.id == context->id))
            return view_at(link);
    return NULL;
}

static view_t *add_view(sp_remote_t *remote, const sp_key_t *key, sp_context_t context)
{
    view_t *view = malloc(sizeof *view);
    if (view) {
        *view = (view_t){.key = *key, .context = context};
        sp_list_append(&remote->views, &view->link);
    }
    return view;
}

static streampool_status_t open_view(sp_remote_t *remote, const sp_key_t *key, sp_context_t context,
                                     ucp_rkey_h *rkey)
{
    view_t *view = find_view(remote, key->region, &context);
    if (!view && !(view = add_view(remote, key, context)))
        return SP_FAIL_HOST_MEMORY();
    if ((*rkey = view->rkey))
        return STREAMPOOL_SUCCESS;
    streampool_status_t status = context.id ? map(remote, view) : STREAMPOOL_SUCCESS;
    if (status)
        return status;
    ucs_status_t result =
        sp_ucx.ucp_ep_rkey_unpack(remote->ways[key->medium].endpoint, key->remote, rkey);
    if (!result)
        view->rkey = *rkey;
    else if (unmap(view))
        view->mapping.start = 0;
    return sp_ucx_status(result, "ucp_ep_rkey_unpack");
}

const sp_key_t *sp_remote_key(const sp_remote_t *remote, uint32_t region)
{
    const view_t *view = find_view(remote, region, NULL);
    return view ? &view->key : NULL;
}

streampool_status_t sp_remote_learn(sp_remote_t *remote, const void *bytes)
{
    sp_key_t key;
    memcpy(&key, bytes, sizeof key);
    bool kept = sp_remote_key(remote, key.region) || add_view(remote, &key, (sp_context_t){0});
    return kept ? STREAMPOOL_SUCCESS : SP_FAIL_HOST_MEMORY();
}

/* ---- Fetching ---- */

/* Sets what UCX needs to fetch from the region into the context, which is current. */
static streampool_status_t reach(sp_remote_t *remote, const sp_key_t *key, sp_context_t context,
                                 ucp_rkey_h *rkey)
{
    way_t *way = &remote->ways[key->medium];
    streampool_status_t status =
        way->endpoint ? STREAMPOOL_SUCCESS : sp_fabric_connect(key, &way->endpoint);
    return status ? status : open_view(remote, key, context, rkey);
}

static streampool_status_t get(sp_remote_t *remote, const sp_key_t *key, uint64_t address,
                               sp_buffer_t *buffer, sp_fetch_t *fetch)
{
    void *target = sp_buffer_at(buffer, fetch->part.offset);
    size_t size = fetch->part.size;
    sp_context_t context = {0};
    ucp_request_param_t parameters = {.op_attr_mask = UCP_OP_ATTR_FIELD_MEMORY_TYPE,
                                      .memory_type = UCS_MEMORY_TYPE_HOST};
    streampool_status_t status = STREAMPOOL_SUCCESS;
    if (key->medium == SP_MEDIUM_IPC) {
        context = buffer->context;
        if (!(status = sp_buffer_use(buffer)))
            status = sp_fabric_register(key->medium, (uintptr_t)target, size, &fetch->memory);
        parameters =
            (ucp_request_param_t){.op_attr_mask = UCP_OP_ATTR_FIELD_MEMH, .memh = fetch->memory};
    } else if (buffer->on_device && !(target = fetch->staging = malloc(size))) {
        status = SP_FAIL_HOST_MEMORY();
    }
    ucp_rkey_h rkey = NULL;
    if (status || (status = reach(remote, key, context, &rkey)))
        return status;
    void *request = sp_ucx.ucp_get_nbx(remote->ways[key->medium].endpoint, target, size, address,
                                       rkey, &parameters);
    fetch->request = UCS_PTR_IS_PTR(request) ? request : NULL;
    ucs_status_t result = fetch->request ? sp_fetch_poll(fetch) : UCS_PTR_STATUS(request);
    return result == UCS_INPROGRESS ? STREAMPOOL_SUCCESS : sp_ucx_status(result, "ucp_get_nbx");
}

bool sp_fetch_start(sp_fetch_t *fetch, sp_remote_t *remote, const sp_key_t *key, uint64_t address,
                    sp_buffer_t *buffer)
{
    way_t *way = &remote->ways[key->medium];
    fetch->medium = key->medium;
    if (sp_remote_trouble(remote, key->medium, buffer))
        return false;
    streampool_status_t status = get(remote, key, address, buffer, fetch);
    if (!status)
        return true;
    /* What UCX has refused once it refuses again, and prints an error each time. */
    *way = (way_t){way->endpoint, .context_id = buffer->context.id,
                   .next_try = status == STREAMPOOL_ERROR_UCX ? SP_NEVER : sp_now() + RETRY_TIME};
    sp_fault_keep(&way->fault, status);
    return false;
}

ucs_status_t sp_fetch_poll(const sp_fetch_t *fetch)
{
    return fetch->request ? sp_ucx.ucp_request_check_status(fetch->request) : UCS_OK;
}

void sp_fetch_end(sp_fetch_t *fetch)
{
    if (fetch->request)
        sp_ucx.ucp_request_free(fetch->request);
    sp_fabric_unregister(fetch->medium, fetch->memory);
    free(fetch->staging);
}

const char *sp_remote_trouble(const sp_remote_t *remote, sp_medium_t medium,
                              const sp_buffer_t *buffer)
{
    const way_t *way = &remote->ways[medium];
    /* Each context makes its own mappings, so one may succeed where another has failed. */
    if (medium == SP_MEDIUM_IPC && way->endpoint && way->context_id != buffer->context.id)
        return NULL;
    return way->next_try && sp_now() < way->next_try ? way->fault.message : NULL;
}

void sp_remote_cut(sp_remote_t *remote, sp_medium_t medium)
{
    if (remote->ways[medium].endpoint)
        sp_fabric_disconnect(remote->ways[medium].endpoint);
    remote->ways[medium] = (way_t){0};
    SP_LIST_EACH (link, &remote->views) {
        view_t *view = view_at(link);
        if (view->rkey && view->key.medium == medium) {
            sp_ucx.ucp_rkey_destroy(view->rkey);
            view->rkey = NULL;
            if (unmap(view))
                view->mapping.start = 0;
        }
    }
}

/* ---- Lifetime ---- */

/* Also true of a process that its parent has not yet reaped. */
static bool has_exited(uint64_t process_id)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%" PRIu64 "/exe", process_id);
    return readlink(path, (char[1]){0}, 1) < 0 && errno == ENOENT;
}

/*
 * Only UCX 1.22 unmaps when an endpoint closes. Other releases would keep a peer's memory taken for
 * ever. A peer that is still running needs that memory anyway, and may connect again. Once the peer
 * has exited, we close UCX's use of the mapping, and see to it that UCX never meets it again.
 */
static void unmap_those_that_exited(sp_task_t *watch)
{
    SP_LIST_EACH (each, &remotes)
        SP_LIST_EACH (link, &remote_at(each)->views) {
            view_t *view = view_at(link);
            if (view->rkey || view->is_stale || !view->mapping.start)
                continue;
            if ((view->is_stale = has_exited(view->key.process_id)))
                unmap(view);
            else
                sp_task_at(watch, sp_now() + WATCH_TIME);
        }
}

static void watch_for_exits(void)
{
    static sp_task_t watch;
    if (!watch.run)
        sp_task_init(&watch, unmap_those_that_exited);
    sp_task_soon(&watch);
}

sp_remote_t *sp_remote_acquire(sp_identity_t identity)
{
    SP_LIST_EACH (link, &remotes)
        if (memcmp(&remote_at(link)->identity, &identity, sizeof identity) == 0) {
            remote_at(link)->references++;
            return remote_at(link);
        }
    sp_remote_t *remote = malloc(sizeof *remote);
    if (remote) {
        *remote = (sp_remote_t){.identity = identity, .references = 1};
        sp_list_init(&remote->views);
        sp_list_append(&remotes, &remote->in_process);
    }
    return remote;
}

void sp_remote_release(sp_remote_t *remote)
{
    if (--remote->references)
        return;
    for (sp_medium_t medium = 0; medium < SP_MEDIA; medium++)
        sp_remote_cut(remote, medium);
    SP_LIST_EACH (link, &remote->views)
        if (!view_at(link)->mapping.start) {
            sp_list_remove(link);
            free(view_at(link));
        }
    if (sp_list_is_empty(&remote->views)) {
        sp_list_remove(&remote->in_process);
        free(remote);
    } else {
        watch_for_exits();
    }
}
