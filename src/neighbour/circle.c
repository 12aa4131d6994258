#include "neighbour/circle.h"

#include <errno.h>
#include <poll.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

#define BETWEEN_LOOKS (20 * SP_MILLISECOND)

enum {
    LONGEST_WAIT = 2 /* milliseconds */
};

/* ---- Finding the members ---- */

/* The table has a socket's name once more for each connection that the socket has accepted. */
static bool has_member(sp_circle_t *circle, sp_socket_name_t name)
{
    SP_CIRCLE_EACH (member, circle) {
        if (memcmp(&member->name, &name, sizeof name) == 0)
            return true;
    }
    return false;
}

/* Another user's socket is told nothing. */
static void invite(sp_circle_t *circle, sp_socket_name_t name)
{
    struct sockaddr_un address;
    int connection = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_CLOEXEC | SOCK_NONBLOCK, 0);
    if (connection < 0)
        return;
    bool connected =
        connect(connection, (struct sockaddr *)&address, sp_socket_address(name, &address)) == 0;
    struct ucred other = sp_socket_other_side(connection);
    if (connected && other.uid == geteuid())
        circle->members[circle->count++] =
            (sp_neighbour_t){name, other.pid, connection, .presence = SP_PRESENT};
    else
        close(connection);
}

bool sp_circle_open(sp_circle_t *circle, sp_name_filter_t *filter, const void *data)
{
    char line[256];
    sp_socket_name_t name;
    circle->count = 0;
    circle->next_look = sp_now() + BETWEEN_LOOKS;
    FILE *table = fopen("/proc/thread-self/net/unix", "re");
    if (!table)
        return false;
    while (circle->count < SP_MOST_NEIGHBOURS && fgets(line, sizeof line, table))
        if (sp_socket_read_name(line, &name) && filter(name, data) && !has_member(circle, name))
            invite(circle, name);
    fclose(table);
    return true;
}

void sp_circle_close(sp_circle_t *circle)
{
    SP_CIRCLE_EACH (member, circle)
        sp_socket_hang_up(member->connection);
}

/* ---- Waiting ---- */

/* The state follows the command's name, which is in brackets and may hold any character. */
static bool is_stopped(pid_t pid)
{
    char text[128];
    snprintf(text, sizeof text, "/proc/%d/stat", pid);
    FILE *file = fopen(text, "re");
    if (!file)
        return false;
    text[fread(text, 1, sizeof text - 1, file)] = '\0';
    fclose(file);
    const char *state = strrchr(text, ')');
    return state && (strncmp(state, ") T", 3) == 0 || strncmp(state, ") t", 3) == 0);
}

static bool is_awaited(const sp_neighbour_t *neighbour)
{
    return neighbour->presence == SP_PRESENT && neighbour->unanswered;
}

bool sp_circle_wait(sp_circle_t *circle)
{
    struct pollfd awaited[SP_MOST_NEIGHBOURS];
    nfds_t count = 0;
    bool looks = sp_now() > circle->next_look;
    if (looks)
        circle->next_look = sp_now() + BETWEEN_LOOKS;
    SP_CIRCLE_EACH (member, circle) {
        if (looks && is_awaited(member) && is_stopped(member->pid))
            member->presence = SP_STOPPED;
        if (is_awaited(member))
            awaited[count++] = (struct pollfd){.fd = member->connection, .events = POLLIN};
    }
    if (count)
        poll(awaited, count, LONGEST_WAIT);
    return count > 0;
}

/* ---- Questions and answers ---- */

/* A question that cannot be sent shows as a hang-up when its answer is looked for. */
void sp_neighbour_ask(sp_neighbour_t *neighbour, sp_question_kind_t kind, CUuuid device)
{
    sp_question_t question = {.kind = kind, .device = device};
    memcpy(question.magic, SP_QUESTION_MAGIC, sizeof question.magic);
    sp_socket_send(neighbour->connection, &question, sizeof question, -1);
    neighbour->unanswered++;
}

static bool take(sp_neighbour_t *neighbour, void *answer, size_t size)
{
    if (!is_awaited(neighbour))
        return false;
    bool taken = sp_socket_receive(neighbour->connection, answer, size, NULL);
    if (!taken && errno != EAGAIN)
        neighbour->presence = SP_HUNG_UP;
    return taken;
}

bool sp_neighbour_take_holdings(sp_neighbour_t *neighbour)
{
    sp_holdings_t holdings;
    if (!take(neighbour, &holdings, sizeof holdings))
        return false;
    neighbour->holdings = holdings;
    neighbour->unanswered--;
    return true;
}

bool sp_neighbour_take_report(sp_neighbour_t *neighbour, sp_pool_report_t *report)
{
    return take(neighbour, report, sizeof *report) && report->arena_count <= SP_REPORT_ARENAS;
}
