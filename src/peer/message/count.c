#include "peer/message/count.h"

#include "base/fork.h"
#include "base/log.h"
#include "base/option.h"
#include "trace/trace.h"

#include <inttypes.h>
#include <string.h>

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

void sp_count_send(const sp_transfer_t *transfer)
{
    bool rendezvous = transfer->flags & SP_FLAG_RENDEZVOUS;
    add(rendezvous ? &totals.sent_rendezvous : &totals.sent_eager, transfer);
    if (transfer->buffer.on_device)
        sp_report_traffic(transfer->buffer.context.id, transfer->buffer.size, 0);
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

void sp_count_receive(const sp_transfer_t *transfer)
{
    sp_operation_t route = route_of(transfer);
    add(route == SP_OP_RECEIVE_EAGER ? &totals.received_eager : &totals.received_rendezvous,
        transfer);
    if (route == SP_OP_RECEIVE_WITHOUT_IPC)
        add(&totals.received_without_ipc, transfer);
    else if (transfer->direct)
        add(&totals.received_directly, transfer);
    if (transfer->buffer.on_device)
        sp_report_traffic(transfer->buffer.context.id, 0, transfer->buffer.size);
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
