"""Dask's transfers on TCP, distributed-ucxx and our comm, and its kernels on one stream or many.

distributed-ucxx needs an older UCX than we do. Install it elsewhere, and name that folder:

    pip install --target /tmp/ucxx distributed-ucxx-cu13
    BENCH_UCXX_PATH=/tmp/ucxx python3 bench/dask_workers.py
"""

import functools
import os
import time
from argparse import Namespace
from typing import Any

from arms import (
    Arm,
    agree,
    close_all,
    main,
    median_ms,
    options,
    serve,
    take_turns,
    timed_ms,
    verdict,
)

SIDE, CHUNKS = 16_000, 8
KERNELS, KERNEL_SECONDS = 64, 0.02

PLUGIN = {"preload": ["streampool.dask"]}
CLUSTERS: dict[str, dict[str, Any]] = {
    "TCP": {"n_workers": 2},
    "ucxx with an RMM pool": {"n_workers": 2, "protocol": "ucx"},
    "streampool": {"n_workers": 2, "protocol": "streampool", **PLUGIN},
    "no plug-in": {"n_workers": 1},
    "plug-in": {"n_workers": 1, **PLUGIN},
    "with per-thread-streams": {"n_workers": 1, **PLUGIN},
}
COMPARISONS = {
    "rechunk": ["TCP", "ucxx with an RMM pool", "streampool"],
    "small kernels": ["no plug-in", "plug-in", "with per-thread-streams"],
}

SPIN = """
extern "C" __global__ void spin(long long nanoseconds, long long value, long long *result) {
    long long start, now;
    asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(start));
    do asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
    while (now - start < nanoseconds);
    *result = value;
}
"""


def use_rmm_pool() -> None:
    import cupy
    import rmm
    from rmm.allocators.cupy import rmm_cupy_allocator

    rmm.reinitialize(pool_allocator=True, initial_pool_size=12 << 30)
    cupy.cuda.set_allocator(rmm_cupy_allocator)


def synchronize() -> None:
    import cupy

    cupy.cuda.Device().synchronize()


def small_kernel(value: int) -> Any:
    """One thread of the GPU, for a long time."""
    import cupy

    result = cupy.empty(1, "i8")
    cupy.RawKernel(SPIN, "spin")((1,), (1,), (int(KERNEL_SECONDS * 1e9), value, result))
    return result


def total(results: list[Any]) -> Any:
    import cupy

    return cupy.concatenate(results).get()


class Checksum:
    """Of an array on the workers. It is worked out after the clock has stopped."""

    def __init__(self, array: Any) -> None:
        self._arrays = [array]

    def tobytes(self) -> bytes:
        import cupy

        sums = self._arrays.pop().map_blocks(lambda block: block.view("i8"), dtype="i8").sum(axis=0)
        return bytes(sums.map_blocks(cupy.asnumpy).compute().tobytes())


def serve_cluster() -> None:
    import cupy
    import dask.array as da
    from distributed import Client, LocalCluster, wait

    @functools.cache
    def rows() -> Any:
        state = da.random.RandomState(seed=1, RandomState=cupy.random.RandomState)
        array = state.normal(size=(SIDE, SIDE), chunks=(SIDE // CHUNKS, SIDE)).persist()
        wait(array)
        return array

    def rechunk() -> Checksum:
        columns = rows().rechunk((SIDE, SIDE // CHUNKS), method="tasks").persist()
        wait(columns)
        client.run(synchronize)
        return Checksum(columns)

    def small_kernels() -> Any:
        return client.submit(total, client.map(small_kernel, range(KERNELS))).result()

    def afterwards() -> list[int]:
        """Or the next run would find this one's results, or copies of its inputs."""
        tasks = cluster.scheduler.tasks
        while len(tasks) > CHUNKS * rows.cache_info().currsize:
            time.sleep(0.005)
        assert all(len(task.who_has) == 1 for task in tasks.values())
        return []

    options = CLUSTERS[os.environ["BENCH_CLUSTER"]]
    cluster: Any = LocalCluster(
        threads_per_worker=4, host="127.0.0.1", dashboard_address="127.0.0.1:0", **options
    )
    with cluster, Client(cluster) as client:
        if options.get("protocol") == "ucx":
            client.run(use_rmm_pool)
        serve({"rechunk": rechunk, "small kernels": small_kernels}, afterwards)


def start(name: str) -> Arm:
    variables = {
        "BENCH_CLUSTER": name,
        "CUPY_CUDA_PER_THREAD_DEFAULT_STREAM": "0",
        "DASK_STREAMPOOL__PER_THREAD_STREAMS": str(name == "with per-thread-streams"),
    }
    if CLUSTERS[name].get("protocol") == "ucx":
        folders = os.environ.get("BENCH_UCXX_PATH"), os.environ.get("PYTHONPATH")
        variables |= {
            "PYTHONPATH": os.pathsep.join(filter(None, folders)),
            "DASK_DISTRIBUTED_UCXX__TCP": "True",
            "DASK_DISTRIBUTED_UCXX__NVLINK": "True",
            "DASK_DISTRIBUTED_UCXX__CREATE_CUDA_CONTEXT": "True",
            "UCX_NET_DEVICES": "lo",
        }
    return Arm([], variables)


def compare(arguments: Namespace) -> bool:
    print("| job | cluster | ms | fastest to slowest | results |\n|---|---|--:|--:|---|")
    passed = True
    for job, names in COMPARISONS.items():
        arms = [start(name) for name in names]
        columns = take_turns(arms, job, arguments.runs)
        for name, column in zip(names, columns, strict=True):
            times = sorted(timed_ms(column))
            print(
                f"| {job} | {name} | {median_ms(column):.0f} | {times[0]:.0f} to {times[-1]:.0f} "
                f"| {verdict(agree(columns))} |",
                flush=True,
            )
        passed = passed and agree(columns)
        close_all(arms)
    return passed


if __name__ == "__main__":
    main(options(__doc__), serve_cluster, compare)
