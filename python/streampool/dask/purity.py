"""Tells which tasks can be broken off and run again with the same result.

A task that has changed an input in place, as in `x += 1`, would do so twice. Nothing shows whether
a function does that, so only the functions that Dask's own collections are made of are trusted.
"""

import io
from typing import Any

import cloudpickle
from dask.utils import methodcaller

from streampool.dask.contents import is_a

_OF_ARRAYS = {"cupy", "cupyx", "dask", "distributed", "numpy"}
_OF_PLUMBING = {"_operator", "builtins", "cloudpickle", "collections", "copyreg", "functools"}
_OF_PLUMBING |= {"cytoolz", "toolz", "types"}


def is_pure(task: object) -> bool:
    """Pickling is the one walk that finds every function, however deep a fused task hides it."""
    try:
        _Inspector(io.BytesIO(), protocol=5, buffer_callback=lambda _: None).dump(task)
    except Exception:
        return False
    return True


class _Inspector(cloudpickle.Pickler):
    def reducer_override(self, value: Any) -> Any:
        if is_a(value, "cupy", "ndarray"):
            return tuple, ()  # which spares a copy to the host
        if callable(value) and not _is_trusted(value):
            raise TypeError
        return super().reducer_override(value)


def _is_trusted(function: Any) -> bool:
    """A call of a method by its name could be any of the program's."""
    module = getattr(function, "__module__", None) or type(function).__module__
    calls_by_name = function is getattr or isinstance(function, methodcaller)
    return module.partition(".")[0] in _OF_ARRAYS | _OF_PLUMBING and not calls_by_name
