"""Blocks of the pool, for code that uses no framework's allocator or several streams."""

import operator
from ctypes import byref, c_int, c_size_t, c_void_p
from typing import Any, Self

from streampool import _native
from streampool._library import checked, core, function

LEGACY_STREAM = 1
"""cudaStreamLegacy: it takes turns with every thread's default stream."""

PER_THREAD_STREAM = 2
"""cudaStreamPerThread: the default stream of whichever thread uses it."""

_query = checked(core, "query", c_void_p, c_void_p, c_void_p)
_find = function(core, "query", c_int, c_void_p, c_void_p, c_void_p, brief=True)
record_block_use = checked(core, "record_use", c_void_p, c_void_p)
trim_device = checked(core, "trim", c_size_t)
trim_pinned = checked(core, "host_trim")


class DeviceBuffer:
    """Device bytes on this thread's default stream, which any CUDA array library can wrap."""

    def __init__(self, size: int) -> None:
        self._block = _native.allocate(size, PER_THREAD_STREAM)

    @classmethod
    def from_host(cls, data: Any) -> Self:
        """A copy of a contiguous bytes-like object. Any stream may use it at once."""
        view = memoryview(data)
        buffer = cls(view.nbytes)
        _native.copy(buffer.ptr, _native.address_of(view), view.nbytes, PER_THREAD_STREAM)
        return buffer

    def to_host(self, stream: Any = PER_THREAD_STREAM) -> bytearray:
        """A copy, made after the work that is queued on `stream`."""
        data = bytearray(self.nbytes)
        _native.copy(
            _native.address_of(memoryview(data)), self.ptr, self.nbytes, _handle_of(stream)
        )
        return data

    @property
    def ptr(self) -> int:
        return self._block.ptr

    @property
    def nbytes(self) -> int:
        return self._block.size

    @property
    def __cuda_array_interface__(self) -> dict[str, Any]:
        return {"shape": (self.nbytes,), "typestr": "|u1", "data": (self.ptr, False), "version": 2}

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self).from_host, (self.to_host(),)

    def __repr__(self) -> str:
        return f"<streampool.DeviceBuffer of {self.nbytes} bytes at {self.ptr:#x}>"


def _handle_of(stream: Any) -> int:
    if hasattr(stream, "__cuda_stream__"):
        return int(stream.__cuda_stream__()[1])
    for attribute in ("ptr", "cuda_stream"):
        if hasattr(stream, attribute):
            return int(getattr(stream, attribute))
    return operator.index(stream)


def find_block(address: int) -> tuple[int, int] | None:
    """The start and the size of the pool's live block that contains the address."""
    start, size = c_void_p(), c_size_t()
    return None if _find(address, byref(start), byref(size)) else (start.value or 0, size.value)


def record_use(array: Any, stream: Any) -> None:
    """Declares that `stream` also uses a pooled array, as PyTorch's record_stream does.

    Once the array is dropped, its memory is not reused before that stream's work has finished.
    """
    if address := array.__cuda_array_interface__["data"][0]:
        block = c_void_p()
        _query(address, byref(block), None)
        record_block_use(block, _handle_of(stream))


def trim(keep: int = 0) -> None:
    """Waits for the current context, and returns idle memory beyond `keep` bytes to the driver.

    Idle pinned memory is unpinned as well.
    """
    if operator.index(keep) < 0:
        raise ValueError(f"keep cannot be negative: {keep}")
    trim_device(min(keep, c_size_t(-1).value))
    trim_pinned()
