"""Jobs with a leak planted in each: leaks.py KIND [ENDING]. The tests find a line by its comment.

A leak is smaller than the job's weights, and than a step's scratch memory.
"""

import ctypes
import re
import sys
from pathlib import Path

MIB = 1 << 20
STEPS = 30


def place(mark):
    """The file and line that end with this comment."""
    lines = Path(__file__).read_text().splitlines()
    (number,) = (n for n, line in enumerate(lines, 1) if re.search(f"  # {mark}$", line))
    return f"{__file__}:{number}"


def buffers(kept):
    from streampool import DeviceBuffer

    weights = [DeviceBuffer(40 * MIB) for _ in range(4)]  # weights
    for _ in range(STEPS):
        scratch = DeviceBuffer(64 * MIB)
        kept.append(DeviceBuffer(MIB))  # buffers
        del scratch
    return weights


def driver_calls(kept):
    """ctypes gives up the GIL for each call."""
    import driver

    driver.use_context()
    for _ in range(STEPS):
        kept.append(ctypes.c_uint64())
        driver.cuda.cuMemAlloc_v2(ctypes.byref(kept[-1]), ctypes.c_size_t(MIB))  # driver_calls


def with_cupy(kept):
    import cupy

    weights = [cupy.ones(40 * MIB, "u1") for _ in range(4)]
    for _ in range(STEPS):
        scratch = cupy.ones(64 * MIB, "u1")
        kept.append(cupy.flip(scratch[:MIB]).copy())  # with_cupy
        del scratch
    return weights


def with_torch(kept):
    import torch

    model = torch.nn.Sequential(*(torch.nn.Linear(2048, 2048) for _ in range(4))).cuda()
    optimizer = torch.optim.Adam(model.parameters())
    for _ in range(STEPS):
        output = model(torch.randn(128, 2048, device="cuda"))
        output.square().mean().backward()
        optimizer.step()
        optimizer.zero_grad()
        kept.append(torch.nn.functional.softmax(output.detach(), 1))  # with_torch
    return model


def with_numba(kept):
    from numba import cuda

    weights = [cuda.device_array(40 * MIB, "u1") for _ in range(4)]
    for _ in range(STEPS):
        kept.append(cuda.device_array(MIB, "u1"))  # with_numba
    return weights


def with_rmm(kept):
    import rmm

    resource = rmm.mr.get_per_device_resource(0)
    for _ in range(STEPS):
        scratch = resource.allocate(64 * MIB)
        kept.append(resource.allocate(MIB))  # with_rmm
        resource.deallocate(scratch, 64 * MIB)


def task(kit):
    from distributed import get_worker

    if kit == "cupy":
        from cupy import empty
    else:
        from streampool import DeviceBuffer

        def empty(size, _):
            return DeviceBuffer(size)  # task of buffers

    kept = vars(get_worker()).setdefault("kept", [])
    kept.append(empty(MIB, "u1"))  # task of cupy


def with_dask(kit):
    """The plug-in turns stacks on, and the task reaches the worker as a pickle."""
    import clusters
    from streampool.dask import Plugin

    plugin = Plugin(stacks=True, trace=sys.argv[3], frameworks=[kit] if kit == "cupy" else [])
    with (
        clusters.LocalCluster(n_workers=1, threads_per_worker=2, **clusters.QUIET) as cluster,
        clusters.Client(cluster) as client,
    ):
        client.register_plugin(plugin)
        client.gather(client.map(task, [kit] * STEPS, pure=False))


if __name__ == "__main__":
    job, ending = globals()[sys.argv[1]], sys.argv[2]
    if job is with_dask:
        with_dask(ending)
    elif ending == "local":  # all is freed before the interpreter begins to end
        job([])
    else:
        leaked = []
        result = job(leaked)
