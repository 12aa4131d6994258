"""CuPy's device and pinned memory, from the pool."""

import gc
from typing import Any

import cupy
from cupy.cuda import (
    MemoryPointer,
    MemoryPool,
    PinnedMemoryPointer,
    PinnedMemoryPool,
    Stream,
    get_current_stream,
    runtime,
)

from streampool import (
    PER_THREAD_STREAM,
    OutOfMemoryError,
    _memory,
    _native,
    _side_streams,
    pools,
    trim,
)
from streampool import _cupy_accounts as accounts
from streampool import _cupy_hooks as hooks

_CUDA_ERROR_MEMORY_ALLOCATION = 2


def install() -> None:
    """Makes CuPy allocate from the pool, in every thread. Existing arrays stay valid."""
    _native.expect_captures()
    _native.follow_current_stream(lambda: get_current_stream().ptr)
    for method in ("__init__", "__enter__", "use"):  # a stream may be older than this call
        _side_streams.watch(Stream, method, "ptr")
    _convert(accounts.own_pool, _DefaultPool)
    _convert(cupy.get_default_pinned_memory_pool(), _DefaultPinnedPool)
    hooks.watch()
    cupy.cuda.set_allocator(allocate)
    cupy.cuda.set_pinned_memory_allocator(allocate_pinned)


def allocate(size: int, _observed: bool = False) -> MemoryPointer:
    """A CuPy allocator: memory on the current stream. Every array pays for each call made here."""
    if hooks.in_use and not _observed:
        return _allocate_observed(size)
    stream, device = get_current_stream(), runtime.getDevice()
    handle = stream.ptr
    keeper = _keeper(stream) if handle > PER_THREAD_STREAM else None
    account = accounts.by_device.get(device) or accounts.open_account(device)
    try:
        block = account.allocate(size, handle, keeper)
    except OutOfMemoryError:
        block = None
    block = block or _allocate_after_collecting(account, size, handle, keeper)
    try:
        return MemoryPointer(hooks.Memory(block.ptr, size, block, device), 0)
    finally:
        del block  # compute-sanitizer before 2025.4.1 may keep this frame for ever


def allocate_pinned(size: int) -> PinnedMemoryPointer:
    """A CuPy pinned allocator. The memory is reused only after the current stream's work."""
    stream = get_current_stream()
    arguments = (size, stream.ptr, _keeper(stream) if stream.ptr > PER_THREAD_STREAM else None)
    try:
        return PinnedMemoryPointer(_native.allocate_pinned(*arguments), 0)
    except OutOfMemoryError:
        trim()  # pinning takes device memory too
    try:
        return PinnedMemoryPointer(_native.allocate_pinned(*arguments), 0)
    except OutOfMemoryError as error:
        raise runtime.CUDARuntimeError(_CUDA_ERROR_MEMORY_ALLOCATION) from error


def _keeper(stream: Any) -> Any:
    """An explicit stream, if it lasts as long as its object."""
    owned = type(stream) is Stream and getattr(stream, "_foreign_stream_ref", None) is None
    return stream if owned else None


def _allocate_observed(size: int) -> MemoryPointer:
    return hooks.observe(lambda: allocate(size, _observed=True), size)


def _allocate_after_collecting(
    account: _native.Account, size: int, stream: int, keeper: Any
) -> _native.Block:
    """Cycles may hold arrays, and CuPy's own pool may hold memory from before install()."""
    gc.collect()
    accounts.disown_free_bytes()
    try:
        if block := account.allocate(size, stream, keeper):
            return block
    except OutOfMemoryError as error:
        raise _out_of_memory(size) from error
    raise _out_of_memory(size)


def _out_of_memory(size: int) -> MemoryError:
    pool = accounts.own_pool
    facts = hooks.rounded(size), pool.total_bytes(), pool.get_limit()
    error: MemoryError = cupy.cuda.memory.OutOfMemoryError(*facts)
    return error


class _DefaultPool(MemoryPool):
    """What CuPy's default pool becomes. It answers for its own memory and for CuPy's account."""

    __slots__ = ()
    malloc = staticmethod(allocate)

    def used_bytes(self) -> int:
        return int(super().used_bytes()) + accounts.used_bytes()

    def free_bytes(self) -> int:
        return int(super().free_bytes()) + accounts.free_bytes()

    def total_bytes(self) -> int:
        return self.used_bytes() + self.free_bytes()

    def n_free_blocks(self) -> int:
        """The account's free memory counts as one block."""
        return int(super().n_free_blocks()) + bool(accounts.free_bytes())

    def set_limit(self, size: int | None = None, fraction: float | None = None) -> None:
        super().set_limit(size, fraction)
        accounts.follow_limit()

    def free_all_blocks(self, stream: Any = None) -> None:
        """Trims the pool too. Programs call this freely, so it starts no CUDA context itself."""
        accounts.disown_free_bytes(stream)
        if any(each.device == runtime.getDevice() for each in pools()):
            trim()


class _DefaultPinnedPool(PinnedMemoryPool):
    """What CuPy's default pinned pool becomes."""

    __slots__ = ()
    malloc = staticmethod(allocate_pinned)

    def free_all_blocks(self) -> None:
        super().free_all_blocks()
        _memory.trim_pinned()


def _convert(pool: Any, subclass: type) -> None:
    """Changes the class of the object itself, since a program may hold that object already."""
    layout = ("__basicsize__", "__dictoffset__", "__weakrefoffset__")
    if not gc.is_tracked(pool) or any(
        getattr(subclass, fact) != getattr(type(pool), fact) for fact in layout
    ):
        raise RuntimeError(f"streampool cannot take over CuPy's default pool, a {type(pool)}")
    _native.set_class(pool, subclass)
