"""A pluggable allocator, for where the full one cannot be built.

PyTorch keeps no statistics for a pluggable allocator, so those are answered from the pool's own.
Each other feature that PyTorch would lose raises an error that says how to get it back.
"""

import collections
import ctypes
from collections.abc import Callable
from typing import Any, NoReturn

import torch

from streampool import pools, reset_peaks
from streampool.torch._build import hooks_path

_HOOKS = {
    "set_record_stream_fn": "sp_torch_record_stream",
    "set_reset_fn": "sp_torch_empty_cache",
}

# The functions of torch._C behind each feature that is lost.
_LOST = {
    "memory snapshots": ["_cuda_memorySnapshot"],
    "the memory history": ["_cuda_record_memory_history", "_cuda_record_memory_history_legacy"],
    "the memory fraction": ["_cuda_setMemoryFraction", "_cuda_getMemoryFraction"],
    "out-of-memory observers": ["_cuda_attach_out_of_memory_observer"],
    "the graphs of torch.compile": [
        "_cuda_beginAllocateCurrentThreadToPool",
        "_cuda_getCheckpointState",
    ],
}

# The keys of torch.cuda.memory_stats() that the pool has no figure for.
_UNKNOWN_STATS = "segment", "inactive_split", "inactive_split_bytes"
_UNKNOWN_COUNTS = "num_alloc_retries", "num_sync_all_streams", "num_oom_rejections"


def install(obstacle: str) -> Callable[[], bool]:
    """Returns a function that says whether this is still PyTorch's allocator."""
    _refuse_lost_features(obstacle)
    _answer_for_statistics()
    hooks = ctypes.CDLL(hooks_path())
    ours = torch.cuda.CUDAPluggableAllocator(hooks_path(), "sp_torch_allocate", "sp_torch_free")
    for setter, hook in _HOOKS.items():
        getattr(ours.allocator(), setter)(ctypes.cast(hooks[hook], ctypes.c_void_p).value)
    torch.cuda.change_current_allocator(ours)
    return lambda: torch._C._cuda_getAllocator() is ours.allocator()


# ---- What is lost ----


def _refuse_lost_features(obstacle: str) -> None:
    def refusal(feature: str) -> Callable[..., NoReturn]:
        def refuse(*_: object, **__: object) -> NoReturn:
            raise RuntimeError(f"streampool cannot give PyTorch {feature}: {obstacle}")

        return refuse

    _refuse_cudnn_benchmark(refusal("cudnn.benchmark"))
    _refuse_memory_profiles(refusal("a profile of device memory"))
    for feature, names in _LOST.items():
        for name in names:
            setattr(torch._C, name, refusal(feature))
    torch.cuda.MemPool.__init__ = refusal("a MemPool")
    for name in "_share_cuda_", "_new_shared_cuda":
        setattr(torch.UntypedStorage, name, refusal("tensors that processes share"))


def _refuse_cudnn_benchmark(refuse: Callable[[], NoReturn]) -> None:
    set_benchmark = torch._C._set_cudnn_benchmark

    def set_unless_on(on: bool) -> None:
        if on:
            refuse()
        set_benchmark(on)

    set_unless_on(torch.backends.cudnn.benchmark)
    torch._C._set_cudnn_benchmark = set_unless_on
    vars(type(torch.backends.cudnn))["benchmark"].setter = set_unless_on


def _refuse_memory_profiles(refuse: Callable[[], NoReturn]) -> None:
    create = torch.autograd.profiler.profile.__init__

    def create_unless_of_memory(profile: Any, /, *arguments: Any, **keywords: Any) -> None:
        create(profile, *arguments, **keywords)
        if getattr(profile, "profile_memory", False) and profile.use_device == "cuda":
            refuse()

    torch.autograd.profiler.profile.__init__ = create_unless_of_memory


# ---- Statistics, which count every library's blocks in the pool ----


def _answer_for_statistics() -> None:
    torch._C._cuda_memoryStats = torch._C._accelerator_getDeviceStats = _memory_stats
    torch._C._cuda_resetPeakMemoryStats = torch._C._accelerator_resetPeakStats = _reset_peaks
    torch._C._cuda_resetAccumulatedMemoryStats = _reset_accumulated
    torch._C._accelerator_resetAccumulatedStats = _reset_accumulated
    torch._C._accelerator_isAllocatorInitialized = torch.cuda.is_initialized
    torch._C._accelerator_emptyCache = torch._C._cuda_emptyCache


_counts_at_reset: dict[int, collections.Counter[str]] = {}


def _pool_stats(device: int) -> collections.Counter[str]:
    """All zeros for a device that has no pool."""
    pool = next((each for each in reversed(pools()) if each.device == device), None)
    return collections.Counter(vars(pool) if pool else {})


def _stat(current: int = 0, peak: int = 0, allocated: int = 0, freed: int = 0) -> dict[str, int]:
    return {"current": current, "peak": peak, "allocated": allocated, "freed": freed}


def _by_size(stat: dict[str, int]) -> dict[str, dict[str, int]]:
    return {"all": stat, "small_pool": _stat(), "large_pool": stat}


def _memory_stats(device: int) -> dict[str, Any]:
    pool = _pool_stats(device)
    since = pool - _counts_at_reset.get(device, collections.Counter())
    blocks = pool["allocations"] - pool["frees"]
    counts = _by_size(_stat(blocks, blocks, since["allocations"], since["frees"]))
    live = _by_size(_stat(pool["live_bytes"], pool["peak_live_bytes"]))
    return {
        **dict.fromkeys(("allocation", "active"), counts),
        **dict.fromkeys(("allocated_bytes", "active_bytes", "requested_bytes"), live),
        "reserved_bytes": _by_size(_stat(pool["reserved_bytes"], pool["peak_reserved_bytes"])),
        "num_ooms": since["failed_allocations"],
        "num_device_alloc": since["slabs_taken"],
        "num_device_free": since["slabs_returned"],
        "max_split_size": -1,
        **dict.fromkeys(("oversize_allocations", "oversize_segments"), _stat()),
        **dict.fromkeys(_UNKNOWN_STATS, _by_size(_stat())),
        **dict.fromkeys(_UNKNOWN_COUNTS, 0),
    }


def _reset_peaks(device: int) -> None:
    if _pool_stats(device):
        with torch.cuda.device(device):
            reset_peaks()


def _reset_accumulated(device: int) -> None:
    _counts_at_reset[device] = _pool_stats(device)
