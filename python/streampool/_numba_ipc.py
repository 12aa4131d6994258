"""Numba's IPC handle for an array on pages, for which the driver has no handle."""

from ctypes import byref, c_void_p, create_string_buffer
from typing import Any, Self

from numba.cuda.cudadrv import driver

from streampool import _slabs
from streampool._library import checked, core

_TOKEN_SIZE = 64

_export = checked(core, "ipc_export", c_void_p, c_void_p)
_import = checked(core, "ipc_import", c_void_p, c_void_p)
_close = checked(core, "ipc_close", c_void_p)


def device_pointer(address: int) -> Any:
    """numba-cuda calls the driver through cuda-python. Numba's built-in numba.cuda uses ctypes."""
    uses_bindings = getattr(driver, "USE_NV_BINDING", True)
    return (
        driver.binding.CUdeviceptr(address)
        if uses_bindings
        else driver.drvapi.cu_device_ptr(address)
    )


class PagedIpcHandle(driver.IpcHandle):
    """It carries one of streampool's tokens, so the process that opens it imports streampool."""

    def __init__(self, token: bytes, size: int, base: Any = None) -> None:
        self.base, self.size = base, size  # the base keeps the exporter's array alive
        self._token = token
        self._address = c_void_p()

    @classmethod
    def of(cls, memory: Any) -> Self:
        token = create_string_buffer(_TOKEN_SIZE)
        _export(token, driver.device_pointer(memory))
        return cls(token.raw, memory.size, memory)

    @property
    def handle(self) -> Any:
        raise _slabs.raw_handle_error("pickle the object that get_ipc_handle() returned")

    def open(self, context: Any) -> Any:
        if self._address:
            raise ValueError("IpcHandle is already opened")
        _import(byref(self._address), self._token)
        return driver.MemoryPointer(context, device_pointer(self._address.value or 0), self.size)

    open_direct = open_staged = open

    def close(self) -> None:
        if not self._address:
            raise ValueError("IpcHandle not opened")
        _close(self._address)
        self._address = c_void_p()

    def __reduce__(self) -> Any:
        return type(self), (self._token, self.size)
