"""Jobs that outgrow the GPU. The tests with `whole_device` in their names need it to themselves."""

import contextlib
import time

import dask
import dask.array as da
import numpy
import pytest
from distributed import wait

import kits
import streampool
from clusters import cluster, submit
from driver import MIB

cupy = pytest.importorskip("cupy")


def values(library, rows, columns):
    down, across = (library.arange(*each, dtype="i4") for each in (rows, columns))
    return (down * 40_503)[:, None] ^ (across * 977)[None, :]


def total(client, name):
    def read(dask_worker):
        return dask_worker.metrics["streampool"](dask_worker)[name]

    return sum(client.run(read).values())


def assert_jobs_match_numpy(client, side, chunk):
    """Each block is compared where it lies, since the whole would not fit on the client's GPU."""

    def make(block_info=None):
        return values(cupy, *block_info[None]["array-location"])

    def differs(block, adds_transpose, block_info=None):
        rows, columns = block_info[0]["array-location"]
        expected = values(numpy, rows, columns)
        expected += values(numpy, columns, rows).T if adds_transpose else 0
        return numpy.array([[not numpy.array_equal(block.get(), expected)]])

    def matches(array, adds_transpose=False):
        whole = array.persist()
        wait(whole)
        meta = numpy.empty((0, 0), bool)
        flags = whole.map_blocks(differs, adds_transpose, chunks=(1, 1), meta=meta)
        return not flags.compute().any()

    chunks = da.core.normalize_chunks((chunk, chunk), (side, side))
    x = da.map_blocks(make, chunks=chunks, meta=cupy.empty((0, 0), "i4")).persist()
    tops = range(0, side, 256)
    sums = client.map(lambda top: int(values(numpy, (top, top + 256), (0, side)).sum()), tops)
    assert int(x.sum().compute()) == sum(client.gather(sums))
    assert matches(x + x.T, adds_transpose=True)
    rows = x.rechunk((chunk // 8, side), block_size_limit=x.blocks[0, 0].nbytes)
    assert "p2p" in rows.name
    assert matches(rows)
    assert total(client, "spilled_bytes") > x.nbytes
    assert not client.get_events("warn")


@pytest.mark.parametrize("protocol", ["streampool", "tcp"])
def test_jobs_over_four_times_the_workers_memory(protocol):
    """1 GiB on 256 MiB, with a host limit that sends some of it to disk."""

    def written(dask_worker):
        return dask_worker.data.cumulative_metrics["disk-write", "bytes"]

    with (
        dask.config.set({"streampool.max-size": "128MiB"}),
        cluster(n_workers=2, threads_per_worker=2, protocol=protocol, memory_limit="2GB") as client,
    ):
        workers = client.nthreads()
        assert_jobs_match_numpy(client, 16_384, 2048)
        assert any(client.run(written).values())
        assert client.nthreads() == workers, "a nanny has killed its worker"


# ---- Kinds of results ----


@pytest.fixture(scope="module")
def client():
    with dask.config.set({"streampool.max-size": "256MiB"}), cluster(n_workers=1) as started:
        yield started


def before_and_after_a_spill(client, make, describe):
    def take_all():
        """What libraries keep for themselves cannot spill."""
        buffers = []
        with contextlib.suppress(MemoryError):
            while True:
                buffers.append(streampool.DeviceBuffer(32 * MIB))

    made = submit(client, make)
    before = submit(client, describe, made).result()
    submit(client, take_all).result()
    key = made.key
    (spilled,) = client.run(lambda dask_worker: dask_worker.data.is_spilled(key)).values()
    return before, submit(client, describe, made).result(), spilled


def test_cupy_arrays_of_every_layout_come_back(client):
    class Labelled(cupy.ndarray):
        pass

    def make():
        import cupyx.scipy.sparse

        x = cupy.arange(24 * 4096, dtype="f4").reshape(6, -1)
        record = x.view(numpy.dtype([("a", "i4"), ("b", "f4")]))
        views = [x, x.T, x[::-1, ::3], x[2:], x[:, 7], x[:0], x[1, 1], record]
        spread = cupy.broadcast_to(x[0], (2, 16384))
        labelled = x.view(type=Labelled)
        labelled.label = "metres"
        return [*views, x > 5, x * 1j, spread, labelled], cupyx.scipy.sparse.eye(99, format="csr")

    def describe(result):
        arrays = [*result[0], result[1].toarray()]
        return result[0][-1].label, [
            (type(each).__name__, each.shape, each.dtype, each.get().tobytes()) for each in arrays
        ]

    before, after, spilled = before_and_after_a_spill(client, make, describe)
    assert spilled
    assert before == after


@kits.needs("torch")
def test_tensors_and_models_come_back(client):
    def make():
        import torch

        x = torch.arange(24 * 4096.0, device="cuda").reshape(6, -1)
        weight = torch.nn.Parameter(x.clone())
        weight.square().sum().backward()
        dense = [x, x.T, x[:, ::3], x[:0], x[1, 1], x > 5, x.bfloat16(), (x * 1j).conj()]
        model = torch.nn.BatchNorm1d(5).cuda()
        return [weight, *dense, x.cpu(), x[:, :9].to_sparse()], model

    def describe(result):
        tensors, model = result
        shares = tensors[1].data_ptr() == tensors[2].data_ptr()
        return shares, [
            (str(type(each)), str(each.dtype), each.is_cuda, each.requires_grad, values.tolist())
            for each in [*tensors, tensors[0].grad, *model.parameters(), *model.buffers()]
            for values in [each.to_dense()]
        ]

    before, after, spilled = before_and_after_a_spill(client, make, describe)
    assert spilled
    assert before == after


@kits.needs("torch")
def test_a_tensor_with_a_graph_stays_and_pytorchs_allocations_spill_the_rest(client):
    def make():
        import torch

        weight = torch.ones(9, device="cuda", requires_grad=True)
        return weight, weight.square().sum()

    def backward(pair):
        pair[1].backward()
        return pair[0].grad.tolist()

    pair, kit = submit(client, make), kits.Torch()
    made = [submit(client, kit.filled, 32 * MIB, byte) for byte in range(16)]
    wait(made)
    assert client.gather(client.map(kit.bytes_in, made)) == [{byte} for byte in range(16)]
    assert submit(client, backward, pair).result() == [2] * 9


@kits.needs("rmm")
@kits.needs("numba")
def test_rmms_and_numbas_arrays_come_back(client):
    def make():
        return [kits.Rmm().filled(MIB, 1), kits.Numba().filled(MIB, 2)]

    def describe(arrays):
        return [(type(each).__name__, kits.Buffers().bytes_in(each)) for each in arrays]

    before, after, spilled = before_and_after_a_spill(client, make, describe)
    assert spilled
    assert before == after == [("DeviceBuffer", {1}), ("DeviceNDArray", {2})]


# ---- With no limits ----


@contextlib.contextmanager
def all_taken_but(size):
    taken = cupy.cuda.Memory(cupy.cuda.runtime.memGetInfo()[0] - size)
    yield
    del taken


def start_cuda():
    """A context and its kernels take device memory too."""
    return int(cupy.arange(9).sum())


def test_workers_with_no_limits_share_what_is_left_of_the_whole_device():
    """4 GiB on 1 GiB. One worker fills the device with results before the other has any."""
    with cluster(n_workers=2, threads_per_worker=2) as client:
        wait([submit(client, start_cuda, worker=index) for index in range(2)])
        with all_taken_but(1024 * MIB):
            kit = kits.CuPy()
            hoard = [submit(client, kit.filled, 64 * MIB, byte) for byte in range(20)]
            wait(hoard)
            assert submit(client, lambda: kit.empty(600 * MIB).size, worker=1).result()
            # cuRAND and cuBLAS call cudaMalloc themselves.
            draw = submit(client, lambda: (x := cupy.random.rand(99, 99)).dot(x).shape)
            assert draw.result() == (99, 99)
            assert_jobs_match_numpy(client, 32_768, 4096)
            assert submit(client, lambda x: int(x.min()), hoard[7]).result() == 7


@pytest.mark.parametrize("spill", [False, True], ids=["neighbours", "spilling"])
def test_four_workers_in_turn_need_three_fifths_of_the_whole_device(spill):
    """Each worker's pool keeps the memory after its turn, until the next one's asks for it."""

    def take_turn(size, tally):
        array = cupy.full(size // 8, tally + 1, "i8")
        return int(array.sum()) // array.size

    size = cupy.cuda.runtime.memGetInfo()[1] * 3 // 5
    with (
        dask.config.set({"streampool.idle-time": "never", "streampool.spill": spill}),
        cluster(n_workers=4, threads_per_worker=1) as client,
    ):
        wait([submit(client, start_cuda, worker=index) for index in range(4)])
        start, tally = time.monotonic(), 0
        for turn in range(12):
            tally = submit(client, take_turn, size, tally, worker=turn % 4)
        assert tally.result() == 12
        print(f"12 turns took {time.monotonic() - start:.2f} s")
        peaks = client.run(lambda: streampool.stats().peak_live_bytes).values()
        assert min(peaks) >= size - 8
        assert total(client, "failed_allocations") == 0
