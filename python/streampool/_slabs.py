"""What the guards share: finding a pointer's block, and replacing a library's functions.

CUDA knows only slabs and chunks. Without the preload, a call that acts on "the allocation that
holds this pointer" acts on a whole slab or chunk, and so on other arrays.
"""

import contextlib
import ctypes
import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator
from types import ModuleType
from typing import Any, NamedTuple

from streampool import _errors
from streampool._errors import Error, Status
from streampool._library import core, function, last_error
from streampool._options import get_option

_query = function(core, "query", ctypes.c_int, *[ctypes.c_void_p] * 3)


class Block(NamedTuple):
    start: int
    size: int


class _ThisThread(threading.local):
    sees_slabs = False


_this_thread = _ThisThread()


def are_hidden_by_preload() -> bool:
    """Whether CUDA's own calls already treat each block as an allocation."""
    try:
        ctypes.CDLL("libstreampool-preload.so", os.RTLD_NOLOAD)
    except OSError:
        return False
    return get_option("passthrough") == "off"


def block_at(pointer: Any) -> Block | None:
    """The block that holds a pointer of any library's type; None for memory that is not the pool's.

    Raises for a pointer into the free part of a slab.
    """
    try:
        address = int(pointer.value if isinstance(pointer, ctypes._SimpleCData) else pointer)
    except (TypeError, ValueError):
        return None  # null; or no pointer at all, which the guarded call will say
    if not address or _this_thread.sees_slabs:
        return None
    start, size = ctypes.c_size_t(), ctypes.c_size_t()
    status = _query(address, ctypes.byref(start), ctypes.byref(size))
    if status == Status.ALREADY_FREED:
        raise _errors.describe(status, last_error())
    return None if status else Block(start.value, size.value)


@contextlib.contextmanager
def seen_whole() -> Iterator[None]:
    """Turns the guards off on this thread, for code that pairs a slab's handle with an offset."""
    before, _this_thread.sees_slabs = _this_thread.sees_slabs, True
    try:
        yield
    finally:
        _this_thread.sees_slabs = before


def raw_handle_error(alternative: str) -> Error:
    return Error(
        Status.IPC,
        "this memory is a block of streampool's, so a raw CUDA IPC handle would fail, or open at "
        "another array. Start both processes with `streampool run --`, where raw handles are "
        f"right, or {alternative}",
    )


def guard(module: str, name: str, wrapper: Callable[..., Any]) -> None:
    """Sends the calls of a module's function, if it has one, to `wrapper(function, ...)`.

    That includes the calls of modules that have already imported the function by its name.
    """
    original = getattr(sys.modules[module], name, None)
    if original is None:
        return

    @functools.wraps(original)
    def guarded(*arguments: Any, **keywords: Any) -> Any:
        return wrapper(original, *arguments, **keywords)

    for each in list(sys.modules.values()):
        if issubclass(type(each), ModuleType):
            names = object.__getattribute__(each, "__dict__")  # vars() would load a lazy module
            if names.get(name) is original:
                names[name] = guarded
