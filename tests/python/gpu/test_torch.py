"""PyTorch after install(), against PyTorch alone. Each program has a process of its own."""

import functools
import inspect
import multiprocessing
import os
from concurrent.futures import ProcessPoolExecutor, ThreadPoolExecutor
from dataclasses import dataclass

import pytest

import driver
import streampool
from driver import MIB

torch = pytest.importorskip("torch")

import torch_features  # noqa: E402
import torch_programs  # noqa: E402
from torch_features import kit  # noqa: E402

# One process imports these, and starts no CUDA, so that each program is a quick fork of it.
SLOW_IMPORTS = ["torch._inductor.compile_fx", "transformers.trainer", "lightning"]
os.environ["PYTORCH_NVML_BASED_CUDA_CHECK"] = "1"
forks = multiprocessing.get_context("forkserver")
forks.set_forkserver_preload(["torch", *SLOW_IMPORTS])

PROGRAMS = {
    name: function
    for module in (torch_programs, torch_features)
    for name, function in inspect.getmembers(module, inspect.isfunction)
    if function.__module__ == module.__name__ and not name.startswith("_")
}


@dataclass
class Outcome:
    results: list
    pool_allocations: int
    peak_reserved: int


def play(program, installed, variables):
    os.environ.update(variables)
    if installed:
        from streampool.torch import install

        install()
    torch.manual_seed(0)
    torch.set_num_threads(1)
    results = program()
    allocations = sum(pool.allocations for pool in streampool.pools())
    return Outcome(results, allocations, torch.cuda.max_memory_reserved())


def apart(program, installed=True, **variables):
    with ProcessPoolExecutor(1, forks) as process:
        return process.submit(play, program, installed, variables).result()


@pytest.fixture(scope="module")
def outcomes(request):
    """Gives a program's outcome alone and on the pool. The selected programs run side by side."""
    with ThreadPoolExecutor(len(os.sched_getaffinity(0))) as threads:

        @functools.cache
        def start(name):
            return [threads.submit(apart, PROGRAMS[name], on_pool) for on_pool in (False, True)]

        for test in request.session.items:
            if test.originalname == test_the_results_are_the_same.__name__:
                start(test.callspec.params["name"])
        yield lambda name: [future.result() for future in start(name)]


@pytest.mark.parametrize("name", PROGRAMS)
def test_the_results_are_the_same(outcomes, name):
    alone, pooled = outcomes(name)
    expected = [pytest.approx(x, rel=1e-3) if isinstance(x, float) else x for x in alone.results]
    assert pooled.results == expected
    assert alone.pool_allocations == 0 < pooled.pool_allocations


def test_a_graph_reserves_little_more_than_natively(outcomes):
    alone, pooled = outcomes("graph_of_48_layers")
    print(f"MiB reserved: {alone.peak_reserved // MIB} alone, {pooled.peak_reserved // MIB} pooled")
    assert pooled.peak_reserved <= 1.3 * alone.peak_reserved


# ---- Beside the pool's other users ----


def share_the_pool():
    buffer, tensor = streampool.DeviceBuffer(512 * MIB), kit.empty(64 * MIB)
    assert torch.cuda.memory_allocated() == tensor.numel()
    assert torch.cuda.memory_reserved() == streampool.stats().reserved_bytes - buffer.nbytes
    assert torch.cuda.max_memory_reserved() < buffer.nbytes


def test_pytorchs_statistics_leave_out_other_libraries():
    apart(share_the_pool)


def reuse_a_mempool_on_two_default_streams():
    def on_default_stream(work):
        with torch.cuda.stream(torch.cuda.ExternalStream(driver.PER_THREAD)):
            return work()

    def fill(byte):
        with torch.cuda.use_mem_pool(mempool):
            return kit.filled(32 * MIB, byte)

    mempool = torch.cuda.MemPool()
    driver.load_slow_kernel()
    copy = on_default_stream(lambda: kit.slow_copy(fill(1)))
    assert driver.on_new_thread(on_default_stream, lambda: kit.bytes_in(fill(2))) == {2}
    assert on_default_stream(lambda: kit.bytes_in(copy)) == {1}
    assert len(mempool.snapshot()) == 1


def test_a_mempool_is_ordered_between_per_thread_streams():
    apart(reuse_a_mempool_on_two_default_streams)


def capture_with_no_native_cache():
    source, graph = torch.ones(MIB, device="cuda"), torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        result = (source + 1) * 2
    graph.replay()
    assert (result == 4).all()


def test_graphs_work_with_pytorchs_cache_turned_off():
    apart(capture_with_no_native_cache, PYTORCH_NO_CUDA_MEMORY_CACHING="1")


