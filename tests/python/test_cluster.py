"""Real clusters on the comm and the plug-in."""

import contextlib
import os
import signal
import subprocess
import sys

import dask.array as da
import numpy
import pytest
from distributed import Client, Worker, get_worker, secede, wait, worker_client

import driver
import kits
from clusters import cluster, submit, until, violations
from driver import MIB
from streampool import DeviceBuffer
from streampool.dask import Plugin

kit = kits.Buffers()


@pytest.fixture(scope="module")
def client():
    with cluster(n_workers=2, threads_per_worker=4) as started:
        yield started


def metric(client, name):
    workers = client.scheduler_info()["workers"].values()
    return sum(each["metrics"].get("streampool", {}).get(name, 0) for each in workers)


@pytest.mark.parametrize("method", ["tasks", "p2p"])
def test_host_arrays_need_no_gpu(client, method):
    data = numpy.random.default_rng(1).random((800, 800))
    array = da.from_array(data, chunks=(100, 800))
    assert ((array + array.T).rechunk((800, 100), method=method).compute() == data + data.T).all()


def test_device_frames_go_from_pool_to_pool_through_ipc(client):
    made = submit(client, kit.filled, 32 * MIB, 3)
    assert submit(client, kit.bytes_in, made, worker=1).result() == {3}
    until(lambda: metric(client, "received_rendezvous_bytes") >= 32 * MIB)
    until(lambda: metric(client, "peak_live_bytes") >= 64 * MIB)  # Dask soon drops the replica
    assert metric(client, "received_without_ipc_bytes") == 0
    assert metric(client, "exported_bytes") == metric(client, "received_directly_bytes") == 0
    del made
    until(lambda: metric(client, "live_bytes") == 0)
    assert violations(client) == 0


def test_a_web_of_tasks_on_many_threads_keeps_every_byte(client):
    def mix(byte, *inputs):
        assert all(kit.bytes_in(array) == {expected} for array, expected in inputs)
        return kit.filled(MIB + byte, byte), byte

    layer = []
    for depth in range(12):
        layer = [
            client.submit(mix, depth * 16 + index, *(layer[index:] + layer)[:12:5])
            for index in range(16)
        ]
    assert client.gather(client.map(lambda pair: kit.bytes_in(pair[0]), layer)) == [
        {176 + index} for index in range(16)
    ]
    assert violations(client) == 0


def test_tasks_may_fail_secede_and_launch_tasks(client):
    def parent():
        with worker_client() as inner:
            scattered = inner.scatter(kit.filled(MIB, 4, slowly=True), hash=False)
            return inner.submit(kit.bytes_in, scattered).result()

    assert client.submit(parent).result() == {4}
    assert client.submit(lambda: secede() or get_worker().address).result() in client.nthreads()
    with pytest.raises(MemoryError):
        client.submit(DeviceBuffer, 2**40).result()
    assert violations(client) == 0


def test_dask_knows_the_size_of_a_buffer(client):
    made = submit(client, DeviceBuffer, 3 * MIB)
    wait(made)
    assert client.nbytes([made.key], summary=False) == {made.key: 3 * MIB}


@kits.needs("numba")
def test_an_allocator_is_installed_on_import_and_its_displacement_is_reported(client):
    def allocate():
        import streampool

        before = streampool.stats().live_bytes
        array = kits.Numba().empty(8 * MIB)
        return streampool.stats().live_bytes - before == array.nbytes

    def displace():
        from numba import cuda
        from numba.cuda.cudadrv.driver import NumbaCUDAMemoryManager

        cuda.current_context().memory_manager = NumbaCUDAMemoryManager(context=None)

    assert submit(client, allocate).result()
    assert not client.get_events("warn")
    with pytest.warns(UserWarning, match="Numba allocates with NumbaCUDAMemoryManager") as caught:
        submit(client, displace).result()
        until(lambda: caught.list)


def test_the_computation_recovers_from_a_killed_worker(client):
    made = [client.submit(kit.filled, 8 * MIB, byte, pure=False) for byte in range(8)]
    wait(made)
    victim = client.who_has(made[0])[made[0].key][0]
    pid = client.run(os.getpid, workers=[victim])[victim]
    os.kill(pid, signal.SIGSTOP)
    (survivor,) = set(client.nthreads()) - {victim}
    read = client.submit(lambda *arrays: list(map(kit.bytes_in, arrays)), *made, workers=[survivor])
    os.kill(pid, signal.SIGKILL)
    assert read.result() == [{byte} for byte in range(8)]
    until(lambda: victim not in client.nthreads())


