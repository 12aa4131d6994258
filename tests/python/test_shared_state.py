"""The order of work on CuPy's shared state, with fakes/cupy.py. gpu/ has the real frameworks."""

import re
from pathlib import Path

import pytest

import driver

pytestmark = driver.needs_simulator

FAKES = str(Path(__file__).with_name("fakes"))

PRELUDE = """
import copy, ctypes, pickle, sys
from concurrent.futures import ThreadPoolExecutor
import cupy, driver
from cupy import random

def on_other_thread(function, *arguments, thread=ThreadPoolExecutor(1)):
    return thread.submit(function, *arguments).result()

first, second = cupy.empty(), cupy.empty()
"""

TWO_DRAWS = """
mine, theirs = {generators}
driver.synchronize()
mine.random(first, slowly=True)
on_other_thread(theirs.random, second)
print(on_other_thread(cupy.read, second), cupy.read(first))
"""

SHARED_GENERATORS = {
    "RandomState": "[random.RandomState()] * 2",
    "Generator": "[random.Generator(random.XORWOW())] * 2",
    "BitGenerator": "map(random.Generator, [random.XORWOW()] * 2)",
}


def run(code, ordered=True, path=FAKES):
    flags = ["--per-thread-streams"] if ordered else []
    return driver.python(PRELUDE + code, "streampool", "run", *flags, PYTHONPATH=path)


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("kind", SHARED_GENERATORS)
def test_a_draw_follows_another_threads_slow_draw(kind, ordered):
    output = run(TWO_DRAWS.format(generators=SHARED_GENERATORS[kind]), ordered)
    assert output.endswith("1 0\n") == ordered


@pytest.mark.parametrize("ordered", [True, False])
@pytest.mark.parametrize("make", ["RandomState(True)", "Generator(random.XORWOW(True))"])
def test_a_draw_follows_the_seeding_on_another_thread(make, ordered):
    code = f"""
on_other_thread(random.{make}.random, first)
driver.synchronize()
print(driver.violations() == 0)
"""
    assert run(code, ordered).endswith(f"{ordered}\n")


def test_separate_generators_do_not_wait_for_each_other():
    code = """
mine, theirs = random.RandomState(), on_other_thread(random.RandomState)
mine.random(first, slowly=True)
on_other_thread(theirs.random, second)
print(on_other_thread(cupy.read, second), driver.is_busy())
"""
    assert run(code) == "0 True\n"


def test_a_draw_can_be_captured_between_other_threads_draws():
    code = """
state, stream, graph = random.RandomState(), driver.create_stream(), ctypes.c_void_p()
on_other_thread(state.random, first, True)
driver.call("cuStreamBeginCapture_v2", ctypes.c_void_p(stream), 0)
with cupy.cuda.Stream(stream):
    state.random(second)
on_other_thread(state.random, first)
del state  # which waits for the other thread's stream
driver.call("cuStreamEndCapture", ctypes.c_void_p(stream), ctypes.byref(graph))
print(bool(graph), on_other_thread(driver.is_busy))
"""
    assert run(code) == "True False\n"


def test_a_generator_can_be_seeded_while_another_device_is_current():
    code = """
state = random.RandomState()
state.random(first, slowly=True)
cupy.cuda.runtime.setDevice(1)
state.seed()
on_other_thread(state.random, second)
print(on_other_thread(cupy.read, second))
"""
    assert run(code) == "1\n"


def test_a_generator_that_one_thread_used_is_dropped_without_a_wait_and_leaves_its_event():
    code = """
random.RandomState().random(first, slowly=True)
events = driver.cuda.sim_calls(b"cuEventCreate")
for _ in range(10):
    random.RandomState()
print(driver.is_busy(), driver.cuda.sim_calls(b"cuEventCreate") - events)
"""
    assert run(code) == "True 0\n"


def test_generators_keep_their_pickles_copies_and_kernels():
    code = """
state = random.RandomState()
state.random(first)
for twin in copy.deepcopy(state), pickle.loads(pickle.dumps(state.random)).__self__:
    print(sorted(vars(twin)), twin.draws, twin.kernel(5))
"""
    assert run(code) == "['address', 'draws'] 1 (5,)\n" * 2


SPARSE = """
import cupy
class csr_matrix:
    data = None
    def sum_duplicates(self):
        if self.data is None:
            self.data = cupy.empty()
            cupy.fill(self.data, 7, slowly=True)
"""


