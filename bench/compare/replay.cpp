// Allocation logs, with their threads and streams, on streampool, RMM's pool, RMM's arena and
// cudaMallocAsync, in one process and through one harness. The arguments are the logs.
#include "cli/log/player.h"
#include "peers.hpp"

#include <streampool/streampool.h>

#include <algorithm>
#include <array>
#include <filesystem>
#include <memory>

namespace
{

constexpr uint64_t warm_up_allocations = 30'000;
constexpr size_t timed_passes = 9;

// Nanoseconds for a free and an allocation.
struct Passes {
    std::array<double, 3> first{NAN, NAN, NAN};
    double warm = NAN;
};

Passes play(const player_allocator_t &allocator, const std::string &path, bool until_warm)
{
    const std::unique_ptr<player_t, void (*)(player_t *)> player(
        player_create(&allocator, PLAYER_AS_LOGGED), player_destroy);
    Passes passes;
    std::vector<double> warm;
    uint64_t allocations = 0;
    for (size_t count = 0; until_warm ? warm.size() < timed_passes : count < 2; count++) {
        player_result_t pass;
        if (!player || !player_play(player.get(), path.c_str(), &pass) || !pass.allocations)
            return {};
        const double time = double(pass.nanoseconds) / double(pass.allocations);
        if (count < passes.first.size())
            passes.first[count] = time;
        if (allocations >= warm_up_allocations)
            warm.push_back(time);
        allocations += pass.allocations;
    }
    std::sort(warm.begin(), warm.end());
    passes.warm = until_warm ? warm[timed_passes / 2] : NAN;
    return passes;
}

// Our first two passes meet peers that start empty, and our later ones peers that start full.
void compare(const std::vector<std::string> &paths)
{
    std::puts("| trace | streampool | RMM pool | RMM arena | cudaMallocAsync | times faster "
              "| first pass | second | third |\n|---|--:|--:|--:|--:|--:|--:|--:|--:|");
    for (const std::string &path : paths) {
        Passes fastest;
        measure_empty_peers([&](const auto &peer) {
            const Passes passes = play({peer.allocate, peer.release, peer.error}, path, false);
            for (size_t pass = 0; pass < 2; pass++)
                fastest.first[pass] = std::fmin(fastest.first[pass], passes.first[pass]);
        });
        const PeerTimes peers = measure_peers([&](const auto &peer) {
            const Passes passes = play({peer.allocate, peer.release, peer.error}, path, true);
            fastest.first[2] = std::fmin(fastest.first[2], passes.first[2]);
            return passes.warm;
        });
        const Passes ours = play(player_streampool, path, true);
        if (std::isnan(ours.warm) || streampool_trim(0) != STREAMPOOL_SUCCESS)
            throw std::runtime_error("cannot replay " + path);
        std::printf("| %s | %.0f | %.0f | %.0f | %.0f | %.1f |",
                    std::filesystem::path(path).stem().c_str(), ours.warm, peers.pool, peers.arena,
                    peers.async, peers.fastest() / ours.warm);
        for (size_t pass = 0; pass < ours.first.size(); pass++)
            std::printf(" %.1f |", fastest.first[pass] / ours.first[pass]);
        std::puts("");
        std::fflush(stdout);
    }
}

} // namespace

int main(int argc, char **argv)
{
    return run_comparison(argc, argv, "Nanoseconds for a free and an allocation", compare);
}
