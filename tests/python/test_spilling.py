"""Workers whose results outgrow the pool. Two of them, with 16 MiB each, serve most tests."""

import contextlib
import gc
import importlib
import os
import signal
import sys
import threading
import time
import types
import urllib.request
from pathlib import Path

import dask
import dask.array as da
import numpy
import pytest
from distributed import Future, Worker, get_worker, wait
from distributed.protocol.cuda import cuda_deserialize, cuda_serialize

import driver
import kits
import streampool
from clusters import cluster, on_second_thread, submit, until, violations
from driver import MIB
from streampool import DeviceBuffer, _native
from streampool.dask import purity, spilling
from streampool.dask.spilled import Downloads, spill

kit = kits.Buffers()
SIZE = 2 * MIB
POOL = 8 * SIZE
FAKES = str(Path(__file__).parent / "fakes/arrays")


def use_arrays():
    """CuPy, or on the simulator what stands in for it."""
    if driver.SIMULATED and FAKES not in sys.path:
        sys.path.insert(0, FAKES)
    return importlib.import_module("cupy")


@pytest.fixture(scope="module")
def workers():
    """Dask's profiler would keep a spilled result alive for a moment, in a task's frames.

    Its memory manager would drop one of a result's two copies, at any time.
    """
    settings = {
        "streampool.max-size": POOL,
        "distributed.worker.profile.enabled": False,
        "distributed.scheduler.active-memory-manager.start": False,
    }
    if driver.SIMULATED:
        settings["streampool.frameworks"] = []
    with (
        dask.config.set(settings),
        cluster(n_workers=2, threads_per_worker=4, memory_limit="16GiB") as client,
    ):
        client.run(lambda: bool(use_arrays()))
        yield client


@pytest.fixture
def client(workers):
    """Afterwards nothing may be left, on the device, on the host or on disk."""

    def left(dask_worker):
        store = dask_worker.data
        return len(store.fast) + len(store.slow) + store.device_bytes + figure("off_device_bytes")

    def live_bytes():
        gc.collect()  # a failed task's temporaries would take room from the next test
        return figure("live_bytes")

    yield workers
    workers.cancel([Future(key, workers) for key in list(workers.futures)])
    until(lambda: not any(workers.run(lambda dask_worker: len(dask_worker.data)).values()))
    assert not any(workers.run(left).values())
    until(lambda: not any(workers.run(live_bytes).values()))
    assert violations(workers) == 0


def figure(name):
    """On a worker."""
    (worker,) = Worker._instances
    return worker.metrics["streampool"](worker)[name]


def on(client, worker, function, *arguments):
    address = sorted(client.nthreads())[worker]
    return client.run(function, *arguments, workers=[address])[address]


def spilled(client, *futures, worker=0):
    keys = [each.key for each in futures]
    return on(client, worker, lambda dask_worker: list(map(dask_worker.data.is_spilled, keys)))


def fill(client, count, worker=0, slowly=False):
    """One after the other, so that their ages are known."""
    made = []
    for byte in range(count):
        made.append(submit(client, kit.filled, SIZE, byte, slowly, worker=worker))
        wait(made[-1])
    return made


def crowd_out(client, worker=0):
    """A temporary that takes the whole pool."""
    assert submit(client, lambda: DeviceBuffer(POOL).nbytes, worker=worker).result()


def assert_intact(client, made, worker=0):
    read = [submit(client, kit.bytes_in, each, worker=worker) for each in made]
    assert client.gather(read) == [{byte} for byte in range(len(made))]


# ---- What goes, and when ----


def test_the_least_recently_used_go_first_and_only_when_the_pool_is_short(client):
    made = fill(client, 8)
    assert not any(spilled(client, *made))
    assert submit(client, kit.bytes_in, made[0]).result() == {0}
    pinned = on(client, 0, streampool.pinned_stats).live_bytes
    assert submit(client, lambda: DeviceBuffer(SIZE).nbytes).result()
    assert spilled(client, *made) == [False, True] + [False] * 6
    assert on(client, 0, streampool.pinned_stats).live_bytes == pinned + SIZE
    assert_intact(client, made)


def test_a_running_tasks_inputs_stay(client):
    def allocate_beside(first):
        return DeviceBuffer(6 * SIZE).nbytes, figure("live_bytes"), kit.bytes_in(first)

    made = fill(client, 8)
    assert submit(client, allocate_beside, made[0]).result()[2] == {0}
    assert spilled(client, made[0], made[1]) == [False, True]


