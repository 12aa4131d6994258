"""Five programs on their framework's own cache, and on streampool's allocators."""

import os
from argparse import Namespace
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from arms import agree, main, serve, timed_count, verdict
from jobs import ALL_JOBS
from sittings import ratio, sit, sitting_options

POOLED = "BENCH_POOLED"


class OrderedThreads(ThreadPoolExecutor):
    """Ends each task with its stream. With neither side waiting in frees, they would race."""

    def submit(self, function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
        def run() -> Any:
            import cupy

            result = function(*arguments, **keywords)
            cupy.cuda.get_current_stream().synchronize()
            return result

        return super().submit(run)


def slow_steps() -> list[int]:
    """How often the pool has grown, and how often it made one stream wait for another."""
    import streampool

    stats = streampool.stats()
    return [stats.slabs_taken, stats.fence_waits]


def serve_programs() -> None:
    import dask

    dask.config.set(scheduler="threads", pool=OrderedThreads(4))
    if POOLED in os.environ:
        import streampool.cupy
        import streampool.torch

        streampool.cupy.install()
        streampool.torch.install()
    serve(ALL_JOBS, slow_steps if POOLED in os.environ else list)


def compare(arguments: Namespace) -> bool:
    sides = sit([([], {}), ([], {POOLED: "1"})], ALL_JOBS, arguments)
    print(
        "| program | cache, ms | streampool, ms | ratio | results | growths | stream waits |\n"
        "|---|--:|--:|--:|---|--:|--:|"
    )
    passed = True
    for job, (cached, pooled) in sides.items():
        same = agree(cached.processes + pooled.processes)
        growths, waits = timed_count(pooled.processes, 0), timed_count(pooled.processes, 1)
        print(
            f"| {job} | {cached.ms():.1f} | {pooled.ms():.1f} | {ratio((pooled, cached))} "
            f"| {verdict(same)} | {growths} | {waits} |"
        )
        passed = passed and same
    return passed


if __name__ == "__main__":
    main(sitting_options(__doc__, sittings=3), serve_programs, compare)
