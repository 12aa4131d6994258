"""Dask on CuPy and PyTorch."""

import itertools
import re
import sys
from pathlib import Path

import dask
import dask.array as da
import numpy
import pytest
from distributed import get_worker, wait

import driver
import kits
import streampool
from clusters import cluster, submit, until
from driver import MIB
from streampool.dask.purity import has_only_trusted_functions as is_trusted

cupy = pytest.importorskip("cupy")
pytestmark = pytest.mark.filterwarnings("ignore:Sending large graph")

JOBS = {
    "fft": lambda array, x: array.fft.fft(x),
    "sum": lambda array, x: x.sum(axis=0),
    "svd": lambda array, x: array.linalg.svd(x[:, :50])[1],
    "transpose": lambda array, x: x + x.T,
}
DATA = numpy.random.default_rng(1).normal(size=(1600, 1600))


def on_gpu(data, chunks):
    return da.from_array(data, chunks=chunks, name=False).map_blocks(cupy.asarray).persist()


def on_host(array):
    return array.map_blocks(cupy.asnumpy).compute()


@pytest.mark.parametrize("threads", [1, 2, 4])
def test_jobs_match_numpy_twenty_times(threads):
    expected = {name: job(numpy, DATA) for name, job in JOBS.items()}
    with cluster(n_workers=2, threads_per_worker=threads) as client:
        source = on_gpu(DATA, (200, 1600))
        for turn in range(20):
            x = source.map_blocks(cupy.copy, name=f"turn{turn}")  # so that nothing is remembered
            for name, job in JOBS.items():
                numpy.testing.assert_allclose(on_host(job(da, x)), expected[name], atol=1e-9)
        traffic = client.run(lambda: streampool._peer.traffic()).values()
        assert sum(each["received_rendezvous_bytes"] for each in traffic) > 20 * MIB
        assert sum(each["received_without_ipc_bytes"] for each in traffic) == 0
        assert not client.get_events("warn")


@pytest.mark.parametrize("job", JOBS)
def test_those_jobs_are_pure_and_so_get_their_threads_streams(job):
    state = da.random.RandomState(seed=1, RandomState=cupy.random.RandomState)
    x = state.normal(size=(400, 400), chunks=(100, 400))
    (optimised,) = dask.optimize(JOBS[job](da, x + da.ones_like(x)).map_blocks(cupy.asnumpy))
    assert [each for each in dict(optimised.dask).values() if not is_trusted(each)] == []


@pytest.fixture(scope="module")
def client(tmp_path_factory):
    """Its workers cannot import RMM or Numba."""
    script = tmp_path_factory.mktemp("preload") / "without_rmm_or_numba.py"
    script.write_text("import sys; sys.modules.update(rmm=None, numba=None)")
    preload = [str(script), "streampool.dask"]
    with (
        dask.config.set({"streampool.per-thread-streams": True}),
        cluster(n_workers=2, threads_per_worker=2, preload=preload) as started,
    ):
        yield started


def moved(client, make, describe):
    """How an object looks on the worker that made it, and on the other."""
    made = submit(client, make)
    return client.gather([submit(client, describe, made, worker=index) for index in range(2)])


def received_bytes(client):
    return sum(client.run(lambda: streampool._peer.traffic()["received_rendezvous_bytes"]).values())


def test_cupy_arrays_of_every_layout_travel(client):
    def make():
        x = cupy.arange(24 * 4096, dtype="f4").reshape(6, -1)
        record = x.view(numpy.dtype([("a", "i4"), ("b", "f4")]))
        return [
            x,
            x.T,
            x[::-1, ::3],
            x[2:],
            x[:0],
            x[1, 1],
            x > 5,
            x * 1j,
            record,
            cupy.broadcast_to(x[0], (2, 16384)),
        ]

    def describe(arrays):
        return [(type(each), each.shape, each.dtype, each.get().tobytes()) for each in arrays]

    before = received_bytes(client)
    here, there = moved(client, make, describe)
    assert here == there
    assert received_bytes(client) > before + MIB


@kits.needs("torch")
def test_tensors_of_every_kind_travel(client):
    def make():
        import torch

        x = torch.arange(24 * 4096.0, device="cuda").reshape(6, -1)
        weight = torch.nn.Parameter(x.clone())
        weight.square().sum().backward()
        dense = [x, x.T, x[:, ::3], x[:0], x[1, 1], x > 5, x.bfloat16(), (x * 1j).conj()]
        return [*dense, weight, x.cpu(), x[:, :9].to_sparse()]

    def describe(tensors):
        return [
            (
                str(type(each)),
                str(each.dtype),
                each.is_cuda,
                each.requires_grad,
                each.to_dense().tolist(),
            )
            for each in [*tensors, tensors[8].grad]
        ]

    here, there = moved(client, make, describe)
    assert here == there
    in_pool = submit(
        client, lambda x: streampool.record_use(x[0], 2) or True, submit(client, make), worker=1
    )
    assert in_pool.result()


