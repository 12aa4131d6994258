#include "peer/message/route.h"

#include "base/fork.h"
#include "base/log.h"
#include "base/option.h"
#include "trace/trace.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* ---- The threshold ---- */

/* What auto means. `streampool bench peer` recommended them; see docs/benchmarks.md. */
#define AUTO_FOR_DEVICE (8 * SP_KIB)
#define AUTO_FOR_HOST (128 * SP_KIB)

#define UCX_AUTO ((size_t)-2) /* and inf is SIZE_MAX */

static size_t within_host, between_hosts; /* as UCX_RNDV_THRESH has them */

/* One value, or a list such as "intra:8k,inter:auto". UCX has refused anything else by now. */
static size_t read_ucx_value(const char *prefix)
{
    char list[256];
    const char *variable = getenv("UCX_RNDV_THRESH");
    snprintf(list, sizeof list, "%s", variable ? variable : "");
    size_t bytes = UCX_AUTO;
    bool named = false;
    for (char *item, *rest = list; !named && (item = strsep(&rest, ","));)
        if ((named = strstr(item, prefix) == item) || (*item && !strchr(item, ':')))
            sp_ucx.ucs_str_to_memunits(named ? item + strlen(prefix) : item, &bytes);
    return bytes;
}

static void read_ucx_variable(void)
{
    within_host = read_ucx_value("intra:");
    between_hosts = read_ucx_value("inter:");
}

uint64_t sp_route_threshold(const sp_transfer_t *transfer)
{
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    sp_threshold_kind_t kind = (sp_threshold_kind_t)sp_option_number(SP_OPTION_RNDV_THRESH);
    if (kind == SP_THRESHOLD_SIZE)
        return sp_option_bytes(SP_OPTION_RNDV_THRESH, 0);
    pthread_once(&once, read_ucx_variable);
    size_t bytes = transfer->peer->distance == SP_OTHER_HOST ? between_hosts : within_host;
    if (kind == SP_THRESHOLD_UNSET && bytes != UCX_AUTO)
        return bytes;
    return transfer->buffer.on_device ? AUTO_FOR_DEVICE : AUTO_FOR_HOST;
}

streampool_status_t streampool_peer_set_rndv_thresh(size_t bytes)
{
    char text[32] = "inf";
    if (bytes <= INT64_MAX)
        snprintf(text, sizeof text, "%zu", bytes);
    return streampool_set_option("rndv_thresh", text);
}

/* ---- Media ---- */

/* Why this side cannot use the medium with the peer, or NULL. */
static const char *obstacle(const sp_transfer_t *transfer, sp_medium_t medium, bool receives)
{
    const streampool_peer_t *peer = transfer->peer;
    if (medium == SP_MEDIUM_IPC && peer->distance != SP_SAME_HOST)
        return peer->distance == SP_OTHER_HOST ? "the peer is on another host"
                                               : "the peer is this very process";
    if (medium == SP_MEDIUM_NETWORK && peer->near)
        return "a local socket is quicker";
    if (sp_fabric_lack(medium))
        return sp_fabric_lack(medium);
    return receives ? sp_remote_trouble(peer->remote, medium, &transfer->buffer) : NULL;
}

uint16_t sp_route_flags(const sp_transfer_t *transfer, bool receives)
{
    uint16_t flags = obstacle(transfer, SP_MEDIUM_NETWORK, receives) ? 0 : SP_FLAG_NETWORK;
    if (transfer->buffer.on_device)
        flags |= obstacle(transfer, SP_MEDIUM_IPC, receives) ? SP_FLAG_DEVICE
                                                             : SP_FLAG_DEVICE | SP_FLAG_IPC;
    return flags;
}

sp_medium_t sp_route_medium(const sp_transfer_t *transfer)
{
    uint16_t both = transfer->flags & transfer->other_flags;
    if (!(transfer->flags & SP_FLAG_RENDEZVOUS) || !transfer->buffer.size)
        return SP_MEDIA;
    if (both & SP_FLAG_IPC)
        return SP_MEDIUM_IPC;
    return both & SP_FLAG_NETWORK ? SP_MEDIUM_NETWORK : SP_MEDIA;
}

static const char *explain(const sp_transfer_t *transfer)
{
    const char *own = obstacle(transfer, SP_MEDIUM_IPC, true);
    if (own)
        return own;
    return transfer->other_flags & SP_FLAG_IPC
               ? "the sender has no window, or no room in it (see the option window_size)"
               : "the peer's UCX has no cuda_ipc, or the peer cannot map our memory";
}