def cache_in_the_pool(allocate, size):
    """The pool returns so large a block at once, until it has missed one."""
    for _ in range(2):
        allocate(size)
    assert streampool.stats().reserved_bytes >= size


def take_turns_with_most_of_the_device():
    size = torch.cuda.mem_get_info()[0] * 3 // 5
    failures = []
    torch._C._cuda_attach_out_of_memory_observer(lambda *facts: failures.append(facts))
    for from_pool in kit.empty, streampool.DeviceBuffer:
        torch_features._cache_in_a_dead_mempool(size)
        assert torch.cuda.memory_reserved() >= size
        cache_in_the_pool(from_pool, size)
    assert not failures


def capture_beside_a_full_pool():
    size, graph = torch.cuda.mem_get_info()[0] * 3 // 5, torch.cuda.CUDAGraph()
    cache_in_the_pool(kit.empty, size)
    with torch.cuda.stream(torch.cuda.Stream()):
        graph.capture_begin()  # torch.cuda.graph would empty the cache first
        result = kit.empty(size)[-MIB:].fill_(7)
        graph.capture_end()
    graph.replay()
    assert kit.bytes_in(result) == {7}


@pytest.mark.parametrize(
    "program", [take_turns_with_most_of_the_device, capture_beside_a_full_pool]
)
def test_filling_the_device_takes_the_other_allocators_cache(program):
    apart(program)


# ---- Building, and doing without ----

INSTALL = """
import driver, streampool.torch
streampool.torch.install()
print("installed", streampool.torch.is_installed(), "cuInit", driver.is_initialized())
"""


def test_workers_that_start_at_once_build_once_and_start_no_cuda(tmp_path):
    compiler = tmp_path / "c++"
    compiler.write_text(f'#!/bin/sh\necho "$@" >>{tmp_path}/calls\nexec c++ "$@"\n')
    compiler.chmod(0o700)
    start = functools.partial(
        driver.python, INSTALL, TORCH_EXTENSIONS_DIR=str(tmp_path), CXX=str(compiler)
    )
    with ThreadPoolExecutor(4) as threads:
        outputs = list(threads.map(lambda _: start(), range(4)))
    assert all("installed True cuInit False" in output for output in outputs)
    assert not any("Warning: streampool" in output for output in outputs)
    assert any("streampool: building" in output for output in outputs)
    assert "streampool: building" not in start()
    assert (tmp_path / "calls").read_text().count("install.cpp") == 1


def do_without_the_front_allocator(remedy, version):
    from streampool.torch import install, is_installed

    def set_benchmark():
        torch.backends.cudnn.benchmark = True

    real_version, torch.__version__ = torch.__version__, version or torch.__version__
    with pytest.warns(UserWarning, match=remedy):
        install()
    torch.__version__ = real_version
    assert is_installed()

    tensor = kit.empty(64 * MIB)
    kit.empty(64 * MIB)
    assert torch.cuda.memory_allocated() == torch.accelerator.memory_allocated() == 64 * MIB
    assert torch.cuda.max_memory_allocated() == 128 * MIB
    torch.cuda.reset_peak_memory_stats()
    assert torch.cuda.max_memory_allocated() == 64 * MIB
    assert "Allocated memory" in torch.cuda.memory_summary()
    with pytest.raises(torch.OutOfMemoryError, match="Tried to allocate"):
        kit.empty(1 << 40)
    for lost in (
        set_benchmark,
        torch.cuda.memory_snapshot,
        torch.cuda.memory._record_memory_history,
        torch.cuda.MemPool,
        tensor.untyped_storage()._share_cuda_,
        lambda: torch.cuda.set_per_process_memory_fraction(0.5),
        lambda: torch.autograd.profiler.profile(use_device="cuda", profile_memory=True),
    ):
        with pytest.raises(RuntimeError, match=f"streampool .*{remedy}"):
            lost()
    torch.manual_seed(0)
    return torch_programs.from_pretrained()


@pytest.mark.parametrize(
    ("compiler", "version", "remedy"),
    [("absent++", None, "set CXX"), ("false", None, r"\.log"), ("c++", "2.99", "newer streampool")],
)
def test_the_fallback_keeps_statistics_and_loading(outcomes, tmp_path, compiler, version, remedy):
    program = functools.partial(do_without_the_front_allocator, remedy, version)
    fallen_back = apart(program, False, CXX=compiler, TORCH_EXTENSIONS_DIR=str(tmp_path))
    assert fallen_back.results == outcomes("from_pretrained")[0].results
