"""Tells which tasks touch nothing but their inputs, and change none of those.

Such a task can run again after it was broken off, and on a stream of its own beside other tasks.
Any other function might change an input, as in `x += 1`, or share an array through a global.
Nothing shows whether it does, so only the functions of Dask's own collections are trusted.
"""

import functools
import io
import types
from typing import Any

import cloudpickle
from dask.utils import methodcaller
from distributed.worker_state_machine import TaskState

from streampool.dask.contents import is_a

_OF_ARRAYS = {"cupy", "cupyx", "dask", "distributed", "numpy"}
_OF_PLUMBING = {"_operator", "builtins", "cloudpickle", "collections", "copyreg", "functools"}
_OF_PLUMBING |= {"cytoolz", "toolz", "types"}
_MOST_TYPES = 256


def is_pure(task: TaskState) -> bool:
    """An input can bring code too: `delayed(model)(x)` is a call of Dask's `apply`."""
    inputs = {each.type for each in tuple(task.dependencies)}
    return all(map(_is_plain_data, inputs)) and has_only_trusted_functions(task.run_spec)


def can_run_apart(task: TaskState) -> bool:
    """CuPy sorts a sparse matrix in place, when an operation first needs that."""
    modules = [each.type.__module__ for each in tuple(task.dependencies) if each.type]
    return not any(module.startswith("cupyx.") for module in modules) and is_pure(task)


@functools.lru_cache(_MOST_TYPES)
def _is_plain_data(kind: type | None) -> bool:
    """What arrived on the host for want of room shows only our own type, and is taken on trust."""
    package = kind.__module__.partition(".")[0] if kind else None
    return package in _OF_ARRAYS | {"builtins", "streampool"} and "__call__" not in dir(kind)


def has_only_trusted_functions(spec: object) -> bool:
    """Pickling is the one walk that finds every function, however deep a fused task hides it."""
    try:
        _Inspector(io.BytesIO(), protocol=5, buffer_callback=lambda _: None).dump(spec)
    except Exception:
        return False
    return True


class _Inspector(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if is_a(value, "cupy", "ndarray"):
            return tuple, ()  # which spares a copy to the host
        if callable(value) and not _is_trusted(value):
            raise TypeError
        if _is_named(value):
            return NotImplemented  # which spares cloudpickle's search for the name
        return super().reducer_override(value)


def _is_named(value: Any) -> bool:
    """A class or a function at the top of its module, which holds no other function."""
    is_plain_function = isinstance(value, types.FunctionType) and not value.__closure__
    is_class = isinstance(value, type) and value.__module__ != "builtins"  # some have no name there
    return (is_plain_function or is_class) and "<" not in value.__qualname__


def _is_trusted(function: Any) -> bool:
    """A call of a method by its name could be any of the program's."""
    module = getattr(function, "__module__", None) or type(function).__module__
    calls_by_name = function is getattr or isinstance(function, methodcaller)
    return module.partition(".")[0] in _OF_ARRAYS | _OF_PLUMBING and not calls_by_name
