/* The memory that the pool holds on a device, for all its users: how much, and where. */
#ifndef SP_TORCH_MEMORY_HPP
#define SP_TORCH_MEMORY_HPP

#include "hooks.h"
#include "names.hpp"

#include <algorithm>

namespace streampool
{

/* Calls a function that fills an array and returns the count that it had, until all of it fits. */
template <typename Element, typename Fill> std::vector<Element> list_all(Fill fill)
{
    std::vector<Element> elements(8);
    for (size_t capacity = 0; capacity < elements.size();) {
        capacity = elements.size();
        elements.resize(fill(elements.data(), capacity));
    }
    return elements;
}

/* The statistics of the device's oldest pool, or zeros. This makes no CUDA call. */
inline streampool_stats_t measure_pool(DeviceIndex device)
{
    auto pools = list_all<streampool_stats_t>([](streampool_stats_t *array, size_t capacity) {
        size_t count = 0;
        streampool_list_pools(array, sizeof *array, capacity, &count);
        return count;
    });
    auto found = std::find_if(pools.rbegin(), pools.rend(),
                              [&](const auto &pool) { return pool.device == device; });
    return found == pools.rend() ? streampool_stats_t{} : *found;
}

/* In the order of their addresses. */
using Runs = std::vector<sp_torch_run_t>;

/* Starts no context on a device that has no memory. */
inline Runs list_runs(DeviceIndex device)
{
    if (!measure_pool(device).reserved_bytes)
        return {};
    Runs runs = list_all<sp_torch_run_t>([&](sp_torch_run_t *array, size_t capacity) {
        return sp_torch_list_memory(device, array, capacity);
    });
    std::sort(runs.begin(), runs.end(), [](auto a, auto b) { return a.start < b.start; });
    return runs;
}

/* The parts of `runs` that lie outside `others`. */
inline Runs subtract(const Runs &runs, const Runs &others)
{
    Runs rest;
    for (sp_torch_run_t run : runs) {
        auto other = std::partition_point(others.begin(), others.end(),
                                          [&](auto each) { return each.end <= run.start; });
        for (; other != others.end() && other->start < run.end; ++other) {
            if (run.start < other->start)
                rest.push_back({run.start, other->start});
            run.start = other->end;
        }
        if (run.start < run.end)
            rest.push_back(run);
    }
    return rest;
}

} // namespace streampool

#endif