@kits.needs("torch")
def test_a_backward_pass_follows_its_tasks_stream(client):
    def gradient():
        import torch

        weight = torch.zeros(MIB, device="cuda", requires_grad=True)
        driver.slow_kernel(torch.cuda.current_stream().cuda_stream, seconds=0.2)
        with torch.no_grad():
            weight += 3
        weight.square().sum().backward()
        return weight.grad.unique().tolist()

    assert [submit(client, gradient).result() for _ in range(3)] == [[6]] * 3


@kits.needs("transformers")
def test_a_task_loads_a_pretrained_model(client):
    def load_and_generate():
        import torch
        import torch_programs

        torch.manual_seed(0)
        before = streampool.stats().allocations
        return torch_programs.from_pretrained(), streampool.stats().allocations - before

    loading = submit(client, load_and_generate)
    alone = "import torch, torch_programs as p; torch.manual_seed(0); print(p.from_pretrained())"
    printed = driver.python(alone, PYTHONPATH=str(Path(__file__).parent))
    tokens, allocations = loading.result()
    assert str(tokens) in printed
    assert allocations > 0


@pytest.mark.parametrize("dtype", ["f8", "c8", "?"])
def test_p2p_rechunks_keep_cupy_arrays_on_the_device(client, dtype):
    data = (DATA > 0 if dtype == "?" else DATA).astype(dtype).reshape(1600, 40, 40)
    x, before = on_gpu(data, (50, 40, 40)), received_bytes(client)
    picked = x.rechunk((1600, 5, 10))
    assert "p2p" in picked.name
    for y in (picked, x.rechunk(((0, 1, 1599), 7, 40), method="p2p")):
        assert type(y.blocks[-1, 0, 0].compute()) is cupy.ndarray
        assert (on_host(y) == data).all()
    assert received_bytes(client) > before


def test_a_displaced_allocator_is_reported(client):
    def displace():
        cupy.cuda.set_allocator(cupy.cuda.MemoryPool().malloc)

    with pytest.warns(
        UserWarning, match="CuPy allocates with MemoryPool.malloc, a cache"
    ) as caught:
        submit(client, displace).result()
        until(lambda: caught.list)


@kits.needs("rmm")
def test_rmms_frames_travel_and_a_pool_above_ours_is_reported():
    def make():
        import rmm

        return rmm.DeviceBuffer.to_device(b"\5" * (8 * MIB))

    def describe(buffer):
        return type(buffer).__module__, set(buffer.tobytes()), streampool.stats().live_bytes

    def add_pool():
        import rmm

        ours = rmm.mr.get_current_device_resource()
        rmm.mr.set_current_device_resource(rmm.mr.PoolMemoryResource(ours, MIB))

    with cluster(n_workers=2, threads_per_worker=2) as client:
        expected = ("rmm.pylibrmm.device_buffer", {5}, 8 * MIB)
        assert moved(client, make, describe) == [expected, expected]
        with pytest.warns(UserWarning, match="PoolMemoryResource sits above") as caught:
            submit(client, add_pool).result()
            until(lambda: caught.list)


def test_dask_cuda_spills_and_brings_back_every_byte():
    kind = pytest.importorskip("dask_cuda").LocalCUDACluster
    with cluster(kind, threads_per_worker=4, device_memory_limit="8MB") as client:
        x = on_gpu(DATA, (200, 400))
        wait(x)
        until(lambda: all(client.run(lambda dask_worker: len(dask_worker.data.host)).values()))
        for _ in range(5):
            assert (on_host(x + x.T) == DATA + DATA.T).all()


def test_a_warm_fft_on_dask_cuda_takes_no_slab_and_waits_for_no_device():
    """A kernel that outlasts the jobs would end before any device-wide wait did.

    The input is made beforehand, since cuRAND waits for the device in a cudaFree of its own.
    """

    def run_jobs(count):
        for _ in range(count):
            assert on_host(abs(da.fft.fft(x * next(factors))).sum(axis=1)).shape == (10_000,)

    def start_witness():
        get_worker().witness = driver.create_stream()
        driver.slow_kernel(get_worker().witness, seconds=5)
        return streampool.stats()

    kind = pytest.importorskip("dask_cuda").LocalCUDACluster
    factors = itertools.count(2)
    with (
        dask.config.set({"streampool.initial-size": "15GB"}),
        cluster(kind, threads_per_worker=4) as client,
    ):
        state = da.random.RandomState(seed=1, RandomState=cupy.random.RandomState)
        x = state.normal(size=(10_000, 10_000), chunks=(1000, 10_000)).persist()
        submit(client, lambda: bool(driver.load_slow_kernel())).result()
        run_jobs(5)
        before = submit(client, start_witness).result()
        run_jobs(10)
        assert submit(client, lambda: driver.is_busy(get_worker().witness)).result()
        after = submit(client, streampool.stats).result()
        assert after.allocations > before.allocations + 300
        assert (after.slabs_taken, after.context_syncs) == (1, before.context_syncs)
        assert 15e9 <= after.reserved_bytes < 15.1e9
        assert not client.get_events("warn")


def test_the_example():
    output = driver.run(sys.executable, Path(__file__).parents[3] / "examples/dask_transpose.py")
    mean = float(re.search(r"x.T: (\S+)", output)[1])
    assert mean == pytest.approx(1, abs=1e-3)
    assert len(re.findall(r"streampool://\S+ [1-9]\d* allocations", output)) == 2
