"""Dask on CuPy, bare and under `streampool run`: the same results, the time, and the hit rate.

The jobs know nothing of streampool. Each launch is a fresh cluster of 2 worker processes with 4
threads each, on per-thread streams, with CuPy's cache off. Bare and pooled launches alternate.
"""

import argparse
import ctypes
import hashlib
import json
import os
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from dataclasses import asdict, dataclass
from typing import Any

WARM_UP_RUNS = 3
LEAST_SERVED = 0.95
ALLOCATIONS, SLABS_TAKEN = 8, 12  # positions in streampool_stats_t


@dataclass
class Outcome:
    """One job in one launch."""

    digests: list[str]
    seconds: list[float]
    allocations: int
    slabs: int


def pool_counts() -> tuple[int, int]:
    """This process's allocations and slabs so far, or zeros if it is not preloaded."""
    stats = (ctypes.c_uint64 * (SLABS_TAKEN + 1))()
    if get_stats := getattr(ctypes.CDLL(None), "streampool_get_stats", None):
        get_stats(stats, ctypes.c_size_t(ctypes.sizeof(stats)))
    return stats[ALLOCATIONS], stats[SLABS_TAKEN]


def turn_cache_off() -> None:
    import cupy

    cupy.cuda.set_allocator(None)


def finished(block: Any) -> Any:
    """Waits for this thread's stream. Dask hands results to other threads without doing so."""
    import cupy

    cupy.cuda.get_current_stream().synchronize()
    return block


def build_jobs() -> dict[str, Callable[[], Any]]:
    """Each job is a function that builds its Dask array."""
    import cupy
    import dask.array as da

    def random(shape: tuple[int, int], chunks: tuple[int, int]) -> Any:
        state = da.random.RandomState(seed=1, RandomState=cupy.random.RandomState)
        return state.normal(size=shape, chunks=chunks)

    return {
        "fft": lambda: abs(da.fft.fft(random((10000, 10000), (1000, 10000)))).sum(axis=1),
        "sum": lambda: random((20000, 20000), (20000, 100)).sum(axis=0),
        "svd": lambda: da.linalg.svd(random((200000, 200), (10000, 200)))[1],
    }


def order_tasks(dask_worker: Any) -> None:
    """Makes each task wait for its own stream, which per-thread streams need with any allocator."""
    executor = dask_worker.executors["default"]
    submit = executor.submit
    executor.submit = lambda task, *args, **kwargs: submit(lambda: finished(task(*args, **kwargs)))


def measure(client: Any, job: Callable[[], Any], runs: int) -> Outcome:
    import cupy

    def counts() -> list[int]:
        return [sum(column) for column in zip(*client.run(pool_counts).values(), strict=True)]

    def run() -> tuple[str, float]:
        array = job().map_blocks(cupy.asnumpy)
        start = time.perf_counter()
        result = array.compute()
        seconds = time.perf_counter() - start
        while client.run_on_scheduler(lambda dask_scheduler: len(dask_scheduler.tasks)):
            time.sleep(0.005)  # or the next run would find this one's results
        return hashlib.sha256(result.tobytes()).hexdigest(), seconds

    digests = [run()[0] for _ in range(WARM_UP_RUNS)]
    before = counts()
    timed = [run() for _ in range(runs)]
    allocations, slabs = (end - start for start, end in zip(before, counts(), strict=True))
    return Outcome(digests + [t[0] for t in timed], [t[1] for t in timed], allocations, slabs)


def launch(runs: int, ordered: bool) -> None:
    """Runs every job on one cluster, and prints the outcomes as JSON."""
    from distributed import Client, LocalCluster

    with (
        LocalCluster(
            n_workers=2, threads_per_worker=4, host="127.0.0.1", dashboard_address=None
        ) as cluster,
        Client(cluster) as client,
    ):
        client.run(turn_cache_off)
        if ordered:
            client.run(order_tasks)
        outcomes = {name: asdict(measure(client, job, runs)) for name, job in build_jobs().items()}
    print(json.dumps(outcomes))


def collect(prefix: list[str]) -> dict[str, Outcome]:
    command = [*prefix, sys.executable, __file__, "--launch", *sys.argv[1:]]
    environment = os.environ | {"CUPY_CUDA_PER_THREAD_DEFAULT_STREAM": "1"}
    output = subprocess.run(command, env=environment, check=True, stdout=subprocess.PIPE).stdout
    return {name: Outcome(**fields) for name, fields in json.loads(output).items()}


def median_ms(outcomes: list[Outcome]) -> float:
    return 1000 * statistics.median(s for outcome in outcomes for s in outcome.seconds)


def report(name: str, bare: list[Outcome], pooled: list[Outcome]) -> bool:
    """Prints a row. Returns whether the results agree and the pool served enough."""
    same = len({digest for outcome in bare + pooled for digest in outcome.digests}) == 1
    allocations = sum(outcome.allocations for outcome in pooled)
    served = 1 - sum(outcome.slabs for outcome in pooled) / allocations if allocations else 0.0
    print(
        f"| {name} | {median_ms(bare):.0f} | {median_ms(pooled):.0f} "
        f"| {served:.2%} of {allocations} | {'identical' if same else 'DIFFERENT'} |"
    )
    return same and served > LEAST_SERVED


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streampool", default="streampool", help="the command to launch with")
    parser.add_argument("--launches", type=int, default=2, help="clusters of each kind")
    parser.add_argument("--runs", type=int, default=7, help="timed runs of each job in a cluster")
    parser.add_argument("--order-tasks", action="store_true", help=order_tasks.__doc__)
    parser.add_argument("--launch", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.launch:
        launch(arguments.runs, arguments.order_tasks)
        return 0

    bare, pooled = [], []
    for _ in range(arguments.launches):
        bare.append(collect([]))
        pooled.append(collect([arguments.streampool, "run", "--"]))
    print("| job | bare, ms | pooled, ms | served from the pool | results |\n|---|--:|--:|--:|---|")
    rows = [report(name, [b[name] for b in bare], [p[name] for p in pooled]) for name in bare[0]]
    return 0 if all(rows) else 1


if __name__ == "__main__":
    sys.exit(main())
