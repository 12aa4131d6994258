#include "peer/stats.h"

#include "base/error.h"
#include "base/fork.h"
#include "base/log.h"
#include "base/option.h"

#include <inttypes.h>
#include <streampool/peer.h>
#include <string.h>

static pthread_mutex_t lock = PTHREAD_MUTEX_INITIALIZER;
static streampool_peer_stats_t totals;

static void add(uint64_t *count, uint64_t *bytes, uint64_t size)
{
    pthread_mutex_lock(&lock);
    ++*count;
    if (bytes)
        *bytes += size;
    pthread_mutex_unlock(&lock);
}

static void add_message(streampool_traffic_t *traffic, uint64_t size)
{
    add(&traffic->messages, &traffic->bytes, size);
}

void sp_stats_count_send(bool rendezvous, uint64_t bytes)
{
    add_message(rendezvous ? &totals.sent_rendezvous : &totals.sent_eager, bytes);
}

void sp_stats_count_receive(bool rendezvous, bool lacked_ipc, uint64_t bytes)
{
    add_message(rendezvous ? &totals.received_rendezvous : &totals.received_eager, bytes);
    if (lacked_ipc)
        add_message(&totals.received_without_ipc, bytes);
}

void sp_stats_count_refusal(void)
{
    add(&totals.refused_connections, NULL, 0);
}

void sp_stats_count_unmapping(void)
{
    add(&totals.unmappings, NULL, 0);
}

streampool_status_t streampool_peer_get_stats(streampool_peer_stats_t *stats, size_t size)
{
    if (!stats)
        return SP_FAIL_NULL("stats");
    memset(stats, 0, size);
    pthread_mutex_lock(&lock);
    memcpy(stats, &totals, sp_min(size, sizeof totals));
    pthread_mutex_unlock(&lock);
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
                 " lacked CUDA IPC",
                 OF(stats.sent_eager), OF(stats.sent_rendezvous), OF(stats.received_eager),
                 OF(stats.received_rendezvous), OF(stats.received_without_ipc));
}

static void forget(void)
{
    lock = SP_FRESH_MUTEX;
    totals = (streampool_peer_stats_t){0};
}
SP_IN_FORKED_CHILD(forget)
