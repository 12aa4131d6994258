"""The device state that CuPy and PyTorch share between threads."""

import threading

import numpy
import pytest
from distributed import get_worker

import driver
import kits
from clusters import cluster, submit
from streampool.dask import Plugin

pytestmark = kits.needs("cupy")

# Every stream that runs this goes on at the same moment: the next multiple of 16 ms.
STARTING_GATE = """
extern "C" __global__ void starting_gate() {
    unsigned long long now, opening = 0;
    do {
        asm volatile("mov.u64 %0, %%globaltimer;" : "=l"(now));
        if (!opening)
            opening = (now / 16000000 + 1) * 16000000;
    } while (now < opening);
}
"""


@pytest.fixture(scope="module")
def workers():
    with cluster(n_workers=1, threads_per_worker=4, preload=[]) as client:
        yield client


@pytest.fixture
def ordered():
    return True


@pytest.fixture
def client(workers, ordered):
    workers.register_plugin(Plugin(per_thread_streams=True, ordering=ordered, initial_size="1GiB"))
    return workers


with_control = pytest.mark.parametrize("ordered", [True, False], ids=["ordered", "unordered"])


@with_control
def test_tasks_draw_no_random_number_twice(client, ordered):
    def draw(_):
        import cupy

        cupy.RawKernel(STARTING_GATE, "starting_gate")((1,), (1,), ())
        return cupy.random.random(1 << 18)

    def count_repeats(chunks):
        """Of pairs of neighbours, which chance alone never repeats."""
        pairs = numpy.concatenate([each[:4096].get() for each in chunks]).view("c16")
        return len(pairs) - len(numpy.unique(pairs))

    def run(tasks):
        return client.submit(count_repeats, client.map(draw, range(tasks), pure=False)).result()

    run(1)  # which imports CuPy and compiles the kernels
    assert any(run(64) for _ in range(20)) == (not ordered)


TWO_THREADS = """
from concurrent.futures import ThreadPoolExecutor
import cupy, driver, _streampool_turns

other = ThreadPoolExecutor(1)
driver.load_slow_kernel()

def reseeded():
    cupy.random.seed(5)
    return cupy.random

def draw(generator):
    return (getattr(generator, "random", None) or generator.random_sample)(4096)

def two_draws(generator, delay):
    driver.synchronize()
    driver.slow_kernel(seconds=delay)
    first = draw(generator)
    second = other.submit(lambda: draw(generator).get()).result()
    return first.get().tolist(), second.tolist()

def matches_one_thread(make):
    generator = make()
    expected = tuple(draw(generator).get().tolist() for _ in range(2))
    two_draws(make(), 0)  # the first use of a kernel or a thread may wait for the device
    return two_draws(make(), 0.3) == expected

makers = reseeded, lambda: cupy.random.RandomState(5), lambda: cupy.random.default_rng(5)
print("ordered", *map(matches_one_thread, makers))

expected, generator = cupy.random.default_rng(5), cupy.random.default_rng(5)
other.submit(generator.random, 4096).result()
with cupy.cuda.Stream(non_blocking=True) as stream:
    generator.random(4096)
    stream.begin_capture()
    captured = generator.random(4096)
    graph = stream.end_capture()
    graph.launch()
    third = [expected.random(4096) for _ in range(3)][-1]
    print("captured", captured.get().tolist() == third.get().tolist())

from cupyx.scipy.sparse import coo_matrix
places = cupy.array([1, 0, 1], "i4")
matrix = coo_matrix((cupy.array([1.0, 2.0, 4.0]), (places, places)))
matrix.sum_duplicates()
print("sparse", other.submit(lambda: matrix.sum_duplicates() or matrix.data.get()).result())

_streampool_turns.switch(on=False)
print("control", matches_one_thread(makers[-1]))
"""


def test_per_thread_streams_order_every_kind_of_generator():
    output = driver.python(TWO_THREADS, "streampool", "run", "--per-thread-streams")
    for line in ("ordered True True True", "captured True", "sparse [2. 5.]", "control False"):
        assert line in output


