"""As much of CuPy's memory management as streampool.cupy touches. Its own pools hold nothing."""

import os
import sys
import threading
import types

DEVICE_BYTES = 80 << 30

_local = threading.local()


class OutOfMemoryError(MemoryError):
    def __init__(self, size, total, limit):
        self._size, self._total, self._limit = size, total, limit


class CUDARuntimeError(RuntimeError):
    def __init__(self, status):
        self.status = status


class UnownedMemory:
    __slots__ = ("_owner", "device_id", "ptr", "size")

    def __init__(self, ptr, size, owner, device_id):
        self.ptr, self.size, self._owner, self.device_id = ptr, size, owner, device_id


class MemoryPointer:
    def __init__(self, mem, offset):
        self.mem, self.ptr = mem, mem.ptr + offset


class MemoryPool:
    __slots__ = ("limit",)

    def __init__(self):
        self.limit = int(os.environ.get("CUPY_GPU_MEMORY_LIMIT", 0))

    def set_limit(self, size=None, fraction=None):
        self.limit = int(size or (fraction or 0) * DEVICE_BYTES)

    def get_limit(self):
        return self.limit

    def free_all_blocks(self, stream=None):
        pass

    def used_bytes(self):
        return 0

    free_bytes = total_bytes = n_free_blocks = used_bytes


class PinnedMemoryPool:
    __slots__ = ()

    def free_all_blocks(self):
        pass


def get_memory_hooks():
    return vars(_local).setdefault("hooks", {})


class MemoryHook:
    name = "MemoryHook"

    def __enter__(self):
        get_memory_hooks()[self.name] = self
        return self

    def __exit__(self, *_):
        del get_memory_hooks()[self.name]


class Stream:
    def __init__(self, ptr=0):
        self.ptr = ptr

    def use(self):
        return self

    __enter__ = use


cuda = sys.modules["cupy.cuda"] = types.SimpleNamespace(
    Memory=lambda size: None,
    MemoryHook=MemoryHook,
    MemoryPointer=MemoryPointer,
    MemoryPool=MemoryPool,
    PinnedMemoryPointer=MemoryPointer,
    PinnedMemoryPool=PinnedMemoryPool,
    Stream=Stream,
    UnownedMemory=UnownedMemory,
    get_current_stream=Stream,
    memory=types.SimpleNamespace(OutOfMemoryError=OutOfMemoryError),
    runtime=types.SimpleNamespace(getDevice=lambda: 0, CUDARuntimeError=CUDARuntimeError),
    set_allocator=lambda allocator: setattr(cuda, "alloc", allocator),
    set_pinned_memory_allocator=lambda allocator: setattr(cuda, "alloc_pinned_memory", allocator),
)
sys.modules["cupy.cuda.memory_hook"] = types.SimpleNamespace(get_memory_hooks=get_memory_hooks)
_pool, _pinned_pool = MemoryPool(), PinnedMemoryPool()


def get_default_memory_pool():
    return _pool


def get_default_pinned_memory_pool():
    return _pinned_pool
