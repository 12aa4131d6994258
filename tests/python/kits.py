"""The same few operations on each kind of array, on its framework's current stream."""

import importlib.util

import numpy
import pytest

import driver
import streampool


class Buffers:
    """streampool's own, which the simulator can serve."""

    module = "streampool"
    slow_seconds = 1.0

    def stream(self):
        return driver.PER_THREAD

    def empty(self, size):
        return streampool.DeviceBuffer(size)

    def address(self, array):
        return array.__cuda_array_interface__["data"][0]

    def size(self, array):
        return array.__cuda_array_interface__["shape"][0]

    def filled(self, size, byte, slowly=False):
        """A slow one holds zeros until its slow kernel has finished."""
        array = self.empty(size)
        if slowly:
            driver.fill(self.address(array), size, 0, self.stream())
            driver.wait(self.stream())
            driver.slow_kernel(self.stream(), self.slow_seconds)
        driver.fill(self.address(array), size, byte, self.stream())
        return array

    def slow_copy(self, array):
        copy = self.empty(self.size(array))
        driver.slow_kernel(self.stream(), self.slow_seconds)
        driver.copy(self.address(copy), self.address(array), self.size(array), self.stream())
        return copy

    def bytes_in(self, array):
        host = numpy.empty(self.size(array), "u1")
        driver.copy(host.ctypes.data, self.address(array), host.size, self.stream())
        driver.wait(self.stream())
        is_uniform = host.size and host.min() == host.max()  # which spares a sort
        return set((host[:1] if is_uniform else numpy.unique(host)).tolist())


class CuPy(Buffers):
    module = "cupy"

    def stream(self):
        import cupy

        return cupy.cuda.get_current_stream().ptr

    def empty(self, size):
        import cupy

        return cupy.empty(size, "u1")


class Torch(Buffers):
    module = "torch"

    def stream(self):
        import torch

        return torch.cuda.current_stream().cuda_stream

    def empty(self, size):
        import torch

        return torch.empty(size, dtype=torch.uint8, device="cuda")


class Numba(Buffers):
    module = "numba"

    def empty(self, size):
        from numba import cuda

        return cuda.device_array(size, "u1")


class Rmm(Buffers):
    module = "rmm"

    def empty(self, size):
        import rmm
        from rmm.pylibrmm.stream import PER_THREAD_DEFAULT_STREAM

        return rmm.DeviceBuffer(size=size, stream=PER_THREAD_DEFAULT_STREAM)


def available(*kinds):
    """Parameters for those that can run here. All but two need the CUDA runtime."""
    return [
        pytest.param(kind(), id=kind.__name__, marks=needs(kind.module))
        for kind in kinds
        if not driver.SIMULATED or kind in (Buffers, Numba)
    ]


def needs(module):
    return pytest.mark.skipif(not importlib.util.find_spec(module), reason=f"no {module}")
