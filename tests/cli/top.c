/* streampool top and streampool trim. Each looks only at the processes that the test has started.
 */
#include "pool/private.h"
#include "support/neighbour.h"
#include "support/shell.h"

#include <pty.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/wait.h>
#include <unistd.h>

#define TOP "streampool top --interval 100ms "
#define READ_JSON " --json | python3 -c 'import json, sys; d = json.load(sys.stdin);"

/* 5 MiB are live, and 1 GiB is free behind a fence. The legacy stream is the busy one. */
static void work(void)
{
    void *block = NULL;
    unsigned long long context = 0;
    EXPECT_OK(streampool_malloc_sync(&block, 5 * MIB) || cuCtxGetId(NULL, &context));
    hoard(GIB);
    EXPECT_OK(streampool_malloc_async(&block, 256, CU_STREAM_LEGACY) ||
              streampool_free_async(block, CU_STREAM_LEGACY));
    meet_the_test();
    while (!test_is_waiting(1)) {
        EXPECT_OK(streampool_malloc_async(&block, 256, CU_STREAM_LEGACY) ||
                  streampool_free_async(block, CU_STREAM_LEGACY));
        sp_report_traffic(context, 2 * MIB, MIB);
    }
}

static void rest(void)
{
    void *block = NULL;
    EXPECT_OK(streampool_malloc(&block, 2 * MIB));
    EXPECT_OK(streampool_malloc_sync(&block, GIB) || streampool_free_sync(block));
    hoard(2 * GIB);
    meet_the_test();
}

/* Command lines know the process by this variable. */
static neighbour_t start_as(const char *variable, const char *name, void (*role)(void))
{
    char pid[16];
    neighbour_t neighbour = start_named(name, role);
    meet(neighbour);
    snprintf(pid, sizeof pid, "%d", neighbour.pid);
    assert_ok(setenv(variable, pid, 1));
    return neighbour;
}

TEST(json_has_the_bytes_the_rates_and_the_busiest_arena_first)
{
    neighbour_t worker = start_as("A", "worker", work);
    assert_string_equal(
        shell(0,
              TOP "$A" READ_JSON "(p,) = d[\"pools\"]; a = p[\"busiest_arenas\"];"
                  "print(d[\"format_version\"], d[\"silent\"], p[\"live_bytes\"] >> 20,"
                  "p[\"cached_bytes\"] + p[\"pending_bytes\"] >> 30, p[\"reserved_bytes\"] >> 30,"
                  "0 < p[\"allocations_per_second\"] < 1100, a[0][\"kind\"], len(p[\"uuid\"]),"
                  "p[\"sent_bytes_per_second\"] > p[\"received_bytes_per_second\"] > 0)'"),
        "1 [] 5 1 1 True legacy 40 True\n");
    finish(worker);
}

TEST(a_command_line_stays_text)
{
    neighbour_t odd = start_as("A", "a\033[2J\"\\\n\xff%s\xc3\xa9", rest);
    assert_contains(shell(0, TOP "$A"), " a?[2J\"\\??%s\xc3\xa9 role ");
    assert_contains(shell(0, TOP "$A" READ_JSON "print(ascii(d[\"pools\"][0][\"command\"]))'"),
                    "a?[2J\"\\\\??%s\\xe9 role ");
    finish(odd);
}

TEST(a_stopped_process_is_shown_as_such_beside_the_others)
{
    neighbour_t stopped = start_as("A", "first", rest);
    neighbour_t running = start_as("B", "second", rest);
    assert_ok(kill(stopped.pid, SIGSTOP));
    assert_int_equal(waitpid(stopped.pid, NULL, WUNTRACED), stopped.pid);
    shell(0, TOP "$A $B | tr -d '\\n' | grep \"$A is stopped  *first\" |"
                 "grep \"$B [0-9a-f]\\{8\\}  2.0M .* 3.0G  .* second\"");
    assert_contains(shell(0, TOP "$A" READ_JSON "print(d[\"pools\"], d[\"silent\"][0][\"why\"])'"),
                    "[] is stopped");
    assert_contains(shell(1, "streampool trim $A"), "is stopped");
    finish(running);
}

TEST(trim_returns_pages_and_slabs_and_keeps_what_is_live)
{
    neighbour_t resting = start_as("A", "resting", rest);
    size_t free_before = device_free_bytes();
    assert_contains(shell(0, "streampool trim $A"), "went from 3.0 GiB to 2 MiB.\n");
    assert_true(device_free_bytes() > free_before + 3 * GIB - 8 * MIB);
    finish(resting);
    assert_contains(shell(1, "streampool trim $A"), "you have no process");
    assert_contains(shell(0, TOP "$A"), "No pool is running");
}

TEST(on_a_terminal_the_table_fits_and_is_drawn_until_q)
{
    neighbour_t worker = start_as("A", "worker", work);
    int terminal = -1;
    pid_t top = forkpty(&terminal, NULL, NULL, &(struct winsize){.ws_row = 4, .ws_col = 80});
    if (top == 0) {
        execlp("sh", "sh", "-c", "TERM=xterm " TOP "$A && stty", NULL);
        _exit(EXIT_FAILURE);
    }
    FILE *screen = fdopen(terminal, "r");
    char line[512];
    for (int frame = 0; frame < 3; frame++) {
        assert_contains(fgets(line, sizeof line, screen), "\033[H");
        assert_contains(fgets(line, sizeof line, screen), " worker role\r\n");
        assert_contains(fgets(line, sizeof line, screen), frame ? "   legacy" : "   ");
    }
    assert_int_equal(write(terminal, "q", 1), 1);
    while (fgets(line, sizeof line, screen))
        assert_null(strstr(line, "-icanon"));
    int status = -1;
    assert_true(waitpid(top, &status, 0) == top && status == 0);
    fclose(screen);
    finish(worker);
}

/* A network namespace has its own sockets, and so no other test's process is in it. */
TEST(with_no_operand_every_pool_shows_even_one_in_a_container)
{
    if (system("unshare --net --pid --fork true 2>/dev/null")) // NOLINT(cert-env33-c)
        skip();
    assert_contains(
        shell(0, "unshare --net sh -c '"
                 "unshare --pid --kill-child streampool bench --sim --threads 1 --live 1 "
                 "--milliseconds 60000 >/dev/null & trap \"kill -KILL $!\" EXIT;"
                 "until pid=$(" TOP "| awk \"/bench --sim/ {print \\$1}\") && [ $pid ]; do :; done;"
                 "[ $pid != 1 ] && streampool trim $pid'"),
        "went from");
}

int main(int argc, char **argv)
{
    (void)argc;
    neighbours_begin(argv);
    const struct CMUnitTest tests[] = {
        NEIGHBOUR_TEST(json_has_the_bytes_the_rates_and_the_busiest_arena_first),
        NEIGHBOUR_TEST(a_command_line_stays_text),
        NEIGHBOUR_TEST(a_stopped_process_is_shown_as_such_beside_the_others),
        NEIGHBOUR_TEST(trim_returns_pages_and_slabs_and_keeps_what_is_live),
        NEIGHBOUR_TEST(on_a_terminal_the_table_fits_and_is_drawn_until_q),
        cmocka_unit_test(with_no_operand_every_pool_shows_even_one_in_a_container),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