@pytest.fixture
def torch_client(client):
    def start():
        import torch

        driver.load_slow_kernel()
        return torch.ones(1, device="cuda").item()

    assert submit(client, start).result() == 1  # the tasks after this one have their own streams
    return client


def overlap(client, first, second):
    """The results of two tasks. `second` runs while `first` is in the pause that it is given."""

    def prepare():
        get_worker().first_paused, get_worker().second_done = threading.Event(), threading.Event()

    def pause():
        get_worker().first_paused.set()
        assert get_worker().second_done.wait(30)

    def run_second():
        assert get_worker().first_paused.wait(30)
        try:
            return second()
        finally:
            get_worker().second_done.set()

    submit(client, prepare).result()
    return client.gather([submit(client, lambda: first(pause)), submit(client, run_second)])


@kits.needs("torch")
@with_control
def test_graphs_that_two_tasks_replay_draw_different_numbers(torch_client, ordered):
    def capture():
        import torch

        get_worker().graphs = []
        for cycles in (600_000_000, 1):
            graph, values = torch.cuda.CUDAGraph(), torch.empty(64, device="cuda").uniform_()
            torch.cuda._sleep(1)
            with torch.cuda.graph(graph):
                torch.cuda._sleep(cycles)
                values.uniform_()
            get_worker().graphs.append((graph, values))
        for graph, _ in get_worker().graphs:
            torch.cuda.synchronize()
            graph.replay()

    def replay(index, pause=lambda: None):
        graph, values = get_worker().graphs[index]
        graph.replay()
        pause()
        return values.tolist()

    submit(torch_client, capture).result()
    slow, quick = overlap(torch_client, lambda pause: replay(0, pause), lambda: replay(1))
    assert (slow != quick) == ordered


@kits.needs("torch")
def test_autocast_shares_no_weights_between_tasks(torch_client):
    def prepare():
        import torch

        get_worker().weight = torch.full((64, 64), 3.0, device="cuda", requires_grad=True)

    def forward(pause=None):
        import torch

        ones = torch.ones(8, 64, device="cuda")
        with torch.autocast("cuda", cache_enabled=True):
            if pause:
                driver.slow_kernel(seconds=0.3)
            result = torch.nn.functional.linear(ones, get_worker().weight)
            if pause:
                pause()
            return set(result.flatten().tolist()), torch.is_autocast_cache_enabled()

    submit(torch_client, prepare).result()
    assert overlap(torch_client, forward, forward) == [({192}, False)] * 2


@kits.needs("torch")
def test_recurrent_layers_with_dropout_take_turns(torch_client):
    def forward(layer=None):
        import torch

        layer = layer or torch.nn.LSTM(4, 4, num_layers=2, dropout=0.5).cuda()
        return layer, layer(torch.ones(3, 1, 4, device="cuda"))[0]

    def first(pause):
        import torch

        layer, _ = forward()
        get_worker().layer, get_worker().kernel_done = layer, torch.cuda.Event()
        driver.slow_kernel(seconds=0.3)
        get_worker().kernel_done.record()
        _, output = forward(layer)
        pause()
        return bool(output.isfinite().all())

    def second():
        _, output = forward(get_worker().layer)
        return bool(output.isfinite().all()) and get_worker().kernel_done.query()

    assert overlap(torch_client, first, second) == [True, True]


@pytest.mark.parametrize("per_thread", [False, True], ids=["default", "per_thread"])
@pytest.mark.parametrize("kit", kits.available(kits.CuPy, kits.Torch))
def test_tasks_share_an_array_behind_dasks_back(workers, kit, per_thread):
    def warm_up():
        driver.load_slow_kernel()
        return kit.bytes_in(kit.filled(1000, 0))

    def make(pause):
        get_worker().cache = kit.filled(1000, 7, slowly=True)
        pause()

    workers.register_plugin(Plugin(per_thread_streams=per_thread, initial_size="1GiB"))
    submit(workers, warm_up).result()
    _, found = overlap(workers, make, lambda: kit.bytes_in(get_worker().cache))
    assert (found == {7}) != per_thread
