/*
 * UCX's entry points and contexts. It is opened on first use rather than linked, so that we can
 * choose which copy to load, and take back the signals that it claims.
 */
#ifndef SP_PEER_UCX_H
#define SP_PEER_UCX_H

#include "base/compiler.h"

#include <streampool/status.h>
#include <ucp/api/ucp.h>
#include <ucs/memory/memtype_cache.h>

ucs_status_t ucs_str_to_memunits(const char *text, void *bytes); /* its header needs much else */

// clang-format off
#define SP_UCX_FUNCTIONS(X) \
    X(ucp_get_version) X(ucp_config_read) X(ucp_config_modify) X(ucp_config_release) \
    X(ucp_init_version) X(ucp_cleanup) X(ucp_context_print_info) \
    X(ucp_worker_create) X(ucp_worker_destroy) X(ucp_worker_query) X(ucp_worker_release_address) \
    X(ucp_worker_progress) X(ucp_worker_arm) X(ucp_worker_get_efd) \
    X(ucp_worker_set_am_recv_handler) X(ucp_ep_create) X(ucp_ep_close_nbx) X(ucp_ep_query) \
    X(ucp_am_send_nbx) X(ucp_am_recv_data_nbx) X(ucp_am_data_release) \
    X(ucp_request_check_status) X(ucp_request_free) X(ucp_mem_map) X(ucp_mem_unmap) \
    X(ucp_rkey_pack) X(ucp_rkey_buffer_release) X(ucp_ep_rkey_unpack) X(ucp_rkey_ptr) \
    X(ucp_rkey_destroy) \
    X(ucs_memtype_cache_lookup) X(ucs_memtype_cache_update) \
    X(ucs_topo_find_device_by_bus_id_and_user_value) \
    X(ucs_status_string) X(ucs_str_to_memunits)
// clang-format on

typedef struct sp_ucx {
#define SP_UCX_FIELD(name) __typeof__(name) *name; // NOLINT(bugprone-macro-parentheses)
    SP_UCX_FUNCTIONS(SP_UCX_FIELD)
#undef SP_UCX_FIELD
} sp_ucx_t;

/* For code that runs only after sp_fabric_open() has succeeded. */
extern sp_ucx_t sp_ucx;

/* UCX listens on every interface that it is given, so loopback peers get a context of their own. */
typedef enum sp_reach {
    SP_REACH_LOOPBACK,
    SP_REACH_NETWORK,
    SP_REACHES
} sp_reach_t;

/* A UCX context. Fixed once it is open. */
typedef struct sp_fabric {
    ucp_context_h context;
    sp_reach_t reach;
    bool has_cuda; /* it can copy device memory at all */
    bool has_cuda_ipc;
    char transports[1024]; /* such as "tcp/lo posix/memory cuda_ipc/cuda" */
} sp_fabric_t;

/* From any thread. */
streampool_status_t sp_fabric_open(sp_reach_t reach, const sp_fabric_t **fabric);

/* Why it cannot use CUDA IPC, or NULL if it can. */
const char *sp_fabric_lack(const sp_fabric_t *fabric);

/* At exit, once no worker and no registration is left. None can be opened afterwards. */
void sp_fabric_close_all(void);

/* Turns the result of the UCX function `call` into a status, describing a failure. */
streampool_status_t sp_ucx_status(ucs_status_t result, const char *call);

#endif
