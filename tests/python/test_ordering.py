"""Each hand-over between threads is right with the plug-in's ordering, and wrong without it."""

import threading
from concurrent.futures import ThreadPoolExecutor
from ctypes import byref, c_void_p

import dask
import pytest
from distributed import get_worker, wait

import driver
import kits
import streampool
from clusters import cluster, on_second_thread, submit, until, violations
from driver import MIB
from streampool.dask import Plugin

SIZE = 4 * MIB


@pytest.fixture(scope="module")
def workers():
    with cluster(n_workers=2, threads_per_worker=1, preload=[]) as client:
        yield client


@pytest.fixture(params=kits.available(kits.Buffers, kits.CuPy, kits.Torch))
def kit(request):
    return request.param


@pytest.fixture(params=[True, False], ids=["ordered", "unordered"])
def ordered(request):
    return request.param


@pytest.fixture
def prepared(workers, kit, ordered):
    def warm_up():
        """Returns an array, since the client imports a result's type. That can outlast a kernel."""
        driver.load_slow_kernel()
        array = kit.filled(SIZE, 0)
        kit.bytes_in(array)
        return array

    workers.register_plugin(
        Plugin(per_thread_streams=True, ordering=ordered, initial_size="256MiB")
    )
    wait([submit(workers, warm_up, worker=index) for index in range(2)])
    return workers


@pytest.fixture
def client(prepared, ordered):
    yield prepared
    found = violations(prepared)
    assert (found > 0) == (driver.SIMULATED and not ordered)


def test_a_slow_producer_and_a_reader_on_another_thread(client, kit, ordered):
    made = submit(client, kit.filled, SIZE, 7, True)
    with on_second_thread():
        assert (submit(client, kit.bytes_in, made).result() == {7}) == ordered


@pytest.mark.parametrize("renamed", [False, True], ids=["plain", "subclass"])
def test_a_slow_producer_on_an_executor_that_was_added_later(client, kit, ordered, renamed):
    def add(dask_worker):
        kind = type("Crew", (ThreadPoolExecutor,), {}) if renamed else ThreadPoolExecutor
        dask_worker.executors["later"] = kind(1)

    client.run(add)
    with dask.annotate(executor="later"):
        made = submit(client, kit.filled, SIZE, 7, True)
    assert (submit(client, kit.bytes_in, made).result() == {7}) == ordered


def test_a_slow_producer_and_a_reader_on_another_worker(prepared, kit, ordered):
    """The reader's process fetches the bytes, which the producer's checker cannot see."""
    made = submit(prepared, kit.filled, SIZE, 7, True)
    assert (submit(prepared, kit.bytes_in, made, worker=1).result() == {7}) == ordered
    assert violations(prepared) == 0


def test_a_slow_producer_and_a_spill(client, kit, ordered):
    def spill_and_read(key, dask_worker):
        from distributed.protocol import deserialize, serialize

        if key in dask_worker.data:
            return kit.bytes_in(deserialize(*serialize(dask_worker.data[key])))

    if kit.module == "torch" and not ordered:
        pytest.skip("pickling a tensor uses the legacy stream, which is ordered anyway")
    made = submit(client, kit.filled, SIZE, 7, True)
    wait(made)
    assert ({7} in client.run(spill_and_read, made.key).values()) == ordered


def test_a_slow_consumer_whose_input_is_freed_and_reused(client, kit, ordered):
    def finished():
        array = kit.filled(SIZE, 1)
        driver.wait(kit.stream())
        return array

    def overwrite():
        return all(kit.bytes_in(each) == {2} for each in [kit.filled(SIZE, 2) for _ in range(8)])

    source = submit(client, finished)
    with on_second_thread():
        copy = submit(client, kit.slow_copy, source)
    wait(copy)
    key = source.key
    del source
    until(lambda: not any(client.run(lambda dask_worker: key in dask_worker.data).values()))
    assert submit(client, overwrite).result()
    with on_second_thread():
        assert (submit(client, kit.bytes_in, copy).result() == {1}) == ordered


def test_a_producer_on_the_legacy_stream_and_a_reader_on_a_stream_of_its_own(client, kit, ordered):
    def on(stream):
        buffers = kits.Buffers()
        buffers.stream = lambda: stream
        return buffers

    made = submit(client, lambda: on(streampool.LEGACY_STREAM).filled(SIZE, 7, slowly=True))
    read = submit(client, lambda array: on(driver.create_stream()).bytes_in(array), made)
    assert (read.result() == {7}) == ordered


@pytest.mark.parametrize("per_thread", [False, True], ids=["default", "per_thread"])
def test_a_producer_on_a_blocking_stream_of_its_own(workers, per_thread):
    """Without the plug-in, the reader's legacy stream would follow that one."""

    def make():
        buffers, stream = kits.Buffers(), driver.create_stream(blocking=True)
        buffers.stream = lambda: stream
        return buffers.filled(SIZE, 7, slowly=True)

    workers.register_plugin(Plugin(per_thread_streams=per_thread, initial_size="256MiB"))
    read = submit(workers, kits.Buffers().bytes_in, submit(workers, make))
    assert (read.result() == {7}) != per_thread
    assert (violations(workers) > 0) == (driver.SIMULATED and per_thread)


def test_a_tasks_end_ruins_no_capture_on_a_blocking_stream(workers):
    def begin():
        get_worker().capturing = stream = c_void_p(driver.create_stream(blocking=True))
        driver.call("cuStreamBeginCapture_v2", stream, 0)

    def end():
        driver.call("cuStreamEndCapture", get_worker().capturing, byref(graph := c_void_p()))
        return bool(graph)

    workers.register_plugin(Plugin(initial_size="256MiB"))
    submit(workers, begin).result()
    assert submit(workers, end).result()


def test_a_task_follows_what_the_event_loop_has_queued(client, kit, ordered):
    """As when it brings an input back from a spill."""

    async def on_the_loop():
        return kits.Buffers().filled(SIZE, 7, slowly=True)

    made = submit(client, on_the_loop)
    assert (submit(client, kit.bytes_in, made).result() == {7}) == ordered


def test_a_running_task_hands_data_to_the_event_loop(client, kit, ordered):
    """As a P2P shuffle does."""

    def task():
        array, found, done = kit.filled(SIZE, 7, slowly=True), [], threading.Event()
        get_worker().loop.add_callback(
            lambda: (found.append(kits.Buffers().bytes_in(array)), done.set())
        )
        done.wait()
        return found

    assert (submit(client, task).result() == [{7}]) == ordered


@pytest.mark.parametrize("ordered", [True])
def test_ordering_waits_for_no_other_stream(client, kit):
    def start_witness():
        get_worker().witness = driver.create_stream()
        driver.slow_kernel(get_worker().witness, seconds=2)
        return streampool.stats().context_syncs

    syncs = submit(client, start_witness).result()
    made = submit(client, kit.filled, SIZE, 7)
    with on_second_thread():
        assert submit(client, kit.bytes_in, made).result() == {7}
    assert submit(client, kit.stream).result() == driver.PER_THREAD
    assert submit(client, lambda: driver.is_busy(get_worker().witness)).result()
    assert submit(client, lambda: streampool.stats().context_syncs).result() == syncs