def test_a_request_that_can_never_fit_spills_nothing(client):
    made = fill(client, 2)
    for size in (POOL + MIB, 1 << 40):
        with pytest.raises(MemoryError):
            submit(client, DeviceBuffer, size).result()
    assert not any(spilled(client, *made))


def test_a_spill_follows_what_the_event_loop_has_queued(client):
    async def on_the_loop():
        return kit.filled(SIZE, 7, slowly=True)

    made = submit(client, on_the_loop)
    wait(made)
    assert on(client, 0, lambda dask_worker: driver.on_new_thread(dask_worker.data.spill, SIZE))
    assert submit(client, kit.bytes_in, made).result() == {7}


def test_a_spill_follows_a_task_that_took_a_result_behind_dasks_back(client):
    """As worker_client().gather() does. The block comes back to the thread that spills it."""

    def read_slowly():
        worker = get_worker()
        copy = kit.slow_copy(worker.data[key])
        for each in others:
            worker.data[each]  # which leaves the first result the coldest
        worker.executors["actor"].submit.original(kit.filled, SIZE, 99).result()  # unordered
        return worker.data.is_spilled(key), kit.bytes_in(copy)

    with on_second_thread():
        made = fill(client, 7)
    key, *others = (each.key for each in made)
    assert submit(client, read_slowly).result() == (True, {0})


# ---- Kinds of results ----


def test_containers_and_objects_spill_whole_and_what_cannot_be_pickled_stays(client):
    def nested():
        twice = kit.filled(MIB, 1)
        return {"a": (0, [twice, twice]), "b": types.SimpleNamespace(c=kit.filled(MIB, 2), d="e")}

    def describe(value):
        (first, second), space = value["a"][1], value["b"]
        return first is second, kit.bytes_in(first), kit.bytes_in(space.c), space.d

    locked = submit(client, lambda: (kit.filled(2 * MIB, 3), threading.Lock()))
    wait(locked)
    made = submit(client, nested)
    wait(made)
    with pytest.raises(MemoryError):
        crowd_out(client)
    assert spilled(client, locked, made) == [False, True]
    assert submit(client, describe, made).result() == (True, {1}, {2}, "e")
    assert submit(client, lambda pair: kit.bytes_in(pair[0]), locked).result() == {3}


