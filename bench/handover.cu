// Two linked processes take turns using 80% of the device, with no pause and no trim. Prints how
// long the allocation of a turn takes, by where the other process left its memory. Kernels write
// and check every word. Needs the device to itself.
//
//   handover [TURNS]    the timed turns of each process, for each row
#include <streampool/streampool.h>

#include <algorithm>
#include <chrono>
#include <cstdio>
#include <cstdlib>
#include <poll.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>
#include <vector>

#define CHECK(call) check((call) == 0, #call)

static void check(bool holds, const char *what)
{
    if (!holds) {
        std::fprintf(stderr, "failed: %s (%s)\n", what, streampool_last_error());
        std::exit(1);
    }
}

static double milliseconds()
{
    auto now = std::chrono::steady_clock::now().time_since_epoch();
    return std::chrono::duration<double, std::milli>(now).count();
}

__device__ unsigned long long wrong_words;

__global__ void fill(size_t *words, size_t count, size_t seed)
{
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        words[i] = i + seed;
}

__global__ void verify(const size_t *words, size_t count, size_t seed)
{
    for (size_t i = blockIdx.x * blockDim.x + threadIdx.x; i < count; i += gridDim.x * blockDim.x)
        if (words[i] != i + seed)
            atomicAdd(&wrong_words, 1);
}

enum Place {
    DRIVER,
    FENCE,
    ARENA,
    SLAB
};

struct Row {
    const char *name;
    Place place;
    bool launches; // the process that waits for its turn keeps launching kernels
};

// DRIVER is the control: the memory is trimmed before the turn is passed.
static const Row rows[] = {{"with the driver", DRIVER, false}, {"behind a fence", FENCE, false},
                           {"behind a fence", FENCE, true},    {"in an arena", ARENA, false},
                           {"in an arena", ARENA, true},       {"in a slab", SLAB, false},
                           {"in a slab", SLAB, true}};

class Player
{
  public:
    explicit Player(int line) : line_(line)
    {
        size_t free_bytes = 0;
        CHECK(cudaMemGetInfo(&free_bytes, &bytes_));
        bytes_ = bytes_ / 5 * 4;
        CHECK(cudaStreamCreateWithFlags(&stream_, cudaStreamNonBlocking));
        CHECK(cudaEventCreate(&events_[0]) || cudaEventCreate(&events_[1]));
        CHECK(cudaMalloc(&small_, small_count * sizeof *small_));
        use(small_, small_count);
    }

    // The kernels are still running when the turn is passed, unless the row is idle.
    double take_turn(Row row)
    {
        void *block = nullptr;
        double start = milliseconds();
        CHECK(row.place == SLAB ? streampool_malloc_sync(&block, bytes_)
                                : streampool_malloc_async(&block, bytes_, stream_));
        double time = milliseconds() - start;
        use(static_cast<size_t *>(block), bytes_ / sizeof(size_t));
        CHECK(row.place == SLAB    ? streampool_free_sync(block)
              : row.place == ARENA ? streampool_free_detached(block)
                                   : streampool_free_async(block, stream_));
        if (!row.launches)
            CHECK(cudaStreamSynchronize(stream_));
        if (row.place == DRIVER)
            CHECK(streampool_trim(0));
        CHECK(write(line_, "", 1) != 1);
        return time;
    }

    // Returns the longest that the launches of one step took.
    double await_turn(Row row)
    {
        double longest = 0;
        pollfd turn{line_, POLLIN, 0};
        for (int step = 0; row.launches && poll(&turn, 1, 0) == 0; step ^= 1) {
            double start = milliseconds();
            use(small_, small_count);
            longest = std::max(longest, milliseconds() - start);
            CHECK(cudaEventRecord(events_[step], stream_) || cudaEventSynchronize(events_[!step]));
        }
        char byte = 0;
        CHECK(read(line_, &byte, 1) != 1);
        return longest;
    }

  private:
    static constexpr size_t small_count = size_t{64} << 20;

    void use(size_t *words, size_t count)
    {
        fill<<<1024, 1024, 0, stream_>>>(words, count, ++seed_);
        verify<<<1024, 1024, 0, stream_>>>(words, count, seed_);
        CHECK(cudaGetLastError());
    }

    int line_;
    size_t bytes_ = 0, seed_ = 0;
    size_t *small_ = nullptr;
    cudaStream_t stream_ = nullptr;
    cudaEvent_t events_[2] = {};
};

// The leader prints. Its first turn of a row finds the memory where the row before left it.
static void play(Player &player, Row row, int turns, bool leads)
{
    std::vector<double> times;
    double longest_launch = 0;
    for (int turn = 0; turn <= turns; turn++) {
        if (!leads)
            player.await_turn(row);
        times.push_back(player.take_turn(row));
        if (leads)
            longest_launch = std::max(longest_launch, player.await_turn(row));
    }
    std::sort(times.begin() + 1, times.end());
    if (leads)
        std::printf("%-16s %-10s %9.0f %9.0f %14.1f\n", row.name,
                    row.launches ? "launching" : "waiting", times[1 + turns / 2], times.back(),
                    longest_launch);
    std::fflush(stdout);
}

int main(int argc, char **argv)
{
    int turns = argc > 1 ? static_cast<int>(std::strtol(argv[1], nullptr, 10)) : 3;
    int lines[2];
    check(turns > 0, "TURNS is a number above 0");
    CHECK(socketpair(AF_UNIX, SOCK_STREAM, 0, lines));
    pid_t child = fork();
    CHECK(child < 0 || close(lines[child == 0]));
    Player player(lines[child != 0]);
    if (child)
        std::printf("%-16s %-10s %9s %9s %14s\n", "the memory is", "its owner", "median ms",
                    "worst ms", "worst launch ms");
    for (Row row : rows)
        play(player, row, turns, child != 0);

    unsigned long long wrong = 0;
    int status = 0;
    CHECK(cudaDeviceSynchronize() || cudaMemcpyFromSymbol(&wrong, wrong_words, sizeof wrong));
    check(wrong == 0, "every word is right");
    check(!child || (waitpid(child, &status, 0) == child && status == 0), "the other process");
    return 0;
}
