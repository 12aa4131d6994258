"""CuPy's device and pinned memory, from the pool."""

import contextlib
import gc
from typing import Any

import cupy
from cupy.cuda import (
    MemoryPointer,
    MemoryPool,
    PinnedMemoryPointer,
    Stream,
    UnownedMemory,
    get_current_stream,
    runtime,
)

from streampool import PER_THREAD_STREAM, OutOfMemoryError, _native, pools, stats, trim

_CUDA_ERROR_MEMORY_ALLOCATION = 2

_anchors: dict[int, Any] = {}


class _DefaultPool(MemoryPool):
    """Stands in for CuPy's default pool, whose methods cannot be replaced, and passes calls on."""

    def __init__(self, own: Any) -> None:
        super().__init__()
        self.own = own

    def __getattribute__(self, name: str) -> Any:
        passes = name not in ("own", "free_all_blocks") and not name.startswith("_")
        return getattr(self.own, name) if passes else super().__getattribute__(name)

    def free_all_blocks(self, stream: Any = None) -> None:
        """Trims the pool too. Programs call this freely, so it starts no CUDA context itself."""
        self.own.free_all_blocks(stream)
        if any(each.device == runtime.getDevice() for each in pools()):
            trim()


def install() -> None:
    """Makes CuPy allocate from the pool, in every thread. Existing arrays stay valid."""
    _native.expect_captures()
    cupy.cuda.set_allocator(allocate)
    cupy.cuda.set_pinned_memory_allocator(allocate_pinned)
    if not isinstance(cupy.get_default_memory_pool(), _DefaultPool):
        cupy._default_memory_pool = _DefaultPool(cupy.get_default_memory_pool())


def allocate(size: int) -> MemoryPointer:
    """A CuPy allocator: memory on the current stream."""
    stream = get_current_stream()
    arguments = (size, stream.ptr, _keeper(stream))
    try:
        block = _native.allocate(*arguments)
    except OutOfMemoryError:
        block = None
    block = block or _allocate_after_collecting(*arguments)
    device = runtime.getDevice()
    if device not in _anchors:
        _anchor(device)
    return MemoryPointer(UnownedMemory(block.ptr, size, block, device), 0)


def allocate_pinned(size: int) -> PinnedMemoryPointer:
    """A CuPy pinned allocator. The memory is reused only after the current stream's work."""
    stream = get_current_stream()
    try:
        return PinnedMemoryPointer(_native.allocate_pinned(size, stream.ptr, _keeper(stream)), 0)
    except OutOfMemoryError as error:
        raise runtime.CUDARuntimeError(_CUDA_ERROR_MEMORY_ALLOCATION) from error


def _anchor(device: int) -> None:
    """Keeps the driver's page for small allocations mapped, as CuPy's own pool happens to.

    cuRAND and other libraries call cudaMalloc themselves. With no small block left beside theirs,
    each such call maps that page and each free unmaps it, which takes several times as long.
    """
    _anchors[device] = None
    with contextlib.suppress(runtime.CUDARuntimeError):
        _anchors[device] = cupy.cuda.Memory(1)


def _keeper(stream: Any) -> Any:
    """The stream, if it is an explicit one that lasts as long as its object."""
    if stream.ptr <= PER_THREAD_STREAM or type(stream) is not Stream:
        return None
    return stream if getattr(stream, "_foreign_stream_ref", None) is None else None


def _allocate_after_collecting(size: int, stream: int, keeper: Any) -> _native.Block:
    """Cycles may hold arrays, and CuPy's own pool may hold memory from before install()."""
    gc.collect()
    default_pool = cupy.get_default_memory_pool()
    getattr(default_pool, "own", default_pool).free_all_blocks()
    try:
        return _native.allocate(size, stream, keeper)
    except OutOfMemoryError as error:
        raise cupy.cuda.memory.OutOfMemoryError(size, stats().live_bytes) from error
