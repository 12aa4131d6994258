"""Calls CuPy's memory hooks as its own pool would. They cost nothing until the first is entered."""

import functools
import sys
from collections.abc import Callable
from typing import Any

from cupy.cuda import MemoryHook, MemoryPointer, UnownedMemory, runtime
from cupy.cuda.memory_hook import get_memory_hooks

from streampool import _cupy_accounts

_UNIT = 512

in_use = False
"""Whether any thread has ever entered a hook."""


def rounded(size: int) -> int:
    return -(-size // _UNIT) * _UNIT


class Memory(UnownedMemory):
    """A block as CuPy's memory."""

    __slots__ = ()

    def free(self) -> None:
        """Gives the block back now, as PooledMemory.free() does."""
        self._report_free(lambda: UnownedMemory.__init__(self, 0, self.size, None, self.device_id))

    def _report_free(
        self,
        drop_owner: Callable[[], None] = lambda: None,
        _is_finalizing: Callable[[], bool] = sys.is_finalizing,
    ) -> None:
        """Once hooks are in use, this is the finaliser too.

        A finaliser must leave the block alone, since others in the same cycle may still use it.
        """
        if not self.ptr or _is_finalizing():  # by then, this module's names may be gone
            return
        facts = {
            "device_id": self.device_id,
            "mem_size": rounded(self.size),
            "mem_ptr": self.ptr,
            "pmem_id": id(self),
        }
        _tell("free_preprocess", **facts)
        drop_owner()
        _tell("free_postprocess", **facts)


@functools.cache
def watch() -> None:
    """Starts to call hooks when one is entered, or now if this thread is inside one."""
    enter = MemoryHook.__enter__

    @functools.wraps(enter)
    def start_and_enter(hook: Any) -> Any:
        _start()
        return enter(hook)

    MemoryHook.__enter__ = start_and_enter
    if get_memory_hooks():
        _start()


def _start() -> None:
    global in_use
    if not in_use:
        Memory.__del__ = Memory._report_free  # this reaches the arrays that exist already
        in_use = True


def observe(allocate: Callable[[], MemoryPointer], size: int) -> MemoryPointer:
    """The alloc hooks hear of a request that is more than CuPy's share has free."""
    if not get_memory_hooks():
        return allocate()
    facts = {"device_id": runtime.getDevice(), "mem_size": rounded(size)}
    address = identity = 0
    _tell("malloc_preprocess", size=size, **facts)
    if grows := rounded(size) > _cupy_accounts.free_bytes():
        _tell("alloc_preprocess", **facts)
    try:
        pointer = allocate()
        address, identity = pointer.ptr, id(pointer.mem)
        return pointer
    finally:
        if grows:
            _tell("alloc_postprocess", mem_ptr=address, **facts)
        _tell("malloc_postprocess", size=size, mem_ptr=address, pmem_id=identity, **facts)


def _tell(event: str, **facts: int) -> None:
    for hook in get_memory_hooks().values():
        getattr(hook, event)(**facts)