def test_views_go_with_their_array_and_share_one_copy(client):
    def make():
        return numpy.arange(SIZE // 4, dtype="f4").reshape(1024, -1)

    views = [lambda x: x.T, lambda x: x[::-1, 100:], lambda x: x[::7, ::-9], lambda x: x[5:6]]
    whole = submit(client, lambda: use_arrays().asarray(make()))
    made = [submit(client, view, whole) for view in views]
    wait(made)
    pinned = on(client, 0, streampool.pinned_stats).live_bytes
    crowd_out(client)
    assert all(spilled(client, whole, *made))
    assert on(client, 0, streampool.pinned_stats).live_bytes == pinned + SIZE
    for view, each in zip(views, made, strict=True):
        assert (submit(client, lambda x: x.get(), each).result() == view(make())).all()


def test_views_in_one_result_still_share_their_bytes(client):
    """As a model's layers do with one flat array of weights."""

    def views(flat):
        layers = [flat[1000:3000], flat[2500:9000][::-3], flat[8000:8001], flat[3:700]]
        return {"layers": layers, "apart": flat[20_000:20_010], "pair": [flat[-9:], flat[-1:]]}

    def train(model):
        model["layers"][1][...] = -1
        model["pair"][0][...] = -2
        arrays = [*model["layers"], model["apart"], *model["pair"]]
        return [(each.get() if hasattr(each, "get") else each).tolist() for each in arrays]

    flat = numpy.arange(32_768, dtype="f4")
    made = submit(client, lambda: views(use_arrays().asarray(flat)))
    wait(made)
    crowd_out(client)
    assert all(spilled(client, made))
    assert submit(client, train, made).result() == train(views(flat.copy()))


def test_a_small_view_keeps_its_order(client):
    whole = submit(client, lambda: use_arrays().asarray(numpy.arange(4096).reshape(64, 64)))
    view = submit(client, lambda x: x.T[:, :9], whole)
    wait(view)
    crowd_out(client)
    is_fortran, values = submit(client, lambda x: (x.flags.f_contiguous, x.get()), view).result()
    assert is_fortran
    assert (values == numpy.arange(4096).reshape(64, 64).T[:, :9]).all()


def test_temporaries_at_one_address_are_not_taken_for_each_other(pool):
    class Copied:
        def __init__(self, byte):
            self.byte = byte

    cuda_serialize.register(Copied, lambda each: ({}, [kit.filled(MIB, each.byte)]))
    cuda_deserialize.register(Copied, lambda _, frames: kit.bytes_in(frames[0]))
    on_host = spill([Copied(1), Copied(2)], Downloads())
    assert on_host.restore() == [{1}, {2}]


def test_a_result_whose_pickling_needs_the_device_holds_up_no_other(client):
    class Hungry:
        def __init__(self):
            self.array = kit.filled(SIZE, 1)

        def __getstate__(self):
            return DeviceBuffer(POOL)

    hungry = submit(client, Hungry)
    wait(hungry)
    made = fill(client, 8)
    assert spilled(client, hungry, made[0]) == [False, True]
    assert_intact(client, made)


def test_a_result_that_a_task_has_borrowed_keeps_a_later_change(client):
    def borrow_and_change():
        array = get_worker().data[key]
        get_worker().data.spill(POOL)
        driver.fill(array.ptr, SIZE, 9)

    (made,) = fill(client, 1)
    key = made.key
    submit(client, borrow_and_change).result()
    assert submit(client, kit.bytes_in, made).result() == {9}
    crowd_out(client)


def test_a_result_that_a_task_has_changed_in_place_keeps_the_change(client):
    (made,) = fill(client, 1)
    crowd_out(client)
    submit(client, lambda array: driver.fill(array.ptr, SIZE, 9), made).result()
    crowd_out(client)
    assert submit(client, kit.bytes_in, made).result() == {9}


# ---- Transfers ----


@contextlib.contextmanager
def pool_taken(client, worker):
    """By something that cannot spill."""

    def take(dask_worker):
        dask_worker.taken = DeviceBuffer(POOL)

    on(client, worker, take)
    yield
    on(client, worker, lambda dask_worker: delattr(dask_worker, "taken"))


def test_an_incoming_transfer_spills(client):
    here, there = fill(client, 8), fill(client, 1, worker=1)
    assert_intact(client, there)
    assert spilled(client, here[0]) == [True]


def test_a_result_goes_from_host_to_host_between_full_devices(client):
    made, on_host = fill(client, 3), submit(client, list)
    wait(on_host)
    with pool_taken(client, 0), pool_taken(client, 1):
        client.cluster.scheduler.loop.add_callback(
            client.cluster.scheduler.request_acquire_replicas,
            sorted(client.nthreads())[1],
            [each.key for each in (*made, on_host)],
            stimulus_id="test",
        )
        until(lambda: all(spilled(client, *made, worker=1)))
    assert spilled(client, on_host, worker=1) == [False]
    assert_intact(client, made, worker=1)


def test_the_client_gathers_more_than_the_device_holds(client):
    made = fill(client, 12)
    assert [kit.bytes_in(each) for each in client.gather(made)] == [{each} for each in range(12)]


@pytest.mark.parametrize(("old", "new"), [((200, 2048), (2048, 200)), ((700, 500), (200, 2048))])
def test_a_p2p_rechunk_of_device_arrays(client, old, new):
    def make(block_info=None):
        (top, bottom), (left, right) = block_info[None]["array-location"]
        rows, columns = numpy.ogrid[top:bottom, left:right]
        return (rows * 2048 + columns).astype("i4")

    def upload(block):
        return use_arrays().asarray(block)

    chunks = da.core.normalize_chunks(old, (2048, 2048))
    x = da.map_blocks(make, chunks=chunks, meta=numpy.empty((0, 0), "i4"))
    x = x.map_blocks(upload, meta=x._meta).persist()
    y = x.rechunk(new, block_size_limit=SIZE, method="p2p" if old[0] == 700 else None)
    assert "p2p" in y.name
    blocks = y.map_blocks(lambda block: block.get(), meta=x._meta).compute()
    assert (blocks.ravel() == numpy.arange(2048 * 2048)).all()


# ---- The host's limit ----


@contextlib.contextmanager
def host_limit(client, room, **disk):
    """Leaves the first worker `room` bytes before it must write to disk."""

    def lower(dask_worker):
        streampool.trim()
        limit = dask_worker.data.host_limit
        base = streampool.pinned_stats().pinned_bytes
        limit._monitor = types.SimpleNamespace(
            get_process_memory=lambda: streampool.pinned_stats().pinned_bytes - base
        )
        limit._limit = room / limit._disk_share
        vars(dask_worker.data.slow.data).update(disk)

    def restore(dask_worker):
        dask_worker.data.host_limit.__init__(dask_worker)
        dask_worker.data.slow.data.max_weight = False

    on(client, 0, lower)
    yield
    on(client, 0, restore)


def test_past_the_hosts_limit_results_go_to_disk(client):
    with host_limit(client, 4 * SIZE):
        made = fill(client, 18, slowly=True)
        assert on(client, 0, lambda dask_worker: len(dask_worker.data.slow)) >= 6
        assert on(client, 0, streampool.pinned_stats).pinned_bytes <= 5 * SIZE
        assert_intact(client, made)


def test_with_the_disk_full_too_a_task_fails_and_nothing_is_lost(client):
    with host_limit(client, 2 * SIZE, max_weight=0):
        made = fill(client, 10)
        with pytest.raises(MemoryError):
            submit(client, DeviceBuffer, 2 * SIZE).result()
    assert_intact(client, made)


def test_past_the_pinned_pools_cap_results_go_to_ordinary_memory(client):
    on(client, 0, lambda: streampool.set_option("pinned_max_size", str(5 * MIB)))
    made = fill(client, 14)
    assert on(client, 0, streampool.pinned_stats).live_bytes <= 2 * SIZE + MIB // 4
    assert_intact(client, made)
    on(client, 0, lambda: streampool.set_option("pinned_max_size", "10%"))


# ---- Tasks that want more than there is ----


def grow(byte):
    first = kit.filled(2 * SIZE, byte)
    time.sleep(0.1)  # until the others have their first halves too
    return kit.bytes_in(first) | kit.bytes_in(kit.filled(4 * SIZE, byte))


def test_pure_tasks_that_fit_only_one_at_a_time_all_finish(client):
    def judge_with(judge):
        spilling.Purity = judge

    on(client, 0, judge_with, lambda *_: types.SimpleNamespace(can_run_again=lambda: True))
    grown = [submit(client, grow, byte) for byte in range(4)]
    assert client.gather(grown) == [{byte} for byte in range(4)]
    on(client, 0, judge_with, purity.Purity)
    assert on(client, 0, figure, "waited_seconds") > 0


def test_a_task_that_may_change_its_input_runs_again_only_if_it_has_retries(client):
    def count_and_grow(calls, byte):
        calls.append(byte)
        return grow(byte)

    lists = [submit(client, list) for _ in range(4)]
    grown = [submit(client, count_and_grow, calls, byte) for byte, calls in enumerate(lists)]
    wait(grown)
    assert client.gather(lists) == [[0], [1], [2], [3]]
    assert any(each.status == "finished" for each in grown)
    assert all(isinstance(each.exception(), MemoryError | None) for each in grown)
    with dask.annotate(retries=9):
        grown = [submit(client, grow, byte) for byte in range(4)]
    assert client.gather(grown) == [{byte} for byte in range(4)]


def test_tasks_that_can_never_fit_all_fail(client):
    def grow():
        return DeviceBuffer(2 * SIZE), DeviceBuffer(7 * SIZE)

    for each in [submit(client, grow) for _ in range(3)]:
        with pytest.raises(MemoryError):
            each.result()


def test_four_times_the_pools_under_lagging_streams(client):
    """Every stream is stalled whenever it can be, and the results cross between the workers."""
    kit = kits.Buffers()
    kit.slow_seconds = 0.02  # on a GPU, where there are over a hundred such kernels

    def copy_then_spill(array):
        copy = kit.slow_copy(array)
        kit.filled(SIZE // 4, 255)
        return copy

    before = on(client, 0, figure, "spills")
    made = [submit(client, kit.filled, SIZE, byte, True, worker=byte % 2) for byte in range(64)]
    wait(made)
    with dask.annotate(retries=9):  # four inputs and their copies fill the pool
        made = [submit(client, copy_then_spill, each, worker=0) for each in made]
    assert_intact(client, made, worker=1)
    assert on(client, 0, figure, "spills") >= before + 56


# ---- Workers that share a device ----


@driver.needs_simulator
def test_a_worker_with_nothing_to_spill_has_the_other_spill(client):
    """Each simulated process has a device of its own, so the second's fills up by hand."""

    def allocate():
        real = _native.device_memory
        _native.device_memory = lambda: (0, real()[1])
        try:
            return DeviceBuffer(SIZE)
        finally:
            _native.device_memory = real

    made = fill(client, 3)
    with pool_taken(client, 1), pytest.raises(MemoryError):
        submit(client, allocate, worker=1).result()
    assert all(spilled(client, *made))
    assert on(client, 0, figure, "reserved_bytes") == 0
    assert_intact(client, made)


@pytest.mark.parametrize("protocol", ["inproc", "tcp"])
def test_workers_in_one_process_share_its_pool_and_outlive_the_plugin(pool, protocol):
    host = "127.0.0.1" if protocol == "tcp" else None
    with (
        dask.config.set({"streampool.max-size": POOL, "streampool.frameworks": []}),
        cluster(
            n_workers=2, threads_per_worker=2, processes=False, protocol=protocol, host=host
        ) as client,
    ):
        made = fill(client, 10)
        crowd_out(client, worker=1)
        assert all(spilled(client, *made))
        # One message, so that the worker asks for more than the pool's size at once.
        read = client.map(kit.bytes_in, made, workers=sorted(client.nthreads())[1:])
        assert client.gather(read) == [{byte} for byte in range(10)]
        for each in list(Worker._instances):
            if each.address in client.nthreads():
                client.sync(each.plugin_remove, "streampool")
        streampool.configure(max_size="unlimited")
        assert_intact(client, made)


# ---- What can be seen ----


def get(url):
    with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(url) as answer:
        return answer.read().decode()


def test_prometheus_has_the_bytes_the_spills_and_the_traffic(client):
    from prometheus_client.parser import text_string_to_metric_families

    made = fill(client, 9)
    assert_intact(client, made[:1], worker=1)
    port = on(client, 0, lambda dask_worker: dask_worker.http_server.port)
    text = get(f"http://127.0.0.1:{port}/metrics")
    found = {
        (sample.name.removeprefix("dask_worker_streampool_"), *sample.labels.values()): sample.value
        for family in text_string_to_metric_families(text)
        for sample in family.samples
    }
    assert found["pool_bytes", "live"] == POOL
    assert found["spill_bytes_total", "out"] == on(client, 0, figure, "spilled_bytes") > 0
    assert found["spills_total", "back"] == on(client, 0, figure, "restores") > 0
    assert found["sent_bytes_total", "rendezvous"] >= SIZE
    assert found[("off_device_bytes",)] >= SIZE


def test_the_dashboard_has_a_row_for_each_worker_and_keeps_names_as_text(client):
    scheduler = client.cluster.scheduler
    first = scheduler.workers[sorted(client.nthreads())[0]]
    name, first.name = first.name, "<script>"
    made = fill(client, 10)
    url = f"http://127.0.0.1:{scheduler.http_server.port}/streampool"
    until(lambda: "<td>16.00 MiB</td>" in (page := get(url)) and "<td>4.00 MiB</td>" in page)
    page, first.name = get(url), name
    assert all(address in page for address in client.nthreads())
    assert ">&lt;script&gt;</td>" in page
    assert_intact(client, made)


# ---- Last, since it costs a worker ----


def test_a_worker_is_killed_in_the_middle_of_a_spill(client):
    def die_while_spilling():
        def download(*arguments):
            copy = real(*arguments)
            os.kill(os.getpid(), signal.SIGKILL)
            return copy

        real, _native.download = _native.download, download

    victim = sorted(client.nthreads())[0]
    on(client, 0, die_while_spilling)
    made = [
        client.submit(kit.filled, SIZE, byte, True, workers=[victim], allow_other_workers=True)
        for byte in range(20)
    ]
    assert client.gather(client.map(kit.bytes_in, made)) == [{byte} for byte in range(20)]
    assert victim not in client.nthreads()
