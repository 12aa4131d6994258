"""Five programs on their framework's own cache, and on streampool's allocators."""

import os
import random
import statistics
from argparse import Namespace
from collections.abc import Callable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

from arms import (
    WARM_UP_RUNS,
    Arm,
    Run,
    agree,
    close_all,
    main,
    options,
    serve,
    take_turns,
    timed_count,
    verdict,
)
from jobs import ALL_JOBS

POOLED = "BENCH_POOLED"
PROCESSES = 3  # on each side in a sitting, since a process can be a tenth faster than its twin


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
    """The slabs that the pool has taken, and the times that it made one stream wait for another."""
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


def typical_ms(processes: Sequence[Sequence[Run]], resample: bool = False) -> float:
    """The mean of the processes' medians. Resampling draws both the processes and their runs."""
    timed = [[1000 * run.seconds for run in runs[WARM_UP_RUNS:]] for runs in processes]
    if resample:
        timed = [random.choices(runs, k=len(runs)) for runs in random.choices(timed, k=len(timed))]
    return statistics.mean(map(statistics.median, timed))


def sit(runs: int) -> dict[str, list[list[Run]]]:
    """Each job's runs in new processes, which are alternately cached and pooled."""
    arms = [Arm([], variables) for _ in range(PROCESSES) for variables in ({}, {POOLED: "1"})]
    columns = {job: take_turns(arms, job, runs) for job in ALL_JOBS}
    close_all(arms)
    return columns


def compare(arguments: Namespace) -> bool:
    sittings = [sit(arguments.runs) for _ in range(arguments.sittings)]
    print(
        "| program | cache, ms | streampool, ms | ratio | 95% interval | results "
        "| new slabs | stream waits |\n"
        "|---|--:|--:|--:|--:|---|--:|--:|"
    )
    passed = True
    for job in ALL_JOBS:
        columns = [column for sitting in sittings for column in sitting[job]]
        cached, pooled = columns[::2], columns[1::2]
        ratios = [typical_ms(pooled, True) / typical_ms(cached, True) for _ in range(2000)]
        low, high = statistics.quantiles(ratios, n=40)[::38]
        slabs, waits = timed_count(pooled, 0), timed_count(pooled, 1)
        print(
            f"| {job} | {typical_ms(cached):.1f} | {typical_ms(pooled):.1f} "
            f"| {typical_ms(pooled) / typical_ms(cached):.3f} | {low:.3f} to {high:.3f} "
            f"| {verdict(agree(columns))} | {slabs} | {waits} |"
        )
        passed = passed and agree(columns)
    return passed


if __name__ == "__main__":
    parser = options(__doc__)
    parser.add_argument("--sittings", type=int, default=1, help="sets of new processes")
    main(parser, serve_programs, compare)
