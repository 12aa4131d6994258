"""Five programs, bare and under `streampool run`, with their framework's cache off and on."""

import os
import statistics
from argparse import Namespace

from arms import agree, main, pool_stats, serve, verdict
from jobs import ALL_JOBS, turn_cupy_cache_off
from sittings import Side, ratio, sit, sitting_options

CACHE_OFF = "PYTORCH_NO_CUDA_MEMORY_CACHING"


def serve_programs() -> None:
    import dask

    dask.config.set(scheduler="threads", num_workers=4)
    if CACHE_OFF in os.environ:
        turn_cupy_cache_off()
    serve(ALL_JOBS, pool_stats)


def report_without_cache(rows: dict[str, list[Side]]) -> bool:
    print("| program | bare, ms | pooled, ms | times faster | results |\n|---|--:|--:|--:|---|")
    passed = True
    for job, (bare, pooled, _, _) in rows.items():
        same = agree(bare.processes + pooled.processes)
        print(
            f"| {job} | {bare.ms():.0f} | {pooled.ms():.0f} | {ratio((bare, pooled))} "
            f"| {verdict(same)} |"
        )
        passed = passed and same
    overall = ratio(*((bare, pooled) for bare, pooled, _, _ in rows.values()))
    print(f"| **geometric mean** | | | {overall} | |")
    ceiling = ratio(*((bare, cached) for bare, _, cached, _ in rows.values()))
    print(f"\nThe frameworks' own caches are {ceiling} times faster.\n")
    return passed


def report_with_cache(rows: dict[str, list[Side]]) -> None:
    print(
        "| program | cache, ms | cache and pool, ms | ratio | cache, MiB | cache and pool, MiB |\n"
        "|---|--:|--:|--:|--:|--:|"
    )
    for job, (_, _, cached, both) in rows.items():
        print(
            f"| {job} | {cached.ms():.0f} | {both.ms():.0f} | {ratio((both, cached))} "
            f"| {statistics.mean(cached.mib):.0f} | {statistics.mean(both.mib):.0f} |"
        )


def compare(arguments: Namespace) -> bool:
    launchers: list[list[str]] = [[], [arguments.streampool, "run", "--"]]
    launches = [(launcher, cache) for cache in ({CACHE_OFF: "1"}, {}) for launcher in launchers]
    rows = sit(launches, ALL_JOBS, arguments, weigh=True)
    passed = report_without_cache(rows)
    report_with_cache(rows)
    return passed


if __name__ == "__main__":
    main(sitting_options(__doc__, sittings=2), serve_programs, compare)
