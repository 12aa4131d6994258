"""Finds the pool's memory inside a task's result."""

import collections
import functools
import itertools
import types
from collections.abc import Iterable
from typing import Any

from distributed.protocol.cuda import cuda_serialize
from distributed.sizeof import safe_sizeof

from _streampool_hosts import loaded
from streampool import DeviceBuffer
from streampool._memory import find_block

_MOST_OBJECTS = 256
"""The search is on the event loop, for every result. A spill takes all that it finds itself."""

_NOT_DATA = (type, types.ModuleType, types.FunctionType, types.MethodType)

Blocks = dict[int, int]
"""Each block's size, by its address."""


def blocks_in(value: object) -> Blocks:
    """Searches containers and objects' attributes, breadth first."""
    blocks: Blocks = {}
    queue, budget = collections.deque([value]), _MOST_OBJECTS
    while queue:
        each = queue.popleft()
        if (address := _address_of(each)) is not None:
            if block := find_block(address):
                blocks[block[0]] = block[1]
        elif has_device_frames(each):
            blocks[id(each)] = safe_sizeof(each)  # such an object shows no address
        else:
            members = list(itertools.islice(_members_of(each), budget))
            budget -= len(members)
            queue += members
    return blocks


def is_a(value: object, module: str, name: str) -> bool:
    """Like isinstance, for a class whose module may not have been imported."""
    return isinstance(value, getattr(loaded(module), name, ()))


def has_device_frames(value: object) -> bool:
    """Whether the value's library tells Dask how to send it from the device, as cuDF does."""
    kind: Any = type(value)
    if kind.__module__.startswith("cudf.") and loaded("cudf").get_option("spill"):
        return False  # cuDF's own spilling would stop for good if we looked at the frames
    return _has_cuda_serializer(kind)


@functools.lru_cache(maxsize=1024)
def _has_cuda_serializer(kind: type) -> bool:
    """The frameworks that `spilled` takes apart by itself are left out."""
    if any(base.__module__.split(".")[0] in ("cupy", "cupyx", "torch") for base in kind.__mro__):
        return False
    try:
        return bool(cuda_serialize.dispatch(kind))
    except (TypeError, ImportError):
        return False


def _address_of(value: Any) -> int | None:
    """For an array of a framework that we know. One that is on the host gives 0."""
    if isinstance(value, DeviceBuffer) or is_a(value, "rmm", "DeviceBuffer"):
        return int(value.ptr)
    if is_a(value, "cupy", "ndarray"):
        return int(value.data.ptr)
    if is_a(value, "torch", "Tensor"):
        try:
            return int(value.untyped_storage().data_ptr()) if value.is_cuda else 0
        except RuntimeError:  # a sparse tensor has no one storage
            return 0
    return None


def _members_of(value: object) -> Iterable[object]:
    """This runs none of the value's own code."""
    if issubclass(type(value), dict):
        return dict.values(value)  # type: ignore[arg-type]
    for sequence in (list, tuple):
        if issubclass(type(value), sequence):
            return sequence.__iter__(value)  # type: ignore[arg-type]
    if issubclass(type(value), _NOT_DATA) or not type(value).__dictoffset__:
        return ()
    return list(object.__getattribute__(value, "__dict__").values())
