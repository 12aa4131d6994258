"""Dask on CuPy, bare and under `streampool run`: the same results, the time, and the hit rate.

Each side is a cluster of 2 worker processes with 4 threads each, on per-thread streams, with CuPy's
cache off.
"""

import time
from argparse import Namespace
from typing import Any

from arms import (
    ALLOCATIONS,
    SLABS_TAKEN,
    Arm,
    agree,
    close_all,
    main,
    median_ms,
    options,
    pool_stats,
    serve,
    take_turns,
    timed_count,
    verdict,
)
from jobs import DASK_JOBS, turn_cupy_cache_off

LEAST_SERVED = 0.95


def serve_cluster() -> None:
    from distributed import Client, LocalCluster

    cluster: Any = LocalCluster(
        n_workers=2, threads_per_worker=4, host="127.0.0.1", dashboard_address=None
    )
    with cluster, Client(cluster) as client:

        def afterwards() -> list[int]:
            while cluster.scheduler.tasks:
                time.sleep(0.005)  # or the next run would find this one's results
            return [sum(column) for column in zip(*client.run(pool_stats).values(), strict=True)]

        client.run(turn_cupy_cache_off)
        serve(DASK_JOBS, afterwards)


def compare(arguments: Namespace) -> bool:
    arms = [Arm([], {}), Arm([arguments.streampool, "run", "--"], {})]
    passed = True
    print("| job | bare, ms | pooled, ms | served from the pool | results |\n|---|--:|--:|--:|---|")
    for job in DASK_JOBS:
        bare, pooled = take_turns(arms, job, arguments.runs)
        allocations, slabs = timed_count([pooled], ALLOCATIONS), timed_count([pooled], SLABS_TAKEN)
        served = 1 - slabs / allocations if allocations else 0.0
        same = agree([bare, pooled])
        print(
            f"| {job} | {median_ms(bare):.0f} | {median_ms(pooled):.0f} "
            f"| {served:.1%} of {allocations} | {verdict(same)} |",
            flush=True,
        )
        passed = passed and same and served > LEAST_SERVED
    close_all(arms)
    return passed


if __name__ == "__main__":
    main(options(__doc__), serve_cluster, compare)
