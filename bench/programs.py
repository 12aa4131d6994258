"""Five programs, bare and under `streampool run`, with their framework's cache off and on."""

import os
import statistics
from argparse import Namespace

from arms import (
    Arm,
    agree,
    close_all,
    main,
    median_ms,
    options,
    pool_stats,
    serve,
    take_turns,
    verdict,
)
from jobs import ALL_JOBS, turn_cupy_cache_off

CACHE_OFF = "PYTORCH_NO_CUDA_MEMORY_CACHING"


def serve_programs() -> None:
    import dask

    dask.config.set(scheduler="threads", num_workers=4)
    if CACHE_OFF in os.environ:
        turn_cupy_cache_off()
    serve(ALL_JOBS, pool_stats)


def compare(arguments: Namespace) -> bool:
    launchers: list[list[str]] = [[], [arguments.streampool, "run", "--"]]
    arms = [Arm(launcher, cache) for cache in ({CACHE_OFF: "1"}, {}) for launcher in launchers]
    print(
        "| program | bare, ms | pooled, ms | times faster | results "
        "| cache, ms | cache and pool, ms | cache, MiB | cache and pool, MiB |\n"
        "|---|--:|--:|--:|---|--:|--:|--:|--:|"
    )
    speed_ups = []
    passed = True
    for job in ALL_JOBS:
        bare, pooled, cached, both = take_turns(arms, job, arguments.runs)
        speed_ups.append(median_ms(bare) / median_ms(pooled))
        same = agree([bare, pooled])
        print(
            f"| {job} | {median_ms(bare):.0f} | {median_ms(pooled):.0f} | {speed_ups[-1]:.2f} "
            f"| {verdict(same)} | {median_ms(cached):.0f} "
            f"| {median_ms(both):.0f} | {arms[2].device_mib()} | {arms[3].device_mib()} |",
            flush=True,
        )
        passed = passed and same
    print(f"\nGeometric mean: {statistics.geometric_mean(speed_ups):.2f} times faster.")
    close_all(arms)
    return passed


if __name__ == "__main__":
    main(options(__doc__), serve_programs, compare)
