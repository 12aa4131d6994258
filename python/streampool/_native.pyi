from collections.abc import Callable
from typing import final

@final
class Block:
    """Memory that goes back to the pool with this object, on whichever thread that dies."""

    @property
    def ptr(self) -> int: ...
    @property
    def size(self) -> int: ...

@final
class Account:
    """The bytes of the blocks that were allocated through it, each rounded up to 512."""

    peak: int
    limit: int
    @property
    def used(self) -> int: ...
    def allocate(self, size: int, stream: int, keeper: object = None, /) -> Block | None:
        """None if the block would pass the limit."""

@final
class Mark:
    """The work that was queued on a thread's default stream at some moment."""

    def wait(self) -> None: ...

@final
class Download:
    """A copy of device memory on the host, with the buffer protocol."""

    def __buffer__(self, flags: int, /) -> memoryview: ...

def download(address: int, size: int, /) -> Download:
    """Copies on this thread's default stream, and waits for that.

    The copy is in the pinned pool if that can spare the room, and else in ordinary memory.
    """

def set_oom_handler(handler: Callable[[int], bool] | None, /) -> None:
    """An exception from the handler is reported as unraisable, and counts as False."""

def device_memory() -> tuple[int, int]:
    """What the driver has free on the current device, and the most that a pool there may hold."""

def device_slot() -> tuple[int, int, int]:
    """The current device's place on the PCI bus, which is the same in every process."""

def allocate(size: int, stream: int, keeper: object = None, /) -> Block:
    """A `keeper` vouches that an explicit stream lasts, so that the free can name it."""

def allocate_pinned(size: int, stream: int, keeper: object = None, /) -> Block:
    """Past pinned_max_size, the block is the driver's, and dropping it waits for the device."""

def allocate_for_any_stream(size: int, /) -> Block: ...
def expect_captures() -> None:
    """Makes the pool look for graph captures, whatever the `captures` option says."""

def expect_side_streams() -> None:
    """Makes a framework's freed block stay with its stream until that stream allocates again."""

def follow_current_stream(handle: Callable[[], int], /) -> None:
    """Makes a block that has a keeper follow, too, the stream that is current when it is freed."""

def is_on_pages(address: int, /) -> bool: ...
def memory_info() -> tuple[int, int]:
    """The most that one allocation could get, and the device's size."""

def address_of(view: memoryview, /) -> int:
    """Where contiguous host memory starts. That holds for as long as the view lasts."""

def set_class(instance: object, subclass: type, /) -> None:
    """Assigns __class__, also where Python refuses to. The two layouts must be the same."""

def copy(to: int, source: int, size: int, stream: int, /) -> None:
    """Copies on the stream, and waits for that."""

def settle() -> None:
    """Waits for this thread's default stream, and for the legacy stream."""

def join_blocking_streams() -> None:
    """Makes the default streams follow all blocking streams' work so far, unless one captures."""

def mark() -> Mark | None:
    """None if this thread's default stream is idle."""
