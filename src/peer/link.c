#include "peer/link.h"

#include "peer/channel.h"
#include "peer/handshake.h"
#include "peer/share.h"
#include "peer/stats.h"

#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>

/* After a failure, a copy that the other side began may still be writing to a buffer of ours. */
#define GRACE SP_SECOND
#define LONGEST_END (3 * SP_SECOND)
#define LONGEST_PAUSE (10 * SP_MILLISECOND)
#define LAST_LOOK (100 * SP_MILLISECOND)

/* The last step taken, as the number of steps modulo 3. */
typedef enum step {
    QUIET,
    READY,
    PAUSED
} step_t;

static const sp_frame_kind_t step_frames[] = {
    [QUIET] = SP_FRAME_QUIET, [READY] = SP_FRAME_READY, [PAUSED] = SP_FRAME_PAUSED};

static sp_list_t links = {&links, &links};

static sp_link_t *link_at(sp_list_t *item)
{
    return SP_LIST_ITEM(item, sp_link_t, in_process);
}

static bool joins(const sp_link_t *link, const sp_identity_t *other, bool leads)
{
    return link->leads == leads && memcmp(&link->other, other, sizeof *other) == 0;
}

/* ---- The cycle ---- */

static streampool_status_t take_step(sp_link_t *link, const void *body, size_t length)
{
    link->steps++;
    sp_task_soon(&link->work); /* the other side may be a step ahead */
    return sp_socket_write(link->socket, step_frames[link->steps % 3], body, length);
}

static bool is_unwanted(const sp_link_t *link)
{
    return link->leads && sp_list_is_empty(&link->peers);
}

/* An older link that is still ending would empty the cache under us. */
static bool has_predecessor(const sp_link_t *link)
{
    for (sp_list_t *item = links.next; item != &link->in_process; item = item->next)
        if (joins(link_at(item), &link->other, link->leads))
            return true;
    return false;
}

static streampool_status_t after_quiet(sp_link_t *link)
{
    if (!sp_carrier_disconnect(&link->carrier) || has_predecessor(link)) {
        sp_task_at(&link->work, sp_now() + SP_MILLISECOND);
        return STREAMPOOL_SUCCESS;
    }
    if (is_unwanted(link))
        return SP_FAIL(STREAMPOOL_ERROR_PEER_CLOSED, "no connection to %s is left",
                       link->socket->name.text);
    unsigned char address[SP_FRAME_LIMIT];
    size_t length = 0;
    streampool_status_t status = sp_carrier_address(&link->carrier, address, &length);
    return status ? status : take_step(link, address, length);
}

static streampool_status_t after_ready(sp_link_t *link)
{
    sp_carrier_t *carrier = &link->carrier;
    if (!carrier->endpoint) {
        if (link->steps > 1)
            sp_stats_count_unmapping();
        carrier->wants_unmapping = false;
        sp_share_forget(carrier);
        streampool_status_t status = sp_carrier_connect(carrier, link->other_address);
        if (status)
            return status;
        sp_carrier_resume(carrier); /* so that a pause always follows all that was posted */
        sp_task_soon(&link->work);  /* packets may have come before the endpoint */
    }
    if (link->other_steps == link->steps && !carrier->wants_unmapping && !is_unwanted(link))
        return STREAMPOOL_SUCCESS;
    carrier->paused = true;
    return take_step(link, &carrier->sent, sizeof carrier->sent);
}

static streampool_status_t after_paused(sp_link_t *link)
{
    sp_carrier_t *carrier = &link->carrier;
    if (carrier->delivered != link->other_sent || !sp_list_is_empty(&carrier->in_flight))
        return STREAMPOOL_SUCCESS;
    carrier->expects_break = true;
    return take_step(link, NULL, 0);
}

static streampool_status_t advance(sp_link_t *link)
{
    static streampool_status_t (*const after[])(sp_link_t *) = {
        [QUIET] = after_quiet, [READY] = after_ready, [PAUSED] = after_paused};
    return link->other_steps < link->steps ? STREAMPOOL_SUCCESS : after[link->steps % 3](link);
}

static streampool_status_t hear_step(sp_link_t *link)
{
    const sp_socket_t *socket = link->socket;
    step_t step = (link->other_steps + 1) % 3;
    size_t lengths[] = {[READY] = sp_max(socket->frame.length, 1), [PAUSED] = sizeof(uint64_t)};
    bool in_turn = link->other_steps <= link->steps;
    streampool_status_t status = sp_socket_expect(socket, in_turn ? step_frames[step] : 0,
                                                  in_turn ? lengths[step] : SIZE_MAX);
    if (status)
        return status;
    memcpy(step == READY ? (void *)link->other_address : &link->other_sent, socket->body,
           lengths[step]);
    link->other_steps++;
    sp_task_soon(&link->work);
    return STREAMPOOL_SUCCESS;
}

/* ---- Packets ---- */

static streampool_status_t check_move(const sp_link_t *link, const sp_move_t *move)
{
    if (move->result)
        return SP_FAIL(STREAMPOOL_ERROR_PEER_LOST, "a transfer with %s failed: %s",
                       link->socket->name.text, sp_ucx.ucs_status_string(move->result));
    /* A sender that has given up closes the socket first, and then reuses what we were reading. */
    return move->incoming ? sp_socket_check(link->socket) : STREAMPOOL_SUCCESS;
}

