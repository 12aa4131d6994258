/* Who is asked and who may ask, and neighbours that do not play along. */
#include "neighbour/circle.h"
#include "support/graph.h"
#include "support/neighbour.h"

#include <poll.h>
#include <pthread.h>
#include <signal.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

/* Two of these do not fit. */
#define MOST percent(60)

enum {
    NOBODY = 65534
};

static bool fits(size_t size)
{
    void *block = NULL;
    streampool_status_t status = streampool_malloc(&block, size);
    EXPECT(!status || status == STREAMPOOL_ERROR_OUT_OF_MEMORY);
    EXPECT_OK(streampool_free(block));
    return !status;
}

static void hoard_most(void)
{
    hoard(MOST);
    meet_the_test();
}

static void hoard_most_and_keep_it(void)
{
    hoard_most();
    meet_the_test();
    EXPECT(reserved_bytes() >= MOST);
}

static neighbour_t start_and_meet(void (*role)(void))
{
    neighbour_t neighbour = start_linked(role);
    meet(neighbour);
    return neighbour;
}

static void meet_and_finish(neighbour_t neighbour)
{
    meet(neighbour);
    finish(neighbour);
}

/* ---- When to ask ---- */

static int count_call(size_t size, void *calls)
{
    (void)size;
    ++*(int *)calls;
    return 0;
}

TEST(the_neighbours_come_before_the_handler)
{
    int calls = 0;
    neighbour_t neighbour = start_and_meet(hoard_most);
    streampool_set_oom_handler(count_call, &calls);
    assert_true(fits(MOST));
    assert_int_equal(calls, 0);
    finish(neighbour);
}

static int free_once(size_t size, void *block)
{
    void *freed = *(void **)block;
    (void)size;
    *(void **)block = NULL;
    return freed && !streampool_free(freed);
}

TEST(the_neighbours_are_asked_again_after_the_handler)
{
    void *block = NULL;
    neighbour_t neighbour = start_and_meet(hoard_most);
    assert_ok(streampool_malloc(&block, percent(30)));
    streampool_set_oom_handler(free_once, (void *)&block);
    assert_true(fits(percent(80)));
    finish(neighbour);
}

TEST(nothing_is_taken_for_a_request_that_would_fail_anyway)
{
    neighbour_t neighbour = start_and_meet(hoard_most_and_keep_it);
    assert_ok(streampool_set_option("max_size", "6GiB"));
    assert_false(fits(MOST));
    assert_ok(streampool_set_option("max_size", NULL));

    void *taken = device_alloc(percent(30));
    assert_false(fits(percent(80)));
    assert_ok(cuMemFree(address_of(taken)));
    meet_and_finish(neighbour);
}

TEST(what_a_graph_of_the_askers_holds_is_not_counted_on)
{
    neighbour_t neighbour = start_and_meet(hoard_most);
    assert_ok(cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_true(fits(percent(30)));
    CUgraphExec graph = end_capture(CU_STREAM_PER_THREAD);
    assert_true(fits(percent(25)));
    assert_ok(cuGraphExecDestroy(graph));
    finish(neighbour);
}

TEST(asking_in_a_capture_leaves_the_capture_whole)
{
    neighbour_t neighbour = start_and_meet(hoard_most);
    assert_ok(cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL));
    assert_true(fits(MOST));
    CUgraphExec graph = end_capture(CU_STREAM_PER_THREAD);
    assert_true(graph && !cuGraphExecDestroy(graph));
    finish(neighbour);
}

static void hoard_on_the_other_device(void)
{
    EXPECT_OK(cuDevicePrimaryCtxRetain(&test_context, 1) || cuCtxSetCurrent(test_context));
    hoard_most_and_keep_it();
}

TEST(another_devices_memory_stays)
{
    NEEDS_SIMULATOR();
    neighbour_t elsewhere = start_and_meet(hoard_on_the_other_device);
    neighbour_t here = start_and_meet(hoard_most);
    assert_true(fits(MOST));
    finish(here);
    meet_and_finish(elsewhere);
}

static void leave_a_slab_of(size_t size)
{
    void *block = NULL;
    EXPECT_OK(streampool_malloc_sync(&block, size) || streampool_free_sync(block));
    meet_the_test();
}

static void leave_a_large_slab(void)
{
    leave_a_slab_of(MOST);
}

