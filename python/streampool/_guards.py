"""Keeps the CUDA calls of CuPy, Numba and cuda-python from taking a slab for one allocation.

A question about an allocation's range gets the block's. A raw IPC handle and a raw free raise,
since they cannot be right for a block. Memory that is not the pool's is left alone.
"""

import functools
from collections.abc import Callable
from typing import Any

from _streampool_hosts import after_import
from streampool import _numba_guards, _slabs
from streampool._errors import Error, Status

_POINTER_KEYWORDS = ("devPtr", "dptr", "ptr")
_RANGE_START_ADDR, _RANGE_SIZE = 11, 12  # of CUpointer_attribute


def install() -> None:
    """Guards each library once it is imported, since any of them can wrap another's array."""
    if _slabs.are_hidden_by_preload():
        return
    for module in _GUARDS:
        after_import(module, functools.partial(_guard_module, module))
    _numba_guards.install()


def _guard_module(module: str) -> None:
    for name, wrapper in _GUARDS[module].items():
        _slabs.guard(module, name, wrapper)


def _block_in(arguments: tuple[Any, ...], keywords: dict[str, Any]) -> _slabs.Block | None:
    """The block of a call's pointer, which comes first or by keyword."""
    if arguments:
        return _slabs.block_at(arguments[0])
    return _slabs.block_at(next((keywords[n] for n in _POINTER_KEYWORDS if n in keywords), None))


def _export(alternative: str, call: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    if _block_in(arguments, keywords):
        raise _slabs.raw_handle_error(alternative)
    return call(*arguments, **keywords)


def _free(call: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    if _block_in(arguments, keywords):
        raise Error(
            Status.INVALID_ARGUMENT,
            f"this memory is a block of streampool's, so {call.__name__}() would fail, or free "
            "other arrays with it. Drop the array or buffer that owns the memory instead",
        )
    return call(*arguments, **keywords)


# cuda-python's functions return a tuple of a status, which is 0 for success, and their results.


def _get_range(call: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    status, start, size = call(*arguments, **keywords)
    if int(status) == 0 and (block := _block_in(arguments, keywords)):
        return status, type(start)(block.start), block.size
    return status, start, size


def _get_attribute(call: Callable[..., Any], /, attribute: Any, ptr: Any) -> Any:
    status, value = call(attribute, ptr)
    return status, value if int(status) else _corrected(attribute, value, ptr)


def _get_attributes(
    call: Callable[..., Any], /, numAttributes: int, attributes: Any, ptr: Any
) -> Any:
    status, values = call(numAttributes, attributes, ptr)
    if int(status) == 0:
        values = [_corrected(*pair, ptr) for pair in zip(attributes, values, strict=False)]
    return status, values


def _corrected(attribute: Any, value: Any, pointer: Any) -> Any:
    if int(attribute) in (_RANGE_START_ADDR, _RANGE_SIZE) and (block := _slabs.block_at(pointer)):
        return type(value)(block.size if int(attribute) == _RANGE_SIZE else block.start)
    return value


_export_from_cupy = functools.partial(
    _export, "make the array inside `with cupy.cuda.using_allocator(None):`"
)
_export_from_bindings = functools.partial(_export, "take the memory to share from cudaMalloc")

# By module and function. cupy.cuda.runtime is the first module, or has imported its functions.
_GUARDS: dict[str, dict[str, Callable[..., Any]]] = {
    "cupy_backends.cuda.api.runtime": {
        "ipcGetMemHandle": _export_from_cupy,
        "free": _free,
        "freeAsync": _free,
    },
    "cuda.bindings.runtime": {
        "cudaIpcGetMemHandle": _export_from_bindings,
        "cudaFree": _free,
        "cudaFreeAsync": _free,
    },
    "cuda.bindings.driver": {
        "cuIpcGetMemHandle": _export_from_bindings,
        "cuMemFree": _free,
        "cuMemFreeAsync": _free,
        "cuMemGetAddressRange": _get_range,
        "cuPointerGetAttribute": _get_attribute,
        "cuPointerGetAttributes": _get_attributes,
    },
}
