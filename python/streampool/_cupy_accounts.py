"""CuPy's share of the pool on the current device, counted and limited as CuPy's own pool would.

CuPy's own pool still holds the arrays from before install(). It also keeps the limit, and so checks
each new one and reads CUPY_GPU_MEMORY_LIMIT. MemoryPool's methods reach it here, past our subclass.
"""

import contextlib
from typing import Any

import cupy
from cupy.cuda import MemoryPool, runtime

from streampool import pools
from streampool._native import Account

_UNLIMITED = 2**64 - 1

own_pool = cupy.get_default_memory_pool()
by_device: dict[int, Account] = {}
"""A device's account is opened by its first allocation."""

_anchors: list[Any] = []


def open_account(device: int) -> Account:
    account = Account()
    account.limit = _room()
    _anchor()
    return by_device.setdefault(device, account)


def _anchor() -> None:
    """Keeps the driver's page for small allocations mapped, as CuPy's own pool happens to.

    cuRAND and other libraries call cudaMalloc themselves. With no small block left beside theirs,
    each such call maps that page and each free unmaps it, which takes several times as long.
    """
    with contextlib.suppress(runtime.CUDARuntimeError):
        _anchors.append(cupy.cuda.Memory(1))


def _current() -> Account:
    """An empty one stands in until the device has its own."""
    return by_device.get(runtime.getDevice()) or Account()


def _room() -> int:
    """What the limit leaves beside the memory of CuPy's own pool."""
    limit: int = own_pool.get_limit()
    return max(limit - int(MemoryPool.total_bytes(own_pool)), 0) if limit else _UNLIMITED


def follow_limit() -> None:
    _current().limit = _room()


def used_bytes() -> int:
    return _current().used


def free_bytes() -> int:
    """What CuPy has freed and could have again. The pool may have reused or returned some."""
    account, device = _current(), runtime.getDevice()
    spare = sum(each.reserved_bytes - each.live_bytes for each in pools() if each.device == device)
    return max(min(account.peak - account.used, spare), 0)


def disown_free_bytes(stream: Any = None) -> None:
    """Empties CuPy's own cache, and stops counting the pool's free memory as CuPy's."""
    MemoryPool.free_all_blocks(own_pool, stream)
    account = _current()
    account.peak = account.used
    follow_limit()
