"""Dask on an array four times the worker's device memory: our spilling against dask-cuda's.

Every cluster is dask-cuda's, with one worker that has 1 GiB of the device. Ours has the plug-in,
that max_size, and no other setting. dask-cuda has an RMM pool, and is tried with several values of
device_memory_limit and of threads, side by side. For each job, its quickest is then timed alone.

dask-cuda is helped in three ways. Only its results are held to 1 GiB, and not its pool, or its
rechunk would run out of memory. That rechunk is told to use tasks, since P2P fails on its arrays.
And its quickest run counts, against the median of ours.
"""

import collections
import gc
import json
import os
import statistics
import time
from argparse import Namespace
from collections.abc import Callable
from typing import Any

import numpy

from arms import Arm, Run, close_all, main, options, serve
from dask_workers import synchronize
from sittings import Launch

POOL_BYTES = 1 << 30
SIDE, CHUNK = 32_768, 4096  # 4 GiB of int32, in 64 chunks

OURS = {"threads_per_worker": 4, "protocol": "streampool", "preload": ["streampool.dask"]}

JOBS = ("sum", "x + x.T", "rechunk")
RIVALS = [(1, 0.5), (1, 1.0), (2, 0.8), (4, 1.0)]
"""dask-cuda's threads, and its device_memory_limit as a share of the 1 GiB."""

LEAST_GAIN = 1.5


def values(library: Any, rows: tuple[int, int], columns: tuple[int, int]) -> Any:
    """Part of the array, from NumPy or from CuPy."""
    down, across = (library.arange(*each, dtype="i4") for each in (rows, columns))
    return (down * 40_503)[:, None] ^ (across * 977)[None, :]


def make_block(block_info: Any = None) -> Any:
    import cupy

    return values(cupy, *block_info[None]["array-location"])


def total(top: int) -> int:
    return int(values(numpy, (top, top + CHUNK), (0, SIDE)).sum())


def differs(block: Any, job: str, block_info: Any = None) -> Any:
    rows, columns = block_info[0]["array-location"]
    expected = values(numpy, rows, columns)
    if job == "x + x.T":
        expected += values(numpy, columns, rows).T
    return numpy.array([[not numpy.array_equal(block.get(), expected)]])