void sp_route_note_detour(sp_transfer_t *transfer)
{
    static bool told;
    if (!((transfer->flags | transfer->other_flags) & SP_FLAG_RENDEZVOUS) ||
        !(transfer->flags & transfer->other_flags & SP_FLAG_DEVICE))
        return;
    transfer->lacks_ipc = true;
    if (!told)
        sp_log(SP_LOG_WARN,
               "CUDA IPC is unavailable, so device memory is staged through the host: %s",
               explain(transfer));
    told = true;
}

/* ---- Statistics ---- */

static streampool_peer_stats_t totals; /* guarded by sp_engine_lock */

static void add(streampool_traffic_t *traffic, const sp_transfer_t *transfer)
{
    pthread_mutex_lock(&sp_engine_lock);
    traffic->messages++;
    traffic->bytes += transfer->buffer.size;
    pthread_mutex_unlock(&sp_engine_lock);
}

/* An eager message has arrived before its receive does anything, so it takes no time here. */
static void trace(sp_operation_t operation, const sp_transfer_t *transfer)
{
    int64_t now = sp_trace_clock();
    int64_t began = transfer->began;
    if (now)
        sp_trace_add(operation, 1, began ? now - began : 0, transfer->buffer.size);
}

void sp_route_count_send(const sp_transfer_t *transfer)
{
    bool rendezvous = transfer->flags & SP_FLAG_RENDEZVOUS;
    add(rendezvous ? &totals.sent_rendezvous : &totals.sent_eager, transfer);
    trace(rendezvous ? SP_OP_SEND_RENDEZVOUS : SP_OP_SEND_EAGER, transfer);
}

static sp_operation_t route_of(const sp_transfer_t *transfer)
{
    if (!(transfer->other_flags & SP_FLAG_RENDEZVOUS))
        return SP_OP_RECEIVE_EAGER;
    if (!(transfer->flags & transfer->other_flags & SP_FLAG_DEVICE))
        return SP_OP_RECEIVE_WITH_HOST;
    return transfer->lacks_ipc ? SP_OP_RECEIVE_WITHOUT_IPC : SP_OP_RECEIVE_IPC;
}

void sp_route_count_receive(const sp_transfer_t *transfer)
{
    sp_operation_t route = route_of(transfer);
    add(route == SP_OP_RECEIVE_EAGER ? &totals.received_eager : &totals.received_rendezvous,
        transfer);
    if (route == SP_OP_RECEIVE_WITHOUT_IPC)
        add(&totals.received_without_ipc, transfer);
    else if (transfer->direct)
        add(&totals.received_directly, transfer);
    trace(route, transfer);
}

void sp_count_refused_connection(void)
{
    pthread_mutex_lock(&sp_engine_lock);
    totals.refused_connections++;
    pthread_mutex_unlock(&sp_engine_lock);
}

streampool_status_t streampool_peer_get_stats(streampool_peer_stats_t *stats, size_t size)
{
    if (!stats)
        return SP_FAIL_NULL("stats");
    memset(stats, 0, size);
    pthread_mutex_lock(&sp_engine_lock);
    totals.unmappings = sp_remote_unmappings;
    memcpy(stats, &totals, sp_min(size, sizeof totals));
    pthread_mutex_unlock(&sp_engine_lock);
    return STREAMPOOL_SUCCESS;
}

#define TRAFFIC "%" PRIu64 " (%s)"
#define OF(traffic) (traffic).messages, SP_SIZE((traffic).bytes)

__attribute__((destructor)) static void print_summary(void)
{
    streampool_peer_stats_t stats;
    streampool_peer_get_stats(&stats, sizeof stats);
    if (memcmp(&stats, &(streampool_peer_stats_t){0}, sizeof stats) != 0 &&
        sp_option_is_on(SP_OPTION_STATS))
        sp_print("peers\n"
                 "  sent          " TRAFFIC " eagerly, " TRAFFIC " by rendezvous\n"
                 "  received      " TRAFFIC " eagerly, " TRAFFIC " by rendezvous, of which " TRAFFIC
                 " came directly and " TRAFFIC " lacked CUDA IPC",
                 OF(stats.sent_eager), OF(stats.sent_rendezvous), OF(stats.received_eager),
                 OF(stats.received_rendezvous), OF(stats.received_directly),
                 OF(stats.received_without_ipc));
}

static void forget(void)
{
    totals = (streampool_peer_stats_t){0};
}
SP_IN_FORKED_CHILD(forget)