static void keep_a_small_slab(void)
{
    leave_a_slab_of(percent(5));
    meet_the_test();
    EXPECT(reserved_bytes() >= percent(5));
}

TEST(no_more_neighbours_are_held_up_than_need_be)
{
    neighbour_t poor = start_and_meet(keep_a_small_slab);
    neighbour_t rich = start_and_meet(leave_a_large_slab);
    assert_true(fits(MOST));
    finish(rich);
    meet_and_finish(poor);
}

static void keep_an_initial_slab(void)
{
    EXPECT_OK(streampool_set_option("initial_size", "7.5GiB"));
    hoard_most_and_keep_it();
}

TEST(what_initial_size_has_put_aside_stays)
{
    neighbour_t neighbour = start_and_meet(keep_an_initial_slab);
    assert_false(fits(MOST));
    meet_and_finish(neighbour);
}

/* ---- Bounded waits ---- */

/* Either may find the other's block live, but only for a moment. */
static void compete(void)
{
    for (int round = 0; round < 10; round++)
        for (int tries = 0; !fits(MOST) && EXPECT(tries < 1000); tries++)
            usleep(1000);
}

TEST(two_that_ask_each_other_at_once_both_get_on)
{
    neighbour_t neighbour = start_linked(compete);
    compete();
    finish(neighbour);
}

TEST(a_stopped_neighbour_is_passed_over_and_gives_nothing_late)
{
    neighbour_t neighbour = start_and_meet(hoard_most_and_keep_it);
    assert_ok(kill(neighbour.pid, SIGSTOP));
    assert_int_equal(waitpid(neighbour.pid, NULL, WUNTRACED), neighbour.pid);
    assert_false(fits(MOST));
    assert_ok(kill(neighbour.pid, SIGCONT));
    usleep(50000);
    meet_and_finish(neighbour);
}

static void free_behind_an_endless_kernel(void)
{
    void *block = NULL;
    EXPECT_OK(streampool_malloc(&block, MOST));
    endless_kernel(CU_STREAM_PER_THREAD);
    EXPECT_OK(streampool_free(block));
    meet_the_test();
}

static void never_finish(void)
{
    free_behind_an_endless_kernel();
    meet_the_test();
    EXPECT(sim_calls("cuMemFree") == 0); /* which would have held up launches for ever */
    end_endless_kernels();
}

TEST(a_neighbour_whose_work_never_ends_is_given_up_on)
{
    NEEDS_SIMULATOR();
    neighbour_t neighbour = start_and_meet(never_finish);
    assert_false(fits(MOST));
    meet_and_finish(neighbour);
}

static void die_when_asked(void)
{
    free_behind_an_endless_kernel();
    usleep(300000);
    raise(SIGKILL);
}

TEST(the_memory_of_a_neighbour_that_is_killed_meanwhile_comes)
{
    start_and_meet(die_when_asked);
    assert_true(fits(MOST));
}

static void linger(void)
{
    meet_the_test();
    usleep(300000);
}

/* This handler runs after the pool's own. */
static void exit_slowly(void)
{
    void *block = NULL;
    EXPECT_OK(atexit(linger) || streampool_malloc(&block, MOST));
    exit(0);
}

TEST(the_memory_of_a_neighbour_that_is_exiting_comes)
{
    start_and_meet(exit_slowly);
    assert_true(fits(MOST));
}

/* ---- The socket ---- */

static bool has_pid(sp_socket_name_t name, const void *pid)
{
    return name.pid == *(const pid_t *)pid;
}

static size_t count_sockets(pid_t pid)
{
    sp_circle_t circle;
    assert_true(sp_circle_open(&circle, has_pid, &pid));
    sp_circle_close(&circle);
    return circle.count;
}

typedef struct address {
    struct sockaddr_un name;
    socklen_t length;
} address_t;

static address_t address_of_socket(pid_t pid)
{
    sp_circle_t circle;
    address_t address = {.length = sizeof address.name};
    assert_true(sp_circle_open(&circle, has_pid, &pid) && circle.count == 1);
    assert_ok(getpeername(circle.members[0].connection, (struct sockaddr *)&address.name,
                          &address.length));
    sp_circle_close(&circle);
    return address;
}

