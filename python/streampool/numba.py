"""Numba's device memory, from the pool.

NUMBA_CUDA_MEMORY_MANAGER=streampool.numba does the same as install().
"""

import weakref
from typing import Any

from numba import cuda
from numba.cuda.cudadrv import driver

from streampool import OutOfMemoryError, _native
from streampool._numba_ipc import device_pointer

_CUDA_ERROR_OUT_OF_MEMORY = 2


class MemoryManager(cuda.GetIpcHandleMixin, cuda.HostOnlyCUDAMemoryManager):
    """Numba tells it no stream, so a block suits every stream, and its free follows them all."""

    interface_version = 1

    def initialize(self) -> None:
        if not self.deallocations.memory_capacity:
            self.deallocations.memory_capacity = self.get_memory_info().total

    def memalloc(self, size: int) -> Any:
        blocks = [self._attempt_allocation(lambda: _allocate(size))]
        address, allocations = blocks[0].ptr, self.allocations

        def release() -> None:
            if address in allocations:
                del allocations[address]
            blocks.clear()

        memory = driver.AutoFreePointer(
            weakref.proxy(self.context), device_pointer(address), size, finalizer=release
        )
        allocations[address] = memory  # so that a reset of the context frees it in time
        return memory.own()

    def get_memory_info(self) -> Any:
        return cuda.MemoryInfo(*_native.memory_info())


_numba_memory_manager = MemoryManager


def install() -> None:
    """Makes Numba allocate from the pool. Call it before Numba first uses CUDA."""
    if any(not isinstance(manager, MemoryManager) for manager in managers_in_use()):
        raise RuntimeError("call streampool.numba.install() before Numba first uses CUDA")
    cuda.set_memory_manager(MemoryManager)


def managers_in_use() -> list[Any]:
    """Those of the contexts that Numba has used. This does not start CUDA."""
    devices = driver.driver.devices.values() if driver.driver.is_initialized else []
    return [each.primary_context.memory_manager for each in devices if each.primary_context]


def _allocate(size: int) -> _native.Block:
    try:
        return _native.allocate_for_any_stream(max(size, 1))  # each needs an address of its own
    except OutOfMemoryError as error:
        raise driver.CudaAPIError(_CUDA_ERROR_OUT_OF_MEMORY, str(error)) from error
