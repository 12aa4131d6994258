/*
 * UCX's entry points and settings. The library is opened on first use rather than linked, so that
 * we can choose which copy to load, and take back the signals that it claims.
 */
#ifndef SP_PEER_UCX_UCX_H
#define SP_PEER_UCX_UCX_H

#include "peer/net/wire.h"

#include <streampool/status.h>
#include <ucp/api/ucp.h>

#define SP_UCX_OLDEST UCP_VERSION(1, 19)

/* Not in UCP's interface. The last two are called only on releases before 1.21, and are theirs. */
ucs_status_t ucs_str_to_memunits(const char *text, void *bytes);
ucs_status_t ucs_memtype_cache_lookup(const void *address, size_t size, void *description);
void ucs_memtype_cache_update(const void *address, size_t size, ucs_memory_type_t type,
                              uint8_t device);

// clang-format off
#define SP_UCX_FUNCTIONS(X) \
    X(ucp_get_version) X(ucp_config_read) X(ucp_config_modify) X(ucp_config_release) \
    X(ucp_init_version) X(ucp_cleanup) X(ucp_context_print_info) \
    X(ucp_worker_create) X(ucp_worker_destroy) X(ucp_worker_query) X(ucp_worker_release_address) \
    X(ucp_worker_progress) X(ucp_ep_create) X(ucp_ep_close_nbx) X(ucp_ep_query) X(ucp_get_nbx) \
    X(ucp_request_check_status) X(ucp_request_free) X(ucp_mem_map) X(ucp_mem_unmap) \
    X(ucp_rkey_pack) X(ucp_rkey_buffer_release) X(ucp_ep_rkey_unpack) X(ucp_rkey_destroy) \
    X(ucs_status_string) X(ucs_str_to_memunits) \
    X(ucs_memtype_cache_lookup) X(ucs_memtype_cache_update)
// clang-format on

typedef struct sp_ucx {
#define SP_UCX_FIELD(name) __typeof__(name) *name; // NOLINT(bugprone-macro-parentheses)
    SP_UCX_FUNCTIONS(SP_UCX_FIELD)
#undef SP_UCX_FIELD
    const char *file;
    unsigned version; /* as UCP_VERSION() makes it; 0 until UCX is loaded */
} sp_ucx_t;

/* For code that runs only after sp_ucx_load() has succeeded. */
extern sp_ucx_t sp_ucx;

/* One thread at a time. */
streampool_status_t sp_ucx_load(void);

/* Turns the result of the UCX function `call` into a status, describing a failure. */
streampool_status_t sp_ucx_status(ucs_status_t result, const char *call);

/* Returns why UCX need not be started for the medium. Or else sets it up, with that *result. */
const char *sp_ucx_configure(sp_medium_t medium, ucp_config_t *config, ucs_status_t *result);

/* Whether UCX's name for a transport, or a "transport/device", is one that serves the medium. */
bool sp_ucx_serves(sp_medium_t medium, const char *transport);

/* Before 1.21, a worker with cuda_ipc does not start without cuda_copy. */
static inline bool sp_ucx_needs_cuda_copy(void)
{
    return sp_ucx.version < UCP_VERSION(1, 21);
}

#endif
