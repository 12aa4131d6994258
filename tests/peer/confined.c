/* Other users, and machines that are short of /dev/shm or of files. */
#include "support/party.h"

#include <fcntl.h>
#include <linux/tcp.h>
#include <netinet/in.h>
#include <sched.h>
#include <stdio.h>
#include <sys/mount.h>
#include <sys/resource.h>
#include <sys/socket.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

enum {
    NOBODY = 65534
};

/* A block each way. Returns whether CUDA IPC carried the one that came. */
static bool swap_blocks(streampool_peer_t *peer)
{
    uint64_t staged = peer_stats().received_without_ipc.messages;
    void *block = patterned_block(64 * KIB, 1);
    streampool_request_t *send = post_send(peer, 0, block, 64 * KIB);
    REQUIRE(outcome(post_recv_new(peer, 0)) == 0 && has_pattern(last_result.block, 64 * KIB, 1));
    REQUIRE(!streampool_free(last_result.block) && !streampool_free(block) && !outcome(send));
    return peer_stats().received_without_ipc.messages == staged;
}

static streampool_peer_t *next_guest(streampool_listener_t *listener)
{
    REQUIRE_OK(accept_now(listener));
    return last_result.peer;
}

/* ---- Other users ---- */

static bool claims_to_be_root;

/* With this, a guest's own library finds nothing wrong, and only the listener's can refuse. */
__attribute__((visibility("default"))) uid_t geteuid(void)
{
    return claims_to_be_root ? 0 : (uid_t)syscall(SYS_geteuid);
}

static const char *guest_transports;

static void receive_a_guest(void)
{
    streampool_listener_t *listener = NULL;
    setenv("UCX_TLS", rank ? guest_transports : "all", 1);
    start_device();
    REQUIRE_OK(streampool_set_option("log", "off"));
    REQUIRE_OK(streampool_peer_listen(&listener, NULL)); /* while the guest can still load UCX */
    const char *address = broadcast(0, streampool_listener_address(listener));
    if (rank == 1) {
        REQUIRE_OK(seteuid(NOBODY));
        REQUIRE_ERROR(connect_now(address), SECRET, "not a process of this user");
        claims_to_be_root = true;
        REQUIRE_ERROR(connect_now(address), SECRET, "not a process of this user");
        setenv("TEST_AS_IF_APART", "1", 1); /* and so stays on TCP */
        REQUIRE_OK(streampool_set_option("secret", "any"));
        REQUIRE_ERROR(connect_now(address), SECRET, "not a process of this user");
        unsetenv("TEST_AS_IF_APART");
    }
    while (rank == 0 && peer_stats().refused_connections < 3)
        usleep(1000);
    REQUIRE_OK(streampool_set_option("secret", "shared by both"));
    meet();
    REQUIRE(rank == 0 || connect_now(address) == 0);
    swap_blocks(rank ? last_result.peer : next_guest(listener));
    REQUIRE(rank == 0 || seteuid(0) == 0);
}

TEST(another_user_gets_in_only_with_the_secret)
{
    static const char *const choices[] = {"all", "tcp", "sysv,cma,cuda"};
    if (geteuid() != 0)
        skip();
    for (size_t i = 0; i < SP_COUNT(choices); i++) {
        guest_transports = choices[i];
        run_party(2, receive_a_guest);
    }
}

static int ask(int file, int question)
{
    int answer = -1;
    getsockopt(file, SOL_SOCKET, question, &answer, &(socklen_t){sizeof answer});
    return answer;
}

static bool has_system_v_segment(void)
{
    char line[512];
    bool found = false;
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fgets(line, sizeof line, maps))
        found |= strstr(line, "/SYSV") != NULL;
    fclose(maps);
    return found;
}

PARTY(a_local_connection_leaves_no_port_no_segment_and_no_socket_to_inherit, 2)
{
    bool was_open[256];
    setenv("UCX_TLS", rank ? "all" : "tcp,sysv,cuda", 1);
    start_device();
    for (int file = 0; file < (int)SP_COUNT(was_open); file++)
        was_open[file] = fcntl(file, F_GETFD) >= 0;
    REQUIRE(swap_blocks(connect_to(!rank)) && !has_system_v_segment());
    size_t sockets = 0;
    for (int file = 0; file < (int)SP_COUNT(was_open); file++) {
        if (was_open[file] || ask(file, SO_DOMAIN) < 0)
            continue;
        REQUIRE(ask(file, SO_DOMAIN) == AF_UNIX && fcntl(file, F_GETFD) & FD_CLOEXEC);
        sockets++;
    }
    REQUIRE(sockets > 0);
    meet();
}