@pytest.mark.parametrize("protocol", ["inproc", "tcp"])
def test_the_plugin_works_on_other_protocols_and_can_be_removed(protocol):
    options = {"n_workers": 2, "processes": False, "protocol": protocol, "host": None}
    with cluster(**options | ({"host": "127.0.0.1"} if protocol == "tcp" else {})) as client:
        made = submit(client, kit.filled, 11 * MIB, 6, True)
        assert submit(client, kit.bytes_in, made, worker=1).result() == {6}
        first, second = (each for each in Worker._instances if each.address in client.nthreads())
        heartbeat = iter(first.metrics.items())
        client.sync(first.plugin_remove, "streampool")
        assert "streampool" in dict(heartbeat)
        assert "streampool" not in first.metrics
        assert first.executor.submit.__self__ is first.executor
        assert not hasattr(second.loop.add_callback, "__self__")
        with pytest.raises(ValueError, match="did you mean max_size"):
            client.register_plugin(Plugin(max_szie=1))
        with pytest.raises(ValueError, match="'jax' is none of"):
            client.register_plugin(Plugin(frameworks=["jax"]))
        with pytest.raises(ValueError, match="'no' is neither true nor false"):
            client.register_plugin(Plugin(spill="no"))


def test_a_closed_worker_is_not_kept_alive():
    code = """
import asyncio, gc, weakref
from distributed import Scheduler, Worker
from streampool.dask import Plugin
async def main(**options):
    async with Scheduler(**options) as scheduler:
        async with Worker(scheduler.address, plugins=[Plugin()], **options) as worker:
            return weakref.ref(worker)
worker = asyncio.run(main(host="127.0.0.1", dashboard_address="127.0.0.1:0"))
gc.collect()
print("left:", worker())
"""
    assert "left: None" in driver.python(code)


@contextlib.contextmanager
def running(*command, **variables):
    path = os.pathsep.join([os.path.dirname(__file__), os.environ.get("PYTHONPATH", "")])
    process = subprocess.Popen(command, env={**os.environ, "PYTHONPATH": path, **variables})
    try:
        yield process
    finally:
        process.terminate()
        process.wait()


NO_GPU = {"LD_LIBRARY_PATH": "", "CUDA_VISIBLE_DEVICES": ""}
CLIENT = """
import sys, distributed, streampool
from distributed.protocol import Serialized
with distributed.Client(scheduler_file={!r}) as client:
    made = client.submit(streampool.DeviceBuffer.from_host, b"x" * 100_000)
    print(client.submit(lambda buffer: len(buffer.to_host()), made).result())
    try:
        made.result()
    except streampool.Error as error:
        print(error.status.name)
"""


@pytest.mark.parametrize(
    "launcher", [[], ["streampool", "run", "--per-thread-streams"]], ids=["bare", "preloaded"]
)
def test_the_command_line_with_no_gpu_in_the_scheduler_or_the_client(launcher, tmp_path):
    file = str(tmp_path / "scheduler.json")
    shared = ["--scheduler-file", file, "--host", "127.0.0.1", "--no-dashboard"]
    shared += ["--dashboard-address", "127.0.0.1:0"]
    dask = [sys.executable, "-m", "dask"]
    scheduler = [*dask, "scheduler", *shared, "--protocol", "streampool", "--port", "0"]
    worker = [*launcher, *dask, "worker", *shared, "--nworkers", "2", "--nthreads", "2"]
    with (
        running(*scheduler, **NO_GPU),
        running(*worker, "--preload", "streampool.dask", DASK_STREAMPOOL__MAX_SIZE="1GiB"),
        Client(scheduler_file=file) as client,
    ):
        client.wait_for_workers(2)
        assert all(address.startswith("streampool://") for address in client.nthreads())
        assert not any(client.run(driver.has_context).values())
        made = submit(client, kit.filled, 8 * MIB, 5, True)
        assert submit(client, kit.bytes_in, made, worker=1).result() == {5}
        assert set(made.result().to_host()) == {5}
        scattered = client.scatter(DeviceBuffer.from_host(b"\6" * MIB), hash=False)
        assert client.submit(kit.bytes_in, scattered).result() == {6}
        with pytest.raises(MemoryError, match="max_size is 1 GiB"):
            client.submit(DeviceBuffer, 2048 * MIB).result()
        output = driver.python(CLIENT.format(file), **NO_GPU).splitlines()
        assert {"100000", "NO_DRIVER"} <= set(output)
        wait(made := submit(client, kit.filled, 8 * MIB, 7))
        assert submit(client, lambda: DeviceBuffer(1020 * MIB).nbytes).result()  # which spills
        assert submit(client, kit.bytes_in, made).result() == {7}
        until(lambda: metric(client, "restores"))
