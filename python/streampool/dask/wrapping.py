"""Wraps the methods of single objects, for as long as the plug-in is there."""

import collections
import contextlib
import functools
import threading
from collections.abc import Callable, Iterator
from typing import Any

_lock = threading.Lock()


class _Wrapped:
    """Each wrapper is given the method within it, and then the call's arguments."""

    def __init__(self, original: Callable[..., Any]) -> None:
        self.original = original
        self.wrappers = collections.Counter[Callable[..., Any]]()  # the innermost first
        self._outermost = original

    def count(self, wrapper: Callable[..., Any], change: int) -> None:
        self.wrappers[wrapper] += change
        self.wrappers = +self.wrappers
        method = self.original
        for each in self.wrappers:
            method = functools.partial(each, method)
        self._outermost = method

    def __call__(self, /, *arguments: Any, **keywords: Any) -> Any:
        return self._outermost(*arguments, **keywords)


@contextlib.contextmanager
def wrap(target: object, name: str, wrapper: Callable[..., Any]) -> Iterator[None]:
    """Equal wrappers count as one: workers in one process share a loop and an executor."""
    with _lock:
        method = getattr(target, name)
        if not isinstance(method, _Wrapped):
            method = _Wrapped(method)
            setattr(target, name, method)
        method.count(wrapper, +1)
    yield
    with _lock:
        method.count(wrapper, -1)
        if not method.wrappers:
            setattr(target, name, method.original)
