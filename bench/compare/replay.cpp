// Allocation logs, with their threads and streams, on streampool, RMM's pool, RMM's arena and
// cudaMallocAsync, in one process and through one harness. The arguments are the logs.
#include "cli/log/player.h"
#include "peers.hpp"

#include <streampool/streampool.h>

#include <algorithm>
#include <filesystem>
#include <memory>

namespace
{

constexpr uint64_t warm_up_allocations = 30'000;
constexpr size_t timed_passes = 9;

struct Passes {
    double second = NAN;
    double warm = NAN;
};

Passes play(const player_allocator_t &allocator, const std::string &path)
{
    const std::unique_ptr<player_t, void (*)(player_t *)> player(
        player_create(&allocator, PLAYER_AS_LOGGED), player_destroy);
    std::vector<double> times;
    for (uint64_t allocations = 0, timed = 0; timed < timed_passes;) {
        player_result_t pass;
        if (!player || !player_play(player.get(), path.c_str(), &pass) || !pass.allocations)
            return {};
        times.push_back(double(pass.nanoseconds) / double(pass.allocations));
        timed += allocations >= warm_up_allocations ? 1 : 0;
        allocations += pass.allocations;
    }
    const double second = times[1];
    std::sort(times.end() - timed_passes, times.end());
    return {second, times[times.size() - 1 - timed_passes / 2]};
}

void compare(const std::vector<std::string> &paths)
{
    std::puts("| trace | streampool | RMM pool | RMM arena | cudaMallocAsync | times faster "
              "| on the second pass |\n|---|--:|--:|--:|--:|--:|--:|");
    for (const std::string &path : paths) {
        double fastest_second = NAN;
        const PeerTimes peers = measure_peers([&](const auto &peer) {
            const Passes passes = play({peer.allocate, peer.release, peer.error}, path);
            fastest_second = std::fmin(fastest_second, passes.second);
            return passes.warm;
        });
        const Passes ours = play(player_streampool, path);
        if (std::isnan(ours.warm) || streampool_trim(0) != STREAMPOOL_SUCCESS)
            throw std::runtime_error("cannot replay " + path);
        std::printf("| %s | %.0f | %.0f | %.0f | %.0f | %.1f | %.1f |\n",
                    std::filesystem::path(path).stem().c_str(), ours.warm, peers.pool, peers.arena,
                    peers.async, peers.fastest() / ours.warm, fastest_second / ours.second);
        std::fflush(stdout);
    }
}

} // namespace

int main(int argc, char **argv)
{
    return run_comparison(argc, argv, "Nanoseconds for a free and an allocation", compare);
}