/* Of our TCP sockets: how many listen, and the bytes that came by any but this connection's. */
static size_t survey_tcp(const streampool_peer_t *peer, uint64_t *bytes_elsewhere)
{
    size_t listening = 0;
    long own_port = strtol(strchr(streampool_peer_local_address(peer), ':') + 1, NULL, 10);
    for (int file = 0; file < 256; file++) {
        struct sockaddr_in address = {0};
        struct tcp_info traffic = {0};
        if (getsockopt(file, IPPROTO_TCP, TCP_INFO, &traffic, &(socklen_t){sizeof traffic}) ||
            getsockname(file, (struct sockaddr *)&address, &(socklen_t){sizeof address}))
            continue;
        listening += ask(file, SO_ACCEPTCONN) == 1;
        *bytes_elsewhere += ntohs(address.sin_port) == own_port ? 0 : traffic.tcpi_bytes_received;
    }
    return listening;
}

static void talk_as_if_between_hosts(bool has_stand_in)
{
    uint64_t through_ucx = 0;
    REQUIRE(!setenv("TEST_AS_IF_APART", "1", 1) && !setenv("UCX_TLS", "tcp", 1));
    REQUIRE_OK(setenv("UCX_NET_DEVICES", "lo", 1));
    REQUIRE(!has_stand_in || setenv("SP_TEST_UCX_TCP", "1", 1) == 0);
    REQUIRE(!streampool_set_option("secret", "any") && !streampool_set_option("log", "off"));
    streampool_peer_t *peer = start_pair();
    REQUIRE(!swap_blocks(peer) && survey_tcp(peer, &through_ucx) == has_stand_in);
    REQUIRE(has_stand_in ? through_ucx >= 64 * KIB : through_ucx == 0);
    meet();
}

PARTY(between_hosts_ucx_opens_no_port_even_if_its_variables_ask_for_tcp, 2)
{
    talk_as_if_between_hosts(false);
}

PARTY(the_stand_in_for_rdma_carries_the_bytes, 2)
{
    talk_as_if_between_hosts(true);
}

/* ---- /dev/shm ---- */

/* Root needs no more than a namespace for mounts. Anyone else becomes root of one for users. */
static bool enter_own_mounts(void)
{
    char map[32];
    int length = snprintf(map, sizeof map, "0 %d 1", (int)geteuid());
    if (unshare(CLONE_NEWNS)) {
        int file = unshare(CLONE_NEWUSER | CLONE_NEWNS) ? -1 : open("/proc/self/uid_map", O_WRONLY);
        if (file < 0 || write(file, map, (size_t)length) != length || close(file))
            return false;
    }
    return mount(NULL, "/", NULL, MS_REC | MS_PRIVATE, NULL) == 0 &&
           mount("tmpfs", "/dev/shm", "tmpfs", 0, "size=64m") == 0;
}

static void run_with_own_mounts(void (*body)(void))
{
    int status = 0;
    pid_t child = fork();
    if (child == 0)
        _exit(!enter_own_mounts());
    assert_int_equal(waitpid(child, &status, 0), child);
    if (status)
        skip();
    run_party(1, body);
}

static long resident_bytes(void)
{
    char line[128];
    FILE *numbers = fopen("/proc/self/statm", "r");
    REQUIRE(numbers && fgets(line, sizeof line, numbers) && !fclose(numbers));
    return strtol(strchr(line, ' '), NULL, 10) * getpagesize();
}

static void be_a_guest(int turns, bool expects_ipc)
{
    char address[80];
    streampool_request_t *request = NULL;
    alarm(140);
    REQUIRE(read(turns, address, sizeof address) == sizeof address);
    start_device();
    REQUIRE_OK(connect_now(address));
    streampool_peer_t *peer = last_result.peer;
    REQUIRE(swap_blocks(peer) == expects_ipc);
    REQUIRE_OK(streampool_peer_recv_host(peer, 1, NULL, 0, &request));
    REQUIRE_OK(streampool_request_wait(request, -1));
    _exit(0);
}

/* The guests come one by one, swap blocks with us, and all stay until the last has. */
static void serve_guests(size_t count, bool expects_ipc)
{
    int turns[2];
    streampool_peer_t *peers[50];
    streampool_listener_t *listener = NULL;
    char address[80] = "";
    REQUIRE(!pipe(turns) && !streampool_set_option("window_size", "2MiB"));
    for (size_t i = 0; i < count; i++)
        if (fork() == 0 && !close(turns[1]))
            be_a_guest(turns[0], expects_ipc);
    start_device();
    REQUIRE_OK(streampool_peer_listen(&listener, NULL));
    snprintf(address, sizeof address, "%s", streampool_listener_address(listener));
    size_t files = 0;
    long resident = 0;
    for (size_t i = 0; i < count; i++) {
        REQUIRE(write(turns[1], address, sizeof address) == sizeof address);
        REQUIRE(swap_blocks(peers[i] = next_guest(listener)) == expects_ipc);
        files = i ? files : count_files();
        resident = i ? resident : resident_bytes();
    }
    if (count > 1)
        printf("each further peer took %zu files and %ld KiB\n",
               (count_files() - files) / (count - 1),
               (resident_bytes() - resident) / (long)(count - 1) / 1024);
    REQUIRE(!on_simulator() || count_files() == files + count - 1);
    for (size_t i = 0; i < count; i++)
        REQUIRE_OK(streampool_peer_send_host(peers[i], 1, NULL, 0, NULL));
    for (int status = 0; count--;)
        REQUIRE(wait(&status) > 0 && status == 0);
}

