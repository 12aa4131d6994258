#include "neighbour/plea.h"

#include "base/log.h"
#include "base/size.h"
#include "neighbour/circle.h"
#include "neighbour/listener.h"
#include "store/plain.h"

#include <poll.h>

/* A slow neighbour holds up the next step for this long, and may still answer after that. */
#define STEP SP_SECOND

typedef struct plea {
    sp_need_t need;
    CUuuid device;
    uint64_t free_bytes; /* as last measured; always 0 if the need is unknown */
    int64_t deadline;
    sp_circle_t circle;
    bool pressed[SP_MOST_NEIGHBOURS]; /* which members have been asked firmly */
} plea_t;

static bool is_of_unknown_size(const plea_t *plea)
{
    return plea->need.enough == SP_NEED_UNKNOWN.enough;
}

/* The answers are taken first, so memory that goes back meanwhile is not missed. */
static void catch_up(plea_t *plea)
{
    SP_CIRCLE_EACH (member, &plea->circle) {
        while (sp_neighbour_take_holdings(member))
            continue;
    }
    if (!is_of_unknown_size(plea))
        sp_plain_measure(&plea->free_bytes);
}

/* The driver frees the memory of a process a moment after the process's end. */
static bool is_leaving(const sp_neighbour_t *member)
{
    return member->holdings.reserved_bytes &&
           (member->holdings.is_exiting || member->presence == SP_HUNG_UP);
}

static bool can_give(const sp_neighbour_t *member)
{
    return member->presence == SP_PRESENT && member->holdings.idle_bytes && !is_leaving(member);
}

/* The most that the neighbours may yet free. */
static uint64_t bytes_in_prospect(plea_t *plea)
{
    uint64_t bytes = 0;
    SP_CIRCLE_EACH (member, &plea->circle) {
        if (is_leaving(member))
            bytes += member->holdings.reserved_bytes;
        else if (can_give(member))
            bytes += member->holdings.idle_bytes;
    }
    return bytes;
}

static bool is_unmet(const plea_t *plea)
{
    return plea->free_bytes < plea->need.enough && sp_now() < plea->deadline;
}

static bool is_worth_pursuing(plea_t *plea)
{
    return is_unmet(plea) && plea->free_bytes + bytes_in_prospect(plea) >= plea->need.least;
}

static void await_answers(plea_t *plea, int64_t longest)
{
    for (int64_t end = sp_now() + longest;
         is_unmet(plea) && sp_now() < end && sp_circle_wait(&plea->circle);)
        catch_up(plea);
}

static bool is_any_leaving(plea_t *plea)
{
    SP_CIRCLE_EACH (member, &plea->circle) {
        if (is_leaving(member))
            return true;
    }
    return false;
}

/* Nothing says when the driver has finished with a process. */
static void await_departures(plea_t *plea)
{
    for (int64_t end = sp_now() + 2 * STEP;
         is_any_leaving(plea) && is_worth_pursuing(plea) && sp_now() < end; catch_up(plea))
        poll(NULL, 0, 2);
}

/* Returns false if each member that could give has been pressed. */
static bool press_the_richest(plea_t *plea)
{
    sp_neighbour_t *members = plea->circle.members;
    sp_neighbour_t *richest = NULL;
    SP_CIRCLE_EACH (member, &plea->circle) {
        if (can_give(member) && !plea->pressed[member - members] &&
            (!richest || member->holdings.idle_bytes > richest->holdings.idle_bytes))
            richest = member;
    }
    if (!richest)
        return false;
    plea->pressed[richest - members] = true;
    sp_neighbour_ask(richest, SP_ASK_FIRMLY, plea->device);
    return true;
}

static void collect(plea_t *plea)
{
    SP_CIRCLE_EACH (member, &plea->circle) {
        if (can_give(member))
            sp_neighbour_ask(member, SP_ASK_GENTLY, plea->device);
        else if (member->unanswered)
            member->presence = SP_STOPPED; /* it has not answered the first question */
    }
    do
        await_answers(plea, STEP);
    while (is_worth_pursuing(plea) && press_the_richest(plea));
    if (is_worth_pursuing(plea))
        await_answers(plea, SP_NEIGHBOUR_PATIENCE);
    await_departures(plea);
}

/* With enough free already, the allocation just lost a race with a neighbour. */
static bool plead(plea_t *plea)
{
    int64_t start = sp_now();
    plea->deadline = start + SP_NEIGHBOUR_PATIENCE;
    catch_up(plea);
    if (!is_unmet(plea))
        return true;

    uint64_t free_before = plea->free_bytes;
    SP_CIRCLE_EACH (member, &plea->circle)
        sp_neighbour_ask(member, SP_ASK_HOLDINGS, plea->device);
    await_answers(plea, 2 * STEP);
    uint64_t idle = bytes_in_prospect(plea);
    if (idle && is_worth_pursuing(plea)) {
        collect(plea);
        sp_log(SP_LOG_INFO, "asked other processes for their %s of idle memory, for %.1f ms",
               SP_SIZE(idle), (double)(sp_now() - start) / SP_MILLISECOND);
    }
    if (is_of_unknown_size(plea))
        return idle > 0;
    return plea->free_bytes >= plea->need.least && plea->free_bytes > free_before;
}

static bool is_a_neighbour(sp_socket_name_t name, const void *machine)
{
    return sp_socket_machine(name) == *(const uint16_t *)machine && !sp_listener_has_name(name);
}

bool sp_plead(CUdevice device, sp_need_t need)
{
    plea_t plea = {.need = need};
    uint16_t machine = sp_socket_this_machine();
    sp_circle_open(&plea.circle, is_a_neighbour, &machine);
    bool worth_a_try =
        plea.circle.count && !sp_cuda.device_uuid(&plea.device, device) && plead(&plea);
    sp_circle_close(&plea.circle);
    return worth_a_try;
}
