"""Finds the pool's memory inside a task's result."""

import collections
import contextlib
import functools
import itertools
import operator
import types
from collections.abc import Callable, Iterable
from typing import Any

from distributed.protocol.cuda import cuda_serialize
from distributed.sizeof import safe_sizeof

from _streampool_hosts import loaded
from streampool import DeviceBuffer
from streampool._memory import find_block

_MOST_OBJECTS = 256
"""The search is on the event loop, for every result. A spill takes all that it finds itself."""

_MOST_TYPES = 1024
_NOT_DATA = (type, types.ModuleType, types.FunctionType, types.MethodType)

Blocks = dict[int, int]
"""Each block's size, by its address. An object that shows no address has a negative number."""


def blocks_in(value: object) -> Blocks:
    """Searches containers and objects' attributes, breadth first."""
    blocks: Blocks = {}
    queue, budget = collections.deque([value]), _MOST_OBJECTS
    with contextlib.suppress(Exception):  # an odd object must not fail its task
        while queue:
            each = queue.popleft()
            kind: Any = type(each)
            if address_of := _address_reader(kind):
                if block := find_block(address_of(each)):
                    blocks[block[0]] = block[1]
            elif has_device_frames(each):
                blocks[-id(each)] = safe_sizeof(each)
            elif members_of := _member_reader(kind):
                members = list(itertools.islice(members_of(each), budget))
                budget -= len(members)
                queue += members
    return blocks


def is_a(value: object, module: str, name: str) -> bool:
    """Like isinstance, for a class whose module may not have been imported."""
    return _is_subclass(type(value), module, name)


def has_device_frames(value: object) -> bool:
    """Whether the value's library tells Dask how to send it from the device, as cuDF does."""
    kind: Any = type(value)
    if not _has_cuda_serializer(kind):
        return False
    # cuDF's own spilling would stop for good if we looked at the frames.
    return not (kind.__module__.startswith("cudf.") and loaded("cudf").get_option("spill"))


def _is_subclass(kind: type, module: str, name: str) -> bool:
    return issubclass(kind, getattr(loaded(module), name, ()))


@functools.lru_cache(_MOST_TYPES)
def _has_cuda_serializer(kind: type) -> bool:
    """The frameworks that `spilled` takes apart by itself are left out."""
    if any(base.__module__.split(".")[0] in ("cupy", "cupyx", "torch") for base in kind.__mro__):
        return False
    try:
        return bool(cuda_serialize.dispatch(kind))
    except (TypeError, ImportError):
        return False


@functools.lru_cache(_MOST_TYPES)
def _address_reader(kind: type) -> Callable[[Any], int] | None:
    """For the arrays of the frameworks that we know."""
    if issubclass(kind, DeviceBuffer) or _is_subclass(kind, "rmm", "DeviceBuffer"):
        return operator.attrgetter("ptr")
    if _is_subclass(kind, "cupy", "ndarray"):
        return operator.attrgetter("data.ptr")
    return _address_of_tensor if _is_subclass(kind, "torch", "Tensor") else None


def _address_of_tensor(tensor: Any) -> int:
    if not tensor.is_cuda:
        return 0
    if tensor.layout != loaded("torch").strided:
        tensor = tensor._values() if tensor.is_sparse else tensor.values()
    return int(tensor.untyped_storage().data_ptr())


@functools.lru_cache(_MOST_TYPES)
def _member_reader(kind: type) -> Callable[[Any], Iterable[object]] | None:
    """Such a reader runs none of the object's own code."""
    for container, read in ((dict, dict.values), (list, list.__iter__), (tuple, tuple.__iter__)):
        if issubclass(kind, container):
            return read
    if issubclass(kind, _NOT_DATA) or not kind.__dictoffset__:
        return None
    return lambda value: object.__getattribute__(value, "__dict__").values()