/* On a GPU, each guest's context would take half a gigabyte and a second. */
static void serve_many_guests(void)
{
    REQUIRE(enter_own_mounts());
    serve_guests(on_simulator() ? 50 : 8, true);
}

TEST(fifty_peers_fit_in_a_dev_shm_of_64_mebibytes)
{
    run_with_own_mounts(serve_many_guests);
}

static void serve_with_a_full_dev_shm(void)
{
    REQUIRE(enter_own_mounts());
    REQUIRE_OK(fallocate(open("/dev/shm/ballast", O_CREAT | O_WRONLY, 0600), 0, 0, 64 * MIB));
    serve_guests(1, true);
}

TEST(a_full_dev_shm_keeps_cuda_ipc)
{
    run_with_own_mounts(serve_with_a_full_dev_shm);
}

static void make_read_only(const char *folder)
{
    REQUIRE_OK(mount(folder, folder, NULL, MS_BIND | MS_REC, NULL));
    REQUIRE_OK(mount(NULL, folder, NULL, MS_REMOUNT | MS_BIND | MS_RDONLY, NULL));
}

static void serve_with_nowhere_to_write(void)
{
    REQUIRE(enter_own_mounts() && !unsetenv("TMPDIR") && !unsetenv("XDG_RUNTIME_DIR"));
    REQUIRE_OK(streampool_set_option("log", "off"));
    make_read_only("/dev/shm");
    make_read_only("/tmp");
    serve_guests(1, false);
}

TEST(with_no_folder_to_write_in_the_bytes_go_through_the_host)
{
    run_with_own_mounts(serve_with_nowhere_to_write);
}

/* ---- Files ---- */

static void allow_files(rlim_t more)
{
    struct rlimit limit;
    int lowest = dup(STDOUT_FILENO);
    REQUIRE(lowest >= 0 && !close(lowest) && !getrlimit(RLIMIT_NOFILE, &limit));
    limit.rlim_cur = (rlim_t)lowest + more;
    REQUIRE_OK(setrlimit(RLIMIT_NOFILE, &limit));
}

/* Rank 1 tries with ever more files to spare: first to start UCX, and then to connect and fetch. */
PARTY(running_out_of_files_is_an_error_at_every_step, 2)
{
    streampool_listener_t *listener = NULL;
    struct rlimit plenty;
    start_device();
    REQUIRE(!getrlimit(RLIMIT_NOFILE, &plenty) && !streampool_set_option("log", "off"));
    REQUIRE(rank == 1 || streampool_peer_listen(&listener, NULL) == 0);
    const char *address = broadcast(0, streampool_listener_address(listener));
    for (int round = 0; round < 2; round++) {
        rlim_t spare = 0;
        for (streampool_status_t status = rank; status; spare++) {
            REQUIRE_OK(setrlimit(RLIMIT_NOFILE, &plenty));
            allow_files(spare);
            status = connect_now(address);
            REQUIRE(!status || strstr(streampool_last_error(), "Too many open files"));
        }
        REQUIRE(rank == 0 || spare > 1);
        streampool_peer_t *peer = rank ? last_result.peer : next_guest(listener);
        swap_blocks(peer);
        REQUIRE(!streampool_peer_close(peer, PATIENCE) && !setrlimit(RLIMIT_NOFILE, &plenty));
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(another_user_gets_in_only_with_the_secret),
        cmocka_unit_test(a_local_connection_leaves_no_port_no_segment_and_no_socket_to_inherit),
        cmocka_unit_test(between_hosts_ucx_opens_no_port_even_if_its_variables_ask_for_tcp),
        cmocka_unit_test(the_stand_in_for_rdma_carries_the_bytes),
        cmocka_unit_test(fifty_peers_fit_in_a_dev_shm_of_64_mebibytes),
        cmocka_unit_test(a_full_dev_shm_keeps_cuda_ipc),
        cmocka_unit_test(with_no_folder_to_write_in_the_bytes_go_through_the_host),
        cmocka_unit_test(running_out_of_files_is_an_error_at_every_step),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
