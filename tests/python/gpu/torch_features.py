"""Each feature of PyTorch's allocator in use. Each function asserts, and returns what it saw."""

import contextlib
import re
import threading

import pytest
import torch

import driver
import kits
from driver import MIB

kit = kits.Torch()


def _allow(size):
    torch.cuda.set_per_process_memory_fraction(size / torch.cuda.mem_get_info()[1])


def _cache_in_a_dead_mempool(size):
    """PyTorch empties a MemPool as it dies, but cannot return a tensor that outlives the pool."""
    mempool = torch.cuda.MemPool()
    with torch.cuda.use_mem_pool(mempool):
        tensor = kit.empty(size)
    del mempool, tensor


# ---- Statistics ----


def statistics():
    def look():
        stats = torch.cuda.memory_stats()
        assert stats.items() >= torch.accelerator.memory_stats().items()
        assert torch.cuda.max_memory_reserved() >= torch.cuda.max_memory_allocated()
        assert torch.cuda.memory_reserved() >= torch.cuda.memory_allocated()
        kinds = "allocation", "allocated_bytes", "active", "active_bytes", "requested_bytes"
        seen.extend(f"{k} {v}" for k, v in stats.items() if k.split(".")[0] in kinds)

    seen, mempool = [], torch.cuda.MemPool()
    held = [kit.empty(size) for size in (0, 1, 70_000, MIB, 64 * MIB)]
    look()
    with torch.cuda.use_mem_pool(mempool):
        held.append(kit.empty(32 * MIB))
    held.append(kit.empty(16 * MIB))
    del held[-3:]
    held.append(kit.empty(64 * MIB))
    look()
    assert torch.accelerator.max_memory_allocated() // MIB == 113
    for reset in (
        torch.accelerator.reset_peak_memory_stats,
        torch.cuda.reset_accumulated_memory_stats,
    ):
        reset()
        look()
    assert "Allocated memory" in torch.cuda.memory_summary()
    del held, mempool
    torch.accelerator.empty_cache()
    assert torch.cuda.memory_reserved() == 0
    return [*seen, *torch.cuda.memory_stats()]


def profiler():
    kit.empty(1)
    with torch.profiler.profile(profile_memory=True) as profile:
        kit.empty(64 * MIB)
    usage = {event.key: event.self_device_memory_usage for event in profile.key_averages()}
    assert usage["aten::empty"] == 64 * MIB
    return [usage["[memory]"]]


def snapshots_and_history():
    kit.empty(1)
    torch.cuda.memory._record_memory_history(stacks="python")
    torch.cuda.memory._set_memory_metadata("mine")
    mempool = torch.cuda.MemPool()
    kept = kit.empty(32 * MIB)
    with torch.cuda.use_mem_pool(mempool):
        kit.empty(20 * MIB)
    kit.empty(64 * MIB)
    torch.cuda.empty_cache()
    snapshot = torch.cuda.memory._snapshot()

    segments, trace = snapshot["segments"], snapshot["device_traces"][0]
    assert sum(each["total_size"] for each in segments) == torch.cuda.memory_reserved()
    blocks = [block for segment in segments for block in segment["blocks"]]
    assert sum(block["size"] for block in blocks) == torch.cuda.memory_reserved()
    (block,) = (block for block in blocks if block["state"] == "active_allocated")
    assert block["address"] == kept.data_ptr()
    assert "snapshots_and_history" in [frame["name"] for frame in block["frames"]]
    assert [each["total_size"] for each in mempool.snapshot()] == [20 * MIB]
    assert {"segment_free", "segment_unmap"} & {entry["action"] for entry in trace}
    assert "<html" in torch.cuda._memory_viz.trace_plot(snapshot)

    torch.cuda.memory._record_memory_history(max_entries=3, clear_history=True)
    for _ in range(5):
        kit.empty(1)
    assert len(torch.cuda.memory._snapshot()["device_traces"][0]) == 3
    torch.cuda.memory._record_memory_history(None)
    assert torch.cuda.memory._snapshot()["device_traces"][0] == []
    return sorted(
        f"{entry['action']} {entry['size']} {entry['user_metadata']} {bool(entry['frames'])}"
        for entry in trace
        if not entry["action"].startswith("segment")
    )


# ---- Limits ----


def running_out():
    observed = []
    kept = kit.empty(64 * MIB)
    torch._C._cuda_attach_out_of_memory_observer(lambda *facts: observed.extend(facts[:3]))
    torch.cuda.memory._record_memory_history()
    with pytest.raises(torch.OutOfMemoryError) as caught:
        kit.empty(1 << 40)
    words = (
        r"(CUDA out of memory. Tried to allocate .* total capacity of .*) of which .* is free.*"
        r"(Of the allocated memory .* is allocated by PyTorch), and .* but unallocated"
    )
    actions = [entry["action"] for entry in torch.cuda.memory._snapshot()["device_traces"][0]]
    assert torch.cuda.memory_stats()["num_ooms"] == actions.count("oom") == 1
    del kept
    return [*re.match(words, str(caught.value)).groups(), *observed]


