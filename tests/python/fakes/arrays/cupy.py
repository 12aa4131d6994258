"""As much of CuPy's arrays as a spill and a rechunk touch, in the pool on the simulated driver.

The simulator's device memory is the host's, so NumPy stands in for the kernels.
"""

import contextlib
import ctypes
import dataclasses
import math
import types

import numpy

import driver
from streampool import DeviceBuffer


@dataclasses.dataclass
class MemoryPointer:
    buffer: DeviceBuffer
    ptr: int
    device_id = 0

    def __add__(self, offset):
        return MemoryPointer(self.buffer, self.ptr + offset)


def _alloc(size):
    buffer = DeviceBuffer(size)
    return MemoryPointer(buffer, buffer.ptr)


class ndarray:
    def __init__(self, shape, dtype, memptr, strides=None):
        buffer = memptr.buffer
        memory = (ctypes.c_char * buffer.nbytes).from_address(buffer.ptr)
        self._host = numpy.ndarray(shape, dtype, memory, memptr.ptr - buffer.ptr, strides)
        self.data = memptr

    def __getattr__(self, name):
        if name not in ("shape", "strides", "dtype", "size", "itemsize", "nbytes", "flags", "ndim"):
            raise AttributeError(name)
        return getattr(self._host, name)

    @property
    def __cuda_array_interface__(self):
        return self._host.__array_interface__ | {"data": (self.data.ptr, False)}

    def __reduce__(self):
        return asarray, (self.get(),)

    def _view(self, host):
        offset = host.ctypes.data - self.data.ptr if host.size else 0
        return ndarray(host.shape, host.dtype, self.data + offset, host.strides)

    @property
    def T(self):
        return self._view(self._host.T)

    def __getitem__(self, index):
        return self._view(self._host[index])

    def __setitem__(self, index, other):
        driver.wait()
        self._host[index] = other._host if isinstance(other, ndarray) else other

    def get(self):
        driver.wait()
        return self._host.copy()

    def copy(self):
        return asarray(self.get())


def empty(shape, dtype):
    return ndarray(shape, dtype, _alloc(math.prod(shape) * numpy.dtype(dtype).itemsize))


def asarray(data):
    if isinstance(data, DeviceBuffer):
        return ndarray(data.nbytes, "u1", MemoryPointer(data, data.ptr))
    array = empty(data.shape, data.dtype)
    array[...] = data
    return array


def concatenate(arrays, axis=0):
    return asarray(numpy.concatenate([each.get() for each in arrays], axis))


def __getattr__(name):
    """Dask registers these for CuPy's arrays, and the tests call none of them."""
    if name not in ("take", "tensordot"):
        raise AttributeError(name)
    return object()


_nothing = contextlib.nullcontext()
cuda = types.SimpleNamespace(
    alloc=_alloc,
    Device=lambda _: _nothing,
    Stream=types.SimpleNamespace(ptds=_nothing, from_external=lambda _: _nothing),
    get_current_stream=lambda: types.SimpleNamespace(ptr=0),
    runtime=types.SimpleNamespace(getDeviceCount=lambda: 0),
)
