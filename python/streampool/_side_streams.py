"""Tells the pool when a framework has a stream besides the default ones.

From then on a freed block stays with its own stream for a while, as it would in the framework's
cache. The pool learns the same from a stream's first allocation, but a stream may work in place.
"""

import functools
from typing import Any

from streampool import PER_THREAD_STREAM, _native


@functools.cache
def watch(kind: type, name: str, handle: str) -> None:
    """Wraps a method that returns a stream, or else is called on one.

    `handle` names the attribute that has the stream's handle.
    """
    owner = next(each for each in kind.__mro__ if name in vars(each))
    method = getattr(owner, name)

    @functools.wraps(method)
    def watched(first: Any, /, *arguments: Any, **keywords: Any) -> Any:
        result = method(first, *arguments, **keywords)
        if getattr(first if result is None else result, handle) > PER_THREAD_STREAM:
            _native.expect_side_streams()
        return result

    setattr(owner, name, watched)
