"""What is particular to CuPy, PyTorch and RMM."""

import contextlib
import gc
import io

import numpy
import pytest

import driver
import kits
import streampool
from driver import MIB

pytestmark = pytest.mark.usefixtures("pool")


def installed(name):
    module = pytest.importorskip(name)
    pytest.importorskip(f"streampool.{name}").install()
    return module


@pytest.fixture
def cupy():
    return installed("cupy")


@pytest.fixture
def torch():
    return installed("torch")


@pytest.fixture
def rmm():
    return installed("rmm")


def arena_kinds_with(size):
    return [arena.kind.name for arena in streampool.arenas() if arena.live_bytes >= size]


def test_each_allocates_on_the_callers_stream(cupy, torch):
    size = 777 * MIB
    for stream, kit, kind in [
        (cupy.cuda.Stream.null, kits.CuPy(), "LEGACY"),
        (cupy.cuda.Stream.ptds, kits.CuPy(), "THREAD"),
        (cupy.cuda.Stream(), kits.CuPy(), "STREAM"),
        (torch.cuda.stream(None), kits.Torch(), "LEGACY"),
        (torch.cuda.stream(torch.cuda.Stream()), kits.Torch(), "STREAM"),
    ]:
        with stream:
            array = kit.empty(size)
        assert arena_kinds_with(size) == [kind]
        del array


@pytest.mark.parametrize("kind", ["default", "explicit"])
@pytest.mark.parametrize("kit", [kits.CuPy(), kits.Torch()], ids=["cupy", "torch"])
def test_an_array_that_is_dropped_under_a_side_stream_outlasts_its_work(kit, kind):
    framework = installed(kit.module)

    def new_stream():
        if kit.module == "cupy":
            return framework.cuda.Stream(non_blocking=True)
        return framework.cuda.stream(framework.cuda.Stream())

    driver.load_slow_kernel()
    first, side = new_stream(), new_stream()
    with first if kind == "explicit" else contextlib.nullcontext():
        array = kit.filled(256 * MIB, 1)
        driver.wait(kit.stream())
    with side:
        array = kit.slow_copy(array)
    with new_stream():
        assert kit.bytes_in(kit.filled(256 * MIB, 2)[:MIB]) == {2}
    with side:
        assert kit.bytes_in(array[:MIB]) == {1}


@pytest.mark.parametrize(
    ("module", "kit", "new_stream"),
    [
        ("cupy", "CuPy", "cupy.cuda.Stream(non_blocking=True)"),
        ("torch", "Torch", "torch.cuda.stream(torch.cuda.Stream())"),
    ],
)
def test_a_side_stream_that_allocates_nothing_keeps_its_input_too(module, kit, new_stream):
    """In a new process, since the pool remembers any explicit stream that has allocated."""
    pytest.importorskip(module)
    code = f"""
import {module}, driver, kits, streampool.{module}
streampool.{module}.install()
kit, size = kits.{kit}(), 256 * driver.MIB
source, copy = kit.filled(size, 1), kit.empty(size)
driver.load_slow_kernel()
driver.wait(kit.stream())
side = {new_stream}
with side:
    driver.slow_kernel(kit.stream())
    driver.copy(kit.address(copy), kit.address(source), size, kit.stream())
del source
with {new_stream}:
    other = kit.filled(size, 2)
with side:
    print(kit.bytes_in(copy))
"""
    assert driver.python(code).strip() == "{1}"


def test_cupy_collects_cycles_before_it_gives_up(cupy):
    streampool.configure(max_size=streampool.stats().reserved_bytes + 64 * MIB)
    cycle = [cupy.empty(64 * MIB, "u1")]
    cycle.append(cycle)
    del cycle
    assert cupy.empty(64 * MIB, "u1").nbytes == 64 * MIB


def test_cupys_free_all_blocks_trims_the_pool(cupy):
    cupy.empty(512 * MIB, "u1")
    before = streampool.stats().reserved_bytes
    default_pool = cupy.get_default_memory_pool()
    default_pool.free_all_blocks()
    assert streampool.stats().reserved_bytes <= before - 500 * MIB