def memory_fraction():
    """It bounds ordinary memory and a MemPool's together, and the cache of either gives way."""
    _allow(300 * MIB)
    mempool = torch.cuda.MemPool()
    for first, second in (None, None), (None, mempool), (mempool, None):
        with torch.cuda.use_mem_pool(first) if first else contextlib.nullcontext():
            kept = kit.empty(200 * MIB)
        with (
            torch.cuda.use_mem_pool(second) if second else contextlib.nullcontext(),
            pytest.raises(torch.OutOfMemoryError, match=r"300\.00 MiB allowed"),
        ):
            kit.empty(200 * MIB)
        del kept
        torch.cuda.empty_cache()
    del mempool, first, second
    _cache_in_a_dead_mempool(200 * MIB)
    for size in range(200, 290, 10):
        kit.empty(size * MIB)
        assert torch.cuda.memory_reserved() <= 300 * MIB
    return [torch.cuda.get_per_process_memory_fraction()]


def a_mempool_that_lends():
    _allow(300 * MIB)
    mempool = torch.cuda.MemPool(use_on_oom=True)
    with torch.cuda.use_mem_pool(mempool):
        address = kit.empty(200 * MIB).data_ptr()
    assert kit.empty(200 * MIB).data_ptr() == address
    return [kit.empty(MIB).numel()]


# ---- Streams ----


def record_stream():
    """The same tensor size comes round again at once, so only the record protects the source."""
    mempool, side = torch.cuda.MemPool(), torch.cuda.Stream()
    driver.load_slow_kernel()
    for place in contextlib.nullcontext, lambda: torch.cuda.use_mem_pool(mempool):
        with place():
            source = kit.filled(32 * MIB, 1)
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            copy = kit.slow_copy(source)
        source.record_stream(side)
        del source
        with place():
            assert kit.bytes_in(kit.filled(32 * MIB, 2)) == {2}
        side.synchronize()
        assert kit.bytes_in(copy) == {1}
    return []


def recorded_blocks_of_a_mempool_are_reused():
    mempool, side = torch.cuda.MemPool(), torch.cuda.Stream()
    for _ in range(20):
        with torch.cuda.use_mem_pool(mempool):
            kit.empty(32 * MIB).record_stream(side)
        kit.empty(1)
        torch.cuda.synchronize()
    assert len(mempool.snapshot()) <= 2
    return []


def threads():
    def churn():
        with torch.cuda.stream(torch.cuda.Stream()):
            for size in range(1, 2000):
                held.append(kit.empty(size * 700))
                held.pop(0)

    held = []
    workers = [threading.Thread(target=churn) for _ in range(4)]
    for worker in workers:
        worker.start()
    for worker in workers:
        worker.join()
    stats = torch.cuda.memory_stats()
    return [stats["allocation.all.freed"], stats["allocated_bytes.all.current"]]


# ---- Raw memory, and other processes ----


def raw_memory_and_no_caching():
    address = torch.cuda.caching_allocator_alloc(32 * MIB)
    tensor = kit.empty(16 * MIB)
    seen = [torch.cuda.memory_allocated()]
    torch.cuda.caching_allocator_delete(address)
    torch.cuda.memory.caching_allocator_enable(False)
    uncached = kit.filled(MIB, 7)
    del tensor
    torch.cuda.memory.caching_allocator_enable(True)
    return [*seen, torch.cuda.memory_allocated(), *kit.bytes_in(uncached)]


def _overwrite_shared(connection):
    """The other process, which has installed nothing and has already started CUDA."""
    own = kit.filled(MIB, 3)
    tensors = connection.recv()
    seen = [byte for tensor in [own, *tensors] for byte in kit.bytes_in(tensor)]
    for tensor in tensors:
        driver.fill(tensor.data_ptr(), tensor.numel(), 9, kit.stream())
    torch.cuda.synchronize()
    connection.send(seen)
    connection.recv()
    del tensors, tensor
    connection.send(torch.cuda.memory_allocated())


def sharing_with_another_process():
    context = torch.multiprocessing.get_context("spawn")
    ours, theirs = context.Pipe()
    child = context.Process(target=_overwrite_shared, args=[theirs], daemon=True)
    child.start()
    theirs.close()
    mempool = torch.cuda.MemPool()
    neighbour, tensors = kit.filled(1024, 4), [kit.filled(1024, 5), kit.filled(64 * MIB, 6)]
    with torch.cuda.use_mem_pool(mempool):
        tensors.append(kit.filled(MIB, 7))
    ours.send(tensors)
    assert ours.recv() == [3, 5, 6, 7]
    assert [kit.bytes_in(each) for each in (neighbour, *tensors)] == [{4}, {9}, {9}, {9}]
    tensors.clear()
    seen = [torch.cuda.memory_allocated()]  # the other process still has them
    ours.send(None)
    seen.append(ours.recv())
    child.join()
    torch.cuda.ipc_collect()
    return [*seen, torch.cuda.memory_allocated(), child.exitcode]