static int connect_to(const address_t *address)
{
    int connection = socket(AF_UNIX, SOCK_SEQPACKET, 0);
    assert_ok(connect(connection, (const struct sockaddr *)&address->name, address->length));
    return connection;
}

/* Closes the connection. */
static bool gets_an_answer(int connection, const void *message, size_t size)
{
    sp_holdings_t answer;
    send(connection, message, size, MSG_NOSIGNAL);
    bool answered = read(connection, &answer, sizeof answer) > 0;
    close(connection);
    return answered;
}

static sp_question_t question_of(uint64_t kind)
{
    sp_question_t question = {.kind = kind};
    memcpy(question.magic, SP_QUESTION_MAGIC, sizeof question.magic);
    return question;
}

/* The child lives until the test closes its line. */
static void leave_a_child_behind(void)
{
    hoard_most();
    if (fork() == 0) {
        poll(&(struct pollfd){.fd = STDIN_FILENO, .events = POLLRDHUP}, 1, -1);
        _exit(0);
    }
}

TEST(a_forked_child_does_not_keep_its_parents_socket)
{
    neighbour_t neighbour = start_and_meet(leave_a_child_behind);
    assert_true(fits(MOST));
    meet(neighbour);
    assert_ok(waitid(P_PID, (id_t)neighbour.pid, &(siginfo_t){0}, WEXITED | WNOWAIT));
    for (int tries = 0; count_sockets(neighbour.pid); tries++) {
        assert_in_range(tries, 0, 1000); /* the child may not have run yet */
        usleep(10000);
    }
    close(neighbour.line);
}

static void export_a_block(void)
{
    void *block = NULL;
    streampool_ipc_handle_t handle;
    EXPECT_OK(streampool_malloc(&block, MIB) || streampool_ipc_export(&handle, block));
    meet_the_test();
}

TEST(one_socket_serves_neighbours_and_importers)
{
    neighbour_t neighbour = start_and_meet(export_a_block);
    assert_int_equal(count_sockets(neighbour.pid), 1);
    finish(neighbour);
}

static void close_the_socket(void)
{
    EXPECT(fits(MIB));
    for (int file = STDERR_FILENO + 1; file < 256; file++) {
        int listens = 0;
        if (!getsockopt(file, SOL_SOCKET, SO_ACCEPTCONN, &listens, &(socklen_t){sizeof listens}) &&
            listens)
            EXPECT(dup2(STDERR_FILENO, file) == file);
    }
    hoard_most();
}

TEST(a_socket_that_the_program_has_closed_is_replaced)
{
    NEEDS_SIMULATOR(); /* the driver has a socket too */
    neighbour_t neighbour = start_and_meet(close_the_socket);
    assert_true(fits(MOST));
    finish(neighbour);
}

static void end_the_main_thread(void)
{
    EXPECT_OK(streampool_set_option("idle_time", "100ms"));
    EXPECT(fits(MIB));
    pthread_exit(NULL);
}

TEST(the_pools_threads_do_not_keep_a_process_alive)
{
#if defined __SANITIZE_THREAD__ || defined __SANITIZE_ADDRESS__
    skip(); /* the first has a thread too, and the second takes the main thread's data for leaks */
#endif
    NEEDS_SIMULATOR(); /* the driver's threads do */
    neighbour_t neighbour = start_linked(end_the_main_thread);
    assert_ok(waitid(P_PID, (id_t)neighbour.pid, &(siginfo_t){0}, WEXITED | WNOWAIT));
}

TEST(callers_that_say_nothing_or_nonsense_do_no_harm)
{
    neighbour_t neighbour = start_and_meet(hoard_most);
    address_t address = address_of_socket(neighbour.pid);
    int silent = connect_to(&address);
    sp_question_t questions[] = {question_of(SP_ASK_HOLDINGS), question_of(UINT64_MAX)};
    assert_true(gets_an_answer(connect_to(&address), questions, sizeof *questions));
    assert_false(gets_an_answer(connect_to(&address), questions + 1, sizeof *questions));
    for (size_t size = 0; size <= sizeof questions; size += 7)
        assert_false(gets_an_answer(connect_to(&address), questions, size));
    questions->magic[sizeof questions->magic - 1]++;
    assert_false(gets_an_answer(connect_to(&address), questions, sizeof *questions));
    assert_true(fits(MOST));
    close(silent);
    finish(neighbour);
}

/* ---- Other users ---- */