def test_cupys_arrays_from_before_install_count_against_the_limit():
    code = """
import contextlib, cupy, streampool.cupy
pool = cupy.get_default_memory_pool()
pool.set_limit(size=4096)
older = cupy.empty(3072, "u1")
streampool.cupy.install()
newer = cupy.empty(1024, "u1")
with contextlib.suppress(MemoryError):
    print(cupy.empty(1, "u1"))
print(pool.used_bytes(), streampool.stats().live_bytes)
del older
older = cupy.empty(3072, "u1")
print(pool.used_bytes(), streampool.stats().live_bytes)
"""
    assert driver.python(code) == "4096 1024\n4096 4096\n"


def test_cupys_line_profiler_sees_the_pools_arrays(cupy):
    from cupy.cuda.memory_hooks import LineProfileHook

    cupy.get_default_memory_pool().free_all_blocks()
    with LineProfileHook() as hook:
        for _ in range(3):
            cupy.empty(MIB, "u1")
    hook.print_report(report := io.StringIO())
    assert report.getvalue().startswith("_root (3.00MB, 1.00MB)")


def test_cupys_pinned_memory_is_pooled_up_to_the_limit(cupy):
    import cupyx

    data = numpy.arange(MIB)
    for _ in range(3):
        assert (cupy.asarray(data).get() == data).all()
    before = streampool.pinned_stats()
    for _ in range(20):
        assert (cupy.asarray(data).get() == data).all()
    assert streampool.pinned_stats().allocations == before.allocations + 20
    assert streampool.pinned_stats().pins <= before.pins + 1
    streampool.configure(pinned_max_size="32MiB")
    large = cupyx.zeros_pinned(64 * MIB, "u1")
    assert cupy.cuda.pinned_memory.is_memory_pinned(large.ctypes.data)
    assert cupy.asarray(numpy.ones(64 * MIB, "u1")).get(out=large).all()
    assert streampool.pinned_stats().pinned_bytes <= 32 * MIB


def test_a_cupy_graph_keeps_its_temporaries(cupy):
    source = cupy.ones(MIB)
    (source + 1) * 2  # compiles the kernels
    with cupy.cuda.Stream() as stream:
        stream.begin_capture()
        result = (source + 1) * 2
        graph = stream.end_capture()
        streampool.trim()
        later = [cupy.zeros(MIB) for _ in range(8)]
        graph.launch()
        assert (result == 4).all()
        assert not any(each.any() for each in later)
    del graph, result
    streampool.trim()
    assert streampool.stats().pending_bytes == 0


def test_dropped_cupy_graphs_leave_nothing_held(cupy):
    source = cupy.ones(16 * MIB, "u1")
    source + 1
    before = streampool.stats()
    with cupy.cuda.Stream() as stream:
        for _ in range(60):
            stream.begin_capture()
            result = source + 1
            graph = stream.end_capture()
            graph.launch()
            stream.synchronize()
            del graph, result
    assert streampool.stats().reserved_bytes <= before.reserved_bytes + 128 * MIB
    streampool.trim()
    assert streampool.stats().pending_bytes == 0


def test_cupy_frees_on_an_explicit_stream_reach_other_streams(cupy):
    before = streampool.stats().reserved_bytes
    for _ in range(12):
        with cupy.cuda.Stream(non_blocking=True) as stream:
            cupy.zeros(128 * MIB, "u1")
        stream.synchronize()
    assert streampool.stats().reserved_bytes <= before + 256 * MIB


def test_cupys_pinned_memory_may_be_dropped_in_a_callback(cupy):
    import cupyx

    before = streampool.pinned_stats().live_bytes
    for stream in cupy.cuda.Stream.null, cupy.cuda.Stream.ptds, cupy.cuda.Stream():
        with stream:
            held = [cupyx.empty_pinned(MIB, "u1")]
        driver.call_back(held.clear, stream.ptr)
        assert streampool.pinned_stats().live_bytes <= before


def test_a_torch_graph_needs_its_peak_and_not_its_sum(torch):
    source = torch.ones(8 * MIB, device="cuda")
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        before = torch.cuda.memory_reserved()
        result = source
        for _ in range(25):
            result = (result + 1) * 1
    graph.replay()
    assert (result == 26).all()
    assert torch.cuda.memory_reserved() <= before + 128 * MIB


