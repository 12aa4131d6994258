"""Makes Numba see a pooled array's block, and not its slab.

That holds under any memory manager, and for the arrays of other frameworks that Numba wraps.
"""

import functools
import importlib
import sys
from collections.abc import Callable
from typing import Any

from _streampool_hosts import after_import
from streampool import _native, _slabs

_DRIVER = "numba.cuda.cudadrv.driver"
_RMM_MANAGER = "rmm.allocators.numba"


def install() -> None:
    after_import("numba.cuda", _guard_numba)
    after_import(_RMM_MANAGER, lambda: _guard_handles(_RMM_MANAGER, "RMMNumbaManager"))


def _guard_numba() -> None:
    if _DRIVER in sys.modules:
        _slabs.guard(_DRIVER, "device_extents", _get_extents)  # device_memory_size calls it too
        _guard_handles(_DRIVER, "Context")
        _guard_handles(_DRIVER, "GetIpcHandleMixin")


def _block_of(memory: Any) -> _slabs.Block | None:
    return _slabs.block_at(sys.modules[_DRIVER].device_pointer(memory))


def _get_extents(call: Callable[..., Any], /, devmem: Any) -> Any:
    start, end = call(devmem)
    if block := _block_of(devmem):
        return type(start)(block.start), type(end)(block.start + block.size)
    return start, end


def _guard_handles(module: str, class_name: str) -> None:
    """Numba's IpcHandle is right as a whole, since it has the slab's handle and an offset."""
    kind: Any = getattr(sys.modules[module], class_name, None)
    if not hasattr(kind, "get_ipc_handle"):
        return  # Numba's simulator has no IPC
    original = kind.get_ipc_handle

    @functools.wraps(original)
    def get_ipc_handle(self: Any, memory: Any) -> Any:
        if not (block := _block_of(memory)):
            return original(self, memory)
        if _native.is_on_pages(block.start):
            return importlib.import_module("streampool._numba_ipc").PagedIpcHandle.of(memory)
        with _slabs.seen_whole():
            return _sealed_handle_class()(original(self, memory))

    kind.get_ipc_handle = get_ipc_handle


@functools.cache
def _sealed_handle_class() -> Callable[[Any], Any]:
    numba_handle_class: Any = sys.modules[_DRIVER].IpcHandle

    class SealedIpcHandle(numba_handle_class):
        """An IpcHandle that does not give up the slab's raw handle without the offset.

        It is pickled as Numba's own class, so the process that opens it needs no streampool.
        """

        def __init__(self, whole: Any) -> None:
            self.__dict__.update(vars(whole), _whole=whole)

        @property
        def handle(self) -> Any:
            raise _slabs.raw_handle_error(
                "pickle the object that get_ipc_handle() returned, which has the offset"
            )

        def __reduce__(self) -> Any:
            return self._whole.__reduce__()

    return SealedIpcHandle