/* Returns whether anything happened. */
static bool exchange(sp_link_t *link)
{
    sp_carrier_t *carrier = &link->carrier;
    bool busy = sp_carrier_progress(carrier);
    while (!carrier->fault.status) {
        sp_arrival_t *arrival = NULL;
        if (!sp_list_is_empty(&carrier->finished)) {
            sp_carrier_fail(carrier, check_move(link, sp_move_at(carrier->finished.next)));
            if (!carrier->fault.status)
                sp_carrier_complete_move(carrier);
        } else if (carrier->endpoint && (arrival = sp_carrier_next_arrival(carrier))) {
            sp_carrier_fail(carrier, sp_channel_deliver(link, arrival));
            sp_carrier_release(carrier, arrival);
        } else {
            break;
        }
        busy = true;
    }
    return busy;
}

/* ---- Ending ---- */

static void begin_end(sp_link_t *link)
{
    sp_carrier_t *carrier = &link->carrier;
    sp_task_cancel(&link->listen);
    sp_socket_close(link->socket);
    link->socket = NULL;
    sp_handshake_fail_on(link);
    sp_channel_sever_all(link);

    bool exposed = false;
    sp_list_t *lists[] = {&carrier->in_flight, &carrier->finished};
    for (size_t i = 0; i < SP_COUNT(lists); i++)
        SP_LIST_EACH (item, lists[i])
            exposed |= sp_move_at(item)->incoming;
    link->earliest_end = sp_now() + (exposed ? GRACE : 0);
    link->latest_end = sp_now() + LONGEST_END;
}

static void go_on_ending(sp_link_t *link)
{
    sp_carrier_t *carrier = &link->carrier;
    if (link->socket)
        begin_end(link);
    sp_task_unwatch(carrier->file);
    bool idle = sp_carrier_disconnect(carrier) && sp_list_is_empty(&carrier->in_flight);
    if (sp_now() < (idle ? link->earliest_end : link->latest_end)) {
        sp_task_at(&link->work, sp_now() + (sp_carrier_progress(carrier) ? 0 : SP_MILLISECOND));
        return;
    }
    sp_carrier_destroy(carrier);
    while (!sp_list_is_empty(&carrier->finished))
        sp_carrier_complete_move(carrier);
    sp_task_cancel(&link->work);
    sp_list_remove(&link->in_process);
    free(link);
}

/* ---- Tasks ---- */

/* UCX offers no wake-up while the other side's queue is full, so then we look ever less often. */
static void rest(sp_link_t *link)
{
    if (sp_carrier_arm(&link->carrier)) {
        link->pause = 0;
        return;
    }
    sp_task_at(&link->work, sp_now() + link->pause);
    if (link->pause < LONGEST_PAUSE)
        link->pause += link->pause / 8 + SP_MICROSECOND;
}

static void work(sp_task_t *task)
{
    sp_link_t *link = SP_LIST_ITEM(task, sp_link_t, work);
    sp_carrier_t *carrier = &link->carrier;
    if (!carrier->fault.status && exchange(link)) {
        link->last_busy = sp_now();
        link->pause = 0;
    }
    if (!carrier->fault.status)
        sp_carrier_fail(carrier, advance(link));
    if (carrier->fault.status)
        go_on_ending(link);
    else if (sp_now() - link->last_busy < SP_SPIN_TIME)
        sp_task_soon(task);
    else
        rest(link);
}

static void listen_to_socket(sp_task_t *task)
{
    sp_link_t *link = SP_LIST_ITEM(task, sp_link_t, listen);
    streampool_status_t status = STREAMPOOL_SUCCESS;
    while (!status && !(status = sp_socket_read(link->socket)))
        status = hear_step(link);
    if (status == STREAMPOOL_ERROR_NOT_READY)
        return;
    /* What it sent before it went can still be received. */
    sp_fault_t fault = {0};
    sp_fault_keep(&fault, status);
    int64_t deadline = sp_now() + (status == STREAMPOOL_ERROR_PEER_LOST ? LAST_LOOK : 0);
    while (sp_now() < deadline && !link->carrier.fault.status && exchange(link))
        continue;
    sp_carrier_fail(&link->carrier, sp_fault_raise(&fault));
}

/* ---- All the links ---- */

sp_link_t *sp_link_find(const sp_identity_t *other, bool leads)
{
    SP_LIST_EACH (item, &links)
        if (joins(link_at(item), other, leads) && !link_at(item)->carrier.fault.status)
            return link_at(item);
    return NULL;
}

streampool_status_t sp_link_create(sp_socket_t *socket, const sp_identity_t *other, bool leads,
                                   sp_link_t **out)
{
    sp_link_t *link = calloc(1, sizeof *link);
    if (!link)
        return SP_FAIL_HOST_MEMORY();
    sp_link_t *old = sp_link_find(other, leads);
    if (old)
        sp_carrier_fail(&old->carrier, SP_FAIL(STREAMPOOL_ERROR_PEER_LOST, "%s has given up on us",
                                               old->socket->name.text));
    link->other = *other;
    link->leads = leads;
    link->same_host = socket->same_host;
    link->socket = socket;
    sp_list_init(&link->peers);
    sp_task_init(&link->work, work);
    sp_task_init(&link->listen, listen_to_socket);
    sp_list_append(&links, &link->in_process);
    streampool_status_t status = sp_carrier_open(&link->carrier, socket->reach, &link->work);
    sp_carrier_fail(&link->carrier,
                    status ? status : sp_task_watch(&link->listen, socket->file, EPOLLIN));
    sp_task_soon(&link->work);
    *out = link;
    return STREAMPOOL_SUCCESS;
}

void sp_link_close_all(int64_t deadline)
{
    SP_LIST_EACH (item, &links)
        sp_channel_close_all(link_at(item), deadline);
}

void sp_link_end_all(void)
{
    SP_LIST_EACH (item, &links)
        sp_carrier_fail(&link_at(item)->carrier,
                        SP_FAIL(STREAMPOOL_ERROR_CANCELLED, "the process is exiting"));
}

bool sp_link_any(void)
{
    return !sp_list_is_empty(&links);
}