def test_torch_has_all_its_memory_again_after_a_failed_capture():
    code = """
import contextlib, torch, streampool.torch
streampool.configure(max_size="256MiB")
streampool.torch.install()
source, graph = torch.ones(4, device="cuda"), torch.cuda.CUDAGraph()
with torch.cuda.stream(torch.cuda.Stream()), contextlib.suppress(RuntimeError):
    graph.capture_begin()
    with contextlib.suppress(RuntimeError):
        (source * 2).sum().item()
    graph.capture_end()
del graph
with contextlib.suppress(RuntimeError):
    source.add_(0)  # which may report the capture's error again
for _ in range(12):
    torch.empty(100 << 20, dtype=torch.uint8, device="cuda")
torch.cuda.empty_cache()
print("pending:", streampool.stats().pending_bytes)
"""
    assert "pending: 0\n" in driver.python(code)


def test_torch_graphs_that_share_a_pool_keep_their_temporaries(torch):
    source = torch.ones(MIB, device="cuda")
    graphs, results = [torch.cuda.CUDAGraph(), torch.cuda.CUDAGraph()], []
    shared = torch.cuda.graph_pool_handle()
    for graph in graphs:
        with torch.cuda.graph(graph, pool=shared):
            results.append((source + 1) * 2)
    del graph, graphs[0]
    torch.cuda.empty_cache()
    later = [torch.zeros(MIB, device="cuda") for _ in range(8)]
    graphs[0].replay()
    assert (results[1] == 4).all()
    assert not any(each.any() for each in later)
    del graphs, results
    torch.cuda.empty_cache()
    assert torch.cuda.memory_snapshot(shared) == []


@pytest.mark.parametrize("recorded", [True, False])
def test_torchs_record_stream_is_what_keeps_a_side_streams_input(torch, recorded):
    kit, side = kits.Torch(), torch.cuda.Stream()
    streampool.configure(max_size=streampool.stats().reserved_bytes + 128 * MIB)
    source = kit.filled(64 * MIB, 1)
    side.wait_stream(torch.cuda.current_stream())
    with torch.cuda.stream(side):
        copy = kit.slow_copy(source)
    if recorded:
        source[5:].record_stream(side)
    del source
    assert kit.bytes_in(kit.filled(64 * MIB, 2)) == {2}
    side.synchronize()
    assert kit.bytes_in(copy) == ({1} if recorded else {2})


def test_torch_trains_as_on_the_host(torch):
    def loss_after_training(device):
        torch.manual_seed(1)
        layers = torch.nn.Conv1d(4, 8, 3), torch.nn.ReLU(), torch.nn.Linear(30, 1)
        model = torch.nn.Sequential(*layers).double().to(device)
        data = torch.randn(16, 4, 32).double().to(device)
        optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
        for _ in range(10):
            optimiser.zero_grad()
            (loss := model(data).square().mean()).backward()
            optimiser.step()
        return loss.item()

    assert loss_after_training("cuda") == pytest.approx(loss_after_training("cpu"))


def test_rmms_buffers_and_cupy_on_rmm_draw_on_the_pool(rmm, cupy):
    from rmm.allocators.cupy import rmm_cupy_allocator

    before = streampool.stats()
    buffer = rmm.DeviceBuffer.to_device(b"\7" * (8 * MIB))
    with cupy.cuda.using_allocator(rmm_cupy_allocator):
        array = cupy.full(16 * MIB, 3, "u1")
    assert isinstance(array.data.mem._owner, rmm.DeviceBuffer)
    assert streampool.stats().live_bytes == before.live_bytes + 24 * MIB
    assert streampool.stats().allocations == before.allocations + 2
    assert set(buffer.tobytes()) | set(array.get().tobytes()) == {3, 7}
    del buffer, array
    assert streampool.stats().live_bytes == before.live_bytes


def test_cupy_and_torch_take_turns_with_four_fifths_of_the_gpu(cupy, torch):
    """In pieces of different sizes, so that neither can simply take over the other's slabs."""
    share = cupy.cuda.Device().mem_info[1] * 4 // 5
    gc.disable()
    try:
        for turn, pieces in enumerate([1, 7, 64, 1, 3, 200], start=1):
            library, byte = (cupy, "u1") if turn % 2 else (torch, torch.uint8)
            where = {"device": "cuda"} if library is torch else {}
            arrays = [
                library.full((share // pieces,), turn, dtype=byte, **where) for _ in range(pieces)
            ]
            assert streampool.stats().live_bytes >= share - pieces
            # CuPy would reduce an array this large on one block of threads, for minutes.
            extremes = [torch.as_tensor(each, device="cuda").aminmax() for each in arrays]
            assert {int(byte) for pair in extremes for byte in pair} == {turn}
            del arrays, extremes
    finally:
        gc.enable()