#define NEEDS_ROOT()                                                                               \
    if (geteuid() != 0)                                                                            \
    skip()

static int connect_as(uid_t user, const address_t *address)
{
    assert_ok(seteuid(user));
    int connection = connect_to(address);
    assert_ok(seteuid(0));
    return connection;
}

static void hoard_as_nobody(void)
{
    EXPECT(fits(MIB));
    EXPECT_OK(seteuid(NOBODY));
    hoard_most_and_keep_it();
    EXPECT_OK(seteuid(0));
}

TEST(no_other_user_can_ask_and_nor_can_root)
{
    NEEDS_ROOT();
    neighbour_t neighbour = start_and_meet(hoard_as_nobody);
    address_t address = address_of_socket(neighbour.pid);
    for (uint64_t kind = SP_ASK_HOLDINGS; kind <= SP_ASK_REPORTS; kind++) {
        sp_question_t question = question_of(kind);
        assert_false(gets_an_answer(connect_as(NOBODY - 1, &address), &question, sizeof question));
        assert_false(gets_an_answer(connect_as(0, &address), &question, sizeof question));
    }
    sp_question_t question = question_of(SP_ASK_HOLDINGS);
    assert_true(gets_an_answer(connect_as(NOBODY, &address), &question, sizeof question));
    meet_and_finish(neighbour);
}

TEST(another_user_who_poses_as_a_neighbour_is_told_nothing)
{
    NEEDS_ROOT();
    neighbour_t neighbour = start_and_meet(hoard_most);
    address_t address = address_of_socket(neighbour.pid);
    char *last = (char *)&address.name + address.length - 1;
    *last = *last == '0' ? '1' : '0';
    int impostor = socket(AF_UNIX, SOCK_SEQPACKET | SOCK_NONBLOCK, 0);
    assert_ok(seteuid(NOBODY));
    EXPECT_OK(bind(impostor, (struct sockaddr *)&address.name, address.length) ||
              listen(impostor, 16));
    assert_ok(seteuid(0));

    assert_true(fits(MOST));
    int connection = accept(impostor, NULL, NULL);
    assert_int_equal(read(connection, &(char){0}, 1), 0);
    close(connection);
    close(impostor);
    finish(neighbour);
}

int main(int argc, char **argv)
{
    (void)argc;
    neighbours_begin(argv);
    make_the_device_small();
    const struct CMUnitTest tests[] = {
        NEIGHBOUR_TEST(the_neighbours_come_before_the_handler),
        NEIGHBOUR_TEST(the_neighbours_are_asked_again_after_the_handler),
        NEIGHBOUR_TEST(nothing_is_taken_for_a_request_that_would_fail_anyway),
        NEIGHBOUR_TEST(what_a_graph_of_the_askers_holds_is_not_counted_on),
        NEIGHBOUR_TEST(asking_in_a_capture_leaves_the_capture_whole),
        NEIGHBOUR_TEST(another_devices_memory_stays),
        NEIGHBOUR_TEST(no_more_neighbours_are_held_up_than_need_be),
        NEIGHBOUR_TEST(what_initial_size_has_put_aside_stays),
        NEIGHBOUR_TEST(two_that_ask_each_other_at_once_both_get_on),
        NEIGHBOUR_TEST(a_stopped_neighbour_is_passed_over_and_gives_nothing_late),
        NEIGHBOUR_TEST(a_neighbour_whose_work_never_ends_is_given_up_on),
        NEIGHBOUR_TEST(the_memory_of_a_neighbour_that_is_killed_meanwhile_comes),
        NEIGHBOUR_TEST(the_memory_of_a_neighbour_that_is_exiting_comes),
        NEIGHBOUR_TEST(a_forked_child_does_not_keep_its_parents_socket),
        NEIGHBOUR_TEST(one_socket_serves_neighbours_and_importers),
        NEIGHBOUR_TEST(a_socket_that_the_program_has_closed_is_replaced),
        NEIGHBOUR_TEST(the_pools_threads_do_not_keep_a_process_alive),
        NEIGHBOUR_TEST(callers_that_say_nothing_or_nonsense_do_no_harm),
        NEIGHBOUR_TEST(no_other_user_can_ask_and_nor_can_root),
        NEIGHBOUR_TEST(another_user_who_poses_as_a_neighbour_is_told_nothing),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
