"""Tells which tasks touch nothing but their inputs, and change none of those.

Such a task can run again after it was broken off, and on a stream of its own beside other tasks.
Any other function might change an input, as in `x += 1`, or share an array through a global.
Nothing shows whether it does, so only the functions of Dask's own collections are trusted.
"""

import collections
import functools
import io
import sys
import types
from collections.abc import Mapping
from typing import Any

import cloudpickle
from dask._task_spec import Alias, Task, TaskRef
from dask.utils import methodcaller
from distributed.worker_state_machine import TaskState

from streampool.dask.contents import is_a

_OF_ARRAYS = {"cupy", "cupyx", "dask", "distributed", "numpy"}
_OF_PLUMBING = {"_operator", "builtins", "cloudpickle", "collections", "copyreg", "functools"}
_OF_PLUMBING |= {"cytoolz", "toolz", "types"}
_FIND_BY_NAME = {id(eval), id(exec), id(getattr)}  # not every callable can be hashed
_CONTAINERS = {dict, frozenset, list, set, tuple}
_SCALARS = {bool, bytearray, bytes, complex, float, int, memoryview, range, slice, str}
_SCALARS |= {type(None), type(...)}
_MOST_MEMBERS = 1024
_MOST_TYPES = 256


class Purity:
    """Of one run of a task. Made on the event loop, once the inputs are in the worker's `data`.

    Any thread may ask later. The task's functions are only looked at then.
    """

    def __init__(self, task: TaskState, data: Mapping[Any, Any]) -> None:
        self._task = task
        self._inputs = _types_of_inputs(task, data)
        self._is_pure: bool | None = None

    def can_run_again(self) -> bool:
        """An input can bring code too: `delayed(model)(x)` is a call of Dask's `apply`."""
        if self._is_pure is None:
            has_plain_inputs = all(map(_is_plain_data, self._inputs))
            self._is_pure = has_plain_inputs and has_only_trusted_functions(self._task.run_spec)
        return self._is_pure

    def can_run_apart(self) -> bool:
        """CuPy sorts a sparse matrix in place, when an operation first needs that."""
        return self.can_run_again() and "cupyx" not in map(_package_of, self._inputs)


def _types_of_inputs(task: TaskState, data: Mapping[Any, Any]) -> set[type | None]:
    """With those of the members of containers. None stands for whatever has not been seen."""
    found: set[type | None] = set()
    budget = _MOST_MEMBERS
    for each in task.dependencies:
        if not _may_hide_objects(each.type):
            found.add(each.type)
            continue
        try:
            queue = collections.deque([data[each.key]])
            while queue:
                found.add(kind := type(value := queue.popleft()))
                if kind in _CONTAINERS:
                    if (budget := budget - len(value)) < 0:
                        return {None}
                    queue += [*value, *value.values()] if kind is dict else value
                elif _is_array_of_objects(value):
                    return {None}
        except Exception:  # Dask reads the input next, and reports the failure
            return {None}
    return found


@functools.lru_cache(_MOST_TYPES)
def _may_hide_objects(kind: type | None) -> bool:
    """Dask notes each input's type, but an input that arrived on the host had our own type then."""
    return kind in _CONTAINERS or _package_of(kind) in ("numpy", "streampool")


def _is_array_of_objects(value: Any) -> bool:
    """NumPy's `void` is one record of an array, and may have objects for fields."""
    is_array = is_a(value, "numpy", "ndarray") or is_a(value, "numpy", "void")
    return is_array and value.dtype.hasobject


def _package_of(thing: Any) -> str:
    """A function's `__module__` may be another's, after `functools.wraps`."""
    if isinstance(thing, types.FunctionType):
        module = thing.__globals__.get("__name__")
    else:
        module = getattr(thing, "__module__", None) or type(thing).__module__
    return str(module).partition(".")[0]


@functools.lru_cache(_MOST_TYPES)
def _is_plain_data(kind: type | None) -> bool:
    """Python's own types are listed, since an iterator or a view may lead to any object."""
    if kind in _SCALARS or kind in _CONTAINERS:
        return True
    return _package_of(kind) in _OF_ARRAYS | {"streampool"} and "__call__" not in dir(kind)


def has_only_trusted_functions(spec: object) -> bool:
    """Pickling is the one walk that finds every function, however deep a fused task hides it."""
    try:
        _Inspector(io.BytesIO(), protocol=5, buffer_callback=lambda _: None).dump(spec)
    except Exception:
        return False
    return True


class _Inspector(cloudpickle.Pickler):
    """Every task pays for this walk, so it passes over all that can hold no function."""

    def reducer_override(self, value: Any) -> Any:
        """Nothing loads this pickle, so `tuple` can stand for any recipe."""
        if value is tuple:
            return NotImplemented
        if (kind := type(value)) is Task:
            return tuple, (value.func, value.args, value.kwargs)
        if kind is TaskRef or kind is Alias or is_a(value, "cupy", "ndarray"):
            return tuple, ()
        if callable(value) and not _is_trusted(value):
            raise TypeError
        return (tuple, ()) if _is_named(value) else super().reducer_override(value)


def _is_named(value: Any) -> bool:
    """A class or a function at the top of its module, which holds no other function."""
    if isinstance(value, type):  # one that a program makes may claim `types` or `builtins`
        return getattr(sys.modules.get(value.__module__), value.__name__, None) is value
    is_plain_function = isinstance(value, types.FunctionType) and not value.__closure__
    return is_plain_function and "<" not in value.__qualname__


def _is_trusted(function: Any) -> bool:
    """A method that is called by its name, or code in a string, could be any of the program's."""
    calls_by_name = id(function) in _FIND_BY_NAME or isinstance(function, methodcaller)
    package = _package_of(function)
    return (package in _OF_ARRAYS or package in _OF_PLUMBING) and not calls_by_name
