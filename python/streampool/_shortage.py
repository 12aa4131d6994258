"""What is called before an allocation fails. The pool has one handler, which these share."""

import atexit
import contextlib
import threading
from collections.abc import Callable, Iterator

from streampool import _native

Handler = Callable[[int], object]

_lock = threading.RLock()
_programs_handler: Handler | None = None
_remedies: list[Handler] = []  # the package's own handlers, which come after the program's


def set_oom_handler(handler: Handler | None) -> Handler | None:
    """Has `handler(size)` called before an allocation fails for want of device memory.

    The handler may drop arrays. If it returns a true value, the allocation is tried again. It runs
    on the thread that allocates, which may be any, and several threads may be in it at once.
    None removes it. Returns the handler that was set before.
    """
    global _programs_handler
    if handler is not None and not callable(handler):
        raise TypeError(f"the handler must be callable or None, not {type(handler).__name__}")
    with _lock:
        previous, _programs_handler = _programs_handler, handler
        _tell_pool()
    return previous


@contextlib.contextmanager
def remedy(handler: Handler) -> Iterator[None]:
    """Adds a handler for a while, beside the program's."""
    with _lock:
        _remedies.append(handler)
        _tell_pool()
    try:
        yield
    finally:
        with _lock:
            _remedies.remove(handler)
            _tell_pool()


def _tell_pool() -> None:
    _native.set_oom_handler(_handle if _remedies or _programs_handler is not None else None)


def _handle(size: int) -> bool:
    return any(each is not None and each(size) for each in (_programs_handler, *_remedies))


# A thread that asked for the GIL during the interpreter's exit would never return.
atexit.register(_native.set_oom_handler, None)
