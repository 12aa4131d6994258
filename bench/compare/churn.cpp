// Churn on streampool, RMM's pool, RMM's arena and cudaMallocAsync, in one process and through one
// harness. Prints a Markdown table. Arguments name the groups of cases to run; the default is all.
#include "cli/bench/churn.h"
#include "peers.hpp"

#include <algorithm>
#include <atomic>

namespace
{

struct Case {
    std::string group;
    churn_config_t config;
    std::vector<churn_stream_t> streams; // streampool runs on each; the peers on the first
};

std::vector<Case> all_cases()
{
    std::vector<Case> cases;
    auto add = [&](const char *group, unsigned threads, unsigned live, uint32_t smallest,
                   uint32_t largest, double remote, std::vector<churn_stream_t> streams) {
        cases.push_back(
            {group, {threads, live, smallest, largest, remote, 0.1, 5}, std::move(streams)});
    };
    for (unsigned live : {100U, 4000U})
        for (unsigned threads : {1U, 4U, 16U})
            add("small", threads, live, 256, MiB, 0, {CHURN_PER_THREAD});
    for (unsigned live : {8U, 100U})
        for (unsigned threads : {1U, 16U})
            add("large", threads, live, MiB, 64 * MiB, 0, {CHURN_PER_THREAD});
    for (unsigned live : {100U, 4000U})
        for (unsigned threads : {2U, 16U})
            add("remote", threads, live, 256, MiB, 1.0 / 3, {CHURN_PER_THREAD});
    for (unsigned live : {100U, 4000U})
        for (unsigned threads : {1U, 16U})
            add("explicit", threads, live, 256, MiB, 0, {CHURN_RAW, CHURN_BOUND});
    return cases;
}

// A thread's lane is its stream. Streams outlive the peers, since RMM keeps their handles.
std::vector<cudaStream_t> streams;
std::atomic<size_t> attached;

bool attach(void * /*shared*/, void **lane)
{
    *lane = streams.empty() ? cudaStreamPerThread : streams[attached++];
    return succeeds([] { check(cudaSetDevice(0)); });
}

template <class P> double measure(const churn_config_t &config, const P & /*peer*/)
{
    const churn_allocator_t allocator = {
        attach,
        [](void *) {},
        [](void *lane, size_t size) { return P::allocate(size, cudaStream_t(lane)); },
        [](void *lane, void *block, size_t size) {
            return P::release(block, size, cudaStream_t(lane));
        },
        P::error,
        nullptr};
    attached = 0;
    churn_result_t result;
    if (churn_run(&config, &allocator, &result))
        return result.median_ns;
    std::fprintf(stderr, "a peer failed: %s\n", result.error);
    return NAN;
}

void run(const Case &test)
{
    streams.resize(test.streams[0] == CHURN_PER_THREAD ? 0 : test.config.threads);
    for (cudaStream_t &stream : streams)
        check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    const PeerTimes peers =
        measure_peers([&](const auto &peer) { return measure(test.config, peer); });
    for (cudaStream_t stream : streams)
        check(cudaStreamDestroy(stream));

    for (churn_stream_t stream : test.streams) {
        churn_result_t ours;
        uint64_t reserved = 0;
        if (!churn_run_streampool(&test.config, stream, &ours, &reserved))
            throw std::runtime_error(ours.error);
        const char *label = stream == CHURN_RAW     ? "raw"
                            : stream == CHURN_BOUND ? "bound"
                                                    : test.group.c_str();
        std::printf("| %s | %u | %u | %.0f | %.0f | %.0f | %.0f | %.1f | %.0f | %.0f |\n", label,
                    test.config.live, test.config.threads, ours.median_ns, peers.pool, peers.arena,
                    peers.async, peers.fastest() / ours.median_ns,
                    double(ours.peak_live_bytes) / MiB, double(reserved) / MiB);
        std::fflush(stdout);
    }
}

void run_groups(const std::vector<std::string> &groups)
{
    const std::vector<Case> cases = all_cases();
    for (const std::string &group : groups)
        if (std::none_of(cases.begin(), cases.end(),
                         [&](auto &test) { return test.group == group; }))
            throw std::runtime_error("the groups are small, large, remote and explicit");
    std::puts("| case | blocks | threads | streampool | RMM pool | RMM arena | cudaMallocAsync "
              "| times faster | peak live MiB | reserved MiB |\n"
              "|---|--:|--:|--:|--:|--:|--:|--:|--:|--:|");
    for (const Case &test : cases)
        if (groups.empty() || std::count(groups.begin(), groups.end(), test.group))
            run(test);
}

} // namespace

int main(int argc, char **argv)
{
    return run_comparison(argc, argv, "Nanoseconds for a free and an allocation", run_groups);
}