def make_array(side: int, chunk: int) -> Any:
    import cupy
    import dask.array as da

    chunks = ((chunk,) * (side // chunk),) * 2
    return da.map_blocks(make_block, chunks=chunks, meta=cupy.empty((0, 0), "i4"))


def launch(settings: dict[str, Any], **variables: str) -> Launch:
    """For a process whose `start_cluster` has these settings."""
    cluster = {"BENCH_CLUSTER": json.dumps(settings), "CUPY_CUDA_PER_THREAD_DEFAULT_STREAM": "0"}
    return [], cluster | variables


def start_cluster() -> Any:
    from dask_cuda import LocalCUDACluster

    settings = json.loads(os.environ["BENCH_CLUSTER"])
    return LocalCUDACluster(
        n_workers=1, host="127.0.0.1", dashboard_address="127.0.0.1:0", **settings
    )


def serve_cluster() -> None:
    from distributed import Client, futures_of, wait

    kept: dict[str, Any] = {}
    is_ours = json.loads(os.environ["BENCH_CLUSTER"]) == OURS

    def persist(name: str, array: Any) -> None:
        kept[name] = array.persist()
        wait(kept[name])
        client.run(synchronize)

    def rechunk() -> None:
        rows = kept["x"].rechunk((CHUNK // 8, SIDE), method=None if is_ours else "tasks")
        assert ("p2p" in rows.name) == is_ours
        persist("rechunk", rows)

    def warm_up() -> None:
        """Compiles the kernels, on an array that fits."""
        x = make_array(SIDE // 4, CHUNK // 4)
        persist("warm up", (x + x.T).sum())

    def is_right(job: str, result: Any) -> bool:
        if job == "sum":
            parts = client.map(total, range(0, SIDE, CHUNK))
            return bool(int(result.compute()) == sum(client.gather(parts)))
        flags = result.map_blocks(differs, job, chunks=(1, 1), meta=numpy.empty((0, 0), bool))
        return not flags.compute().any()

    def afterwards() -> list[int]:
        """Whether the job went well. Our second result of each job is compared with NumPy's."""
        job = list(kept)[-1]
        went_well = all(future.status == "finished" for future in futures_of(kept[job]))
        runs[job] += 1
        if went_well and is_ours and job in JOBS and runs[job] == 2:
            went_well = is_right(job, kept[job])
        if job != "x":
            del kept[job]
        gc.collect()
        while len(cluster.scheduler.tasks) > (kept["x"].npartitions if kept else 0):
            time.sleep(0.005)  # or the next run would find this one's results
        return [went_well]

    def answering(job: Callable[[], object]) -> Callable[[], Any]:
        """The results stay on the worker, where `afterwards` checks them."""
        return lambda: numpy.array([job()], bool)

    jobs = {
        "warm up": warm_up,
        "make": lambda: persist("x", make_array(SIDE, CHUNK)),
        "sum": lambda: persist("sum", kept["x"].sum()),
        "x + x.T": lambda: persist("x + x.T", kept["x"] + kept["x"].T),
        "rechunk": rechunk,
    }
    runs = collections.Counter[str]()
    with start_cluster() as cluster, Client(cluster) as client:
        serve({name: answering(job) for name, job in jobs.items()}, afterwards)


def start_rival(threads: int, share: float) -> Arm:
    settings = {
        "threads_per_worker": threads,
        "device_memory_limit": int(share * POOL_BYTES),
        "rmm_pool_size": 3 * POOL_BYTES,
        "rmm_allocator_external_lib_list": ["cupy"],
    }
    return Arm(*launch(settings))


def seconds(run: Run) -> float:
    """A run that failed, or whose result was wrong, takes for ever."""
    return run.seconds if run.stats[0] else float("inf")


def side_by_side(arms: list[Arm], job: str) -> list[float]:
    for arm in arms:
        arm.start(job)
    return [seconds(arm.finish(job)) for arm in arms]


def compare(arguments: Namespace) -> bool:
    ours = Arm(*launch(OURS, DASK_STREAMPOOL__MAX_SIZE=str(POOL_BYTES)))
    rivals = [start_rival(*setting) for setting in RIVALS]
    side_by_side([ours, *rivals], "warm up")

    first = {job: seconds(ours.run(job)) for job in ("make", *JOBS)}
    print("Our first runs, which pin host memory:", *(f"{k} {v:.2f} s;" for k, v in first.items()))
    print("dask-cuda's (threads, limit), side by side:", *RIVALS)
    side_by_side(rivals, "make")
    passed, tried = True, {}
    for job in JOBS:
        checked, *tried[job] = side_by_side([ours, *rivals], job)
        passed = passed and checked < float("inf")
        verdict = "ours matches NumPy" if checked < float("inf") else "OURS IS WRONG"
        print(f"  {job}:", *(f"{each:.1f}" for each in tried[job]), f"s; {verdict}", flush=True)

    print("| job | streampool, s | dask-cuda, s | its threads and limit | gain |")
    print("|---|--:|--:|---|--:|")
    for job in JOBS:
        best = tried[job].index(min(tried[job]))
        arms = ours, rivals[best]
        rounds = [[seconds(arm.run(job)) for arm in arms] for _ in range(arguments.runs)]
        our_times, their_times = zip(*rounds, strict=True)
        our_time, their_time = statistics.median(our_times), min(their_times)
        print(
            f"| {job} | {our_time:.2f} | {their_time:.2f} "
            f"| {RIVALS[best][0]}, {RIVALS[best][1]:.0%} | {their_time / our_time:.1f} |",
            flush=True,
        )
        passed = passed and LEAST_GAIN * our_time <= their_time < float("inf")
    close_all([ours, *rivals])
    return passed


if __name__ == "__main__":
    parser = options(__doc__)
    parser.set_defaults(runs=2)
    main(parser, serve_cluster, compare)
