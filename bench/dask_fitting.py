"""What the plug-in's spilling and ordering cost a Dask job that fits on the device.

Every cluster is dask-cuda's, with one worker of four threads. To compare another version of this
package, install that version into a folder, and name the folder:

    pip install --no-deps --target /tmp/earlier streampool-0.1.0-*.whl
    python3 bench/dask_fitting.py --against /tmp/earlier
"""

import functools
import gc
import os
import time
from argparse import Namespace
from typing import Any

from arms import agree, main, serve, verdict
from dask_spilling import OURS, launch, make_array, start_cluster
from sittings import ratio, sit, sitting_options

JOBS = {"64 chunks of 4 MiB": (8192, 1024), "16 chunks of 64 MiB": (16_384, 4096)}
"""The side of the array, and of its chunks."""

RMM = {
    "threads_per_worker": 4,
    "rmm_pool_size": "1GiB",
    "rmm_allocator_external_lib_list": ["cupy"],
}


def serve_cluster() -> None:
    import cupy
    from distributed import Client

    def job(side: int, chunk: int) -> Any:
        x = make_array(side, chunk)
        return (x + x.T).sum(axis=0).map_blocks(cupy.asnumpy).compute()

    def afterwards() -> list[int]:
        gc.collect()
        while cluster.scheduler.tasks:
            time.sleep(0.005)  # or the next run would find this one's results
        return []

    with start_cluster() as cluster, Client(cluster):
        serve({name: functools.partial(job, *sides) for name, sides in JOBS.items()}, afterwards)


def compare(arguments: Namespace) -> bool:
    launches = {
        "streampool": launch(OURS),
        "spill: false": launch(OURS, DASK_STREAMPOOL__SPILL="False"),
        "dask-cuda with RMM": launch(RMM),
    }
    for folder in arguments.against:
        path = os.pathsep.join(filter(None, [folder, os.environ.get("PYTHONPATH")]))
        launches[folder] = launch(OURS, PYTHONPATH=path)
    jobs = sit(list(launches.values()), JOBS, arguments)

    print("| job | cluster | ms | streampool's time over this one's | results |")
    print("|---|---|--:|--:|---|")
    all_agree = True
    for job, sides in jobs.items():
        ours = sides[0]
        for name, side in zip(launches, sides, strict=True):
            all_agree &= (same := agree(ours.processes + side.processes))
            share = "" if side is ours else ratio((ours, side))
            print(f"| {job} | {name} | {side.ms():.0f} | {share} | {verdict(same)} |")
    return all_agree


if __name__ == "__main__":
    parser = sitting_options(__doc__, sittings=2)
    parser.add_argument("--against", action="append", default=[], help="another version's folder")
    main(parser, serve_cluster, compare)