@pytest.mark.parametrize("ordered", [True, False])
def test_what_an_object_computes_on_first_use_is_complete_for_other_threads(tmp_path, ordered):
    (tmp_path / "cupyx/scipy").mkdir(parents=True)
    (tmp_path / "cupyx/scipy/sparse.py").write_text(SPARSE)
    code = """
from cupyx.scipy.sparse import csr_matrix
matrix = csr_matrix()
matrix.sum_duplicates()
found = on_other_thread(lambda: matrix.sum_duplicates() or cupy.read(matrix.data))
driver.slow_kernel()
matrix.sum_duplicates()
print(found == 7, driver.is_busy())
"""
    assert run(code, ordered, f"{FAKES}:{tmp_path}").endswith(f"{ordered} True\n")


WORKER = """
import threading
from clusters import cluster
from streampool.dask import Plugin

def draw(is_first):
    import __main__ as main
    if is_first:
        main.state.random(first, slowly=True)
        main.drawn.set()
        return main.read.wait() and cupy.read(first)
    main.drawn.wait()
    main.state.random(second)
    value = cupy.read(second)
    main.read.set()
    return value

{change}
in_this_process = {{"protocol": "tcp", "processes": False, "preload": []}}
with cluster(**in_this_process, n_workers=1, threads_per_worker=2) as client:
    for ordering in (True, False, True):
        state, drawn, read = {state}, threading.Event(), threading.Event()
        driver.synchronize()
        client.register_plugin(Plugin(frameworks=[], per_thread_streams=True, ordering=ordering))
        stream = client.submit(lambda: cupy.cuda.get_current_stream().ptr, pure=False).result()
        values = client.gather(client.map(draw, [True, False], pure=False))
        print("result", stream, values == [0, 1])
"""


def results_of_worker(change="", state="random.RandomState()"):
    output = driver.python(PRELUDE + WORKER.format(change=change, state=state), PYTHONPATH=FAKES)
    return [line[7:] for line in output.splitlines() if line.startswith("result ")], output


def test_the_plug_in_orders_generators_unless_told_not_to():
    assert results_of_worker()[0] == ["2 True", "2 False", "2 True"]


def test_the_plug_in_keeps_a_cupy_that_it_cannot_order_on_the_legacy_stream():
    results, output = results_of_worker("del random.RandomState", "cupy.RandomState()")
    assert results == ["1 True"] * 3
    assert "streampool keeps CuPy on the legacy stream" in output


OWN_STATE = """
import dask, kits, threading
from clusters import cluster
from streampool.dask import Plugin

legacy = cupy.Stream(1)
cupy.cuda.get_current_stream = lambda: getattr(cupy._local, "stream", legacy)
exec("def stream(*_): return cuda.get_current_stream().ptr", vars(cupy))
kit = kits.CuPy()
kit.empty = kits.Buffers().empty

def share(is_first):
    import __main__ as main
    if is_first:
        main.cache = main.kit.filled(1000, 7, slowly=True)
        main.made.set()
        return main.read.wait()
    main.made.wait()
    found = main.kit.bytes_in(main.cache)
    main.read.set()
    return found == {7}

class Model:
    def __call__(self):
        return cupy.stream()

cupy.Matrix = type("Matrix", (), {"__module__": "cupyx.scipy.sparse"})
in_this_process = {"protocol": "tcp", "processes": False, "preload": []}
with cluster(**in_this_process, n_workers=1, threads_per_worker=2) as client:
    for options in ({}, {"per_thread_streams": True}):
        made, read = threading.Event(), threading.Event()
        client.register_plugin(Plugin(frameworks=[], **options))
        model, matrix = (client.submit(kind, pure=False) for kind in (Model, cupy.Matrix))
        calls = [(cupy.stream,), (lambda: cupy.stream(),), (dask.utils.apply, model, ())]
        calls.append((cupy.stream, matrix))
        streams = [client.submit(*call, pure=False).result() for call in calls]
        print("result", *streams, all(client.gather(client.map(share, [True, False], pure=False))))
"""


def test_tasks_that_may_share_an_array_stay_on_the_legacy_stream_unless_told_not_to():
    """The streams: of CuPy's function, the user's, a model that is an input, and a sparse input."""
    output = driver.python(PRELUDE + OWN_STATE, PYTHONPATH=FAKES)
    assert re.findall("(?m)^result (.*)", output) == ["2 1 1 1 True", "2 2 2 2 False"]
