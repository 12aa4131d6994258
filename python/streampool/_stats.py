"""The statistics of stats.h and host.h. Each class lists its struct's fields, in order."""

import dataclasses
import enum
from collections.abc import Callable
from ctypes import byref, c_size_t, c_uint64, c_void_p, sizeof
from typing import Any

from streampool._library import checked, core

_get_stats = checked(core, "get_stats", c_void_p, c_size_t)
_get_host_stats = checked(core, "host_get_stats", c_void_p, c_size_t)
_list_pools = checked(core, "list_pools", c_void_p, c_size_t, c_size_t, c_void_p, brief=True)
_list_arenas = checked(core, "list_arenas", c_void_p, c_size_t, c_size_t, c_void_p)
_reset_peaks = checked(core, "reset_peaks")


@dataclasses.dataclass(frozen=True)
class PoolStats:
    """One CUDA context's pool. Its reserved bytes are the live, the cached and the pending."""

    context_id: int
    device: int
    live_bytes: int
    cached_bytes: int
    pending_bytes: int
    reserved_bytes: int
    peak_live_bytes: int
    peak_reserved_bytes: int
    allocations: int
    frees: int
    failed_allocations: int
    arenas: int
    slabs_taken: int
    slabs_returned: int
    fences_recorded: int
    fence_queries: int
    fence_waits: int
    context_syncs: int
    exported_bytes: int
    paged_bytes: int
    overflow_bytes: int
    peak_overflow_bytes: int


class ArenaKind(enum.IntEnum):
    THREAD = 0
    STREAM = 1
    LEGACY = 2
    SYNC = 3
    DEFERRED = 4
    CAPTURE = 5


@dataclasses.dataclass(frozen=True)
class ArenaStats:
    """One stream's arena. For a thread's, the id is its threading.get_native_id()."""

    kind: ArenaKind
    id: int
    live_bytes: int
    cached_bytes: int
    pending_bytes: int
    reserved_bytes: int
    peak_live_bytes: int
    allocations: int
    frees: int
    refills: int
    fences_recorded: int
    fence_waits: int


@dataclasses.dataclass(frozen=True)
class PinnedStats:
    """The pinned host memory of the whole process."""

    live_bytes: int
    pending_bytes: int
    pinned_bytes: int
    peak_pinned_bytes: int
    allocations: int
    pins: int


def read_one(get: Callable[..., None], fields: int) -> list[int]:
    struct = (c_uint64 * fields)()
    get(struct, sizeof(struct))
    return list(struct)


def _read_all(fill: Callable[..., None], fields: int) -> list[Any]:
    struct = c_uint64 * fields
    count = c_size_t(4)
    while True:
        structs = (struct * count.value)()
        fill(structs, sizeof(struct), len(structs), byref(count))
        if count.value <= len(structs):
            return structs[: count.value]


def stats() -> PoolStats:
    """The current context's pool. This starts CUDA if nothing has yet."""
    return PoolStats(*read_one(_get_stats, len(dataclasses.fields(PoolStats))))


def pools() -> list[PoolStats]:
    """Every pool in the process. This makes no CUDA call."""
    return [PoolStats(*row) for row in _read_all(_list_pools, len(dataclasses.fields(PoolStats)))]


def arenas() -> list[ArenaStats]:
    """The arenas of the current context's pool."""
    rows = _read_all(_list_arenas, len(dataclasses.fields(ArenaStats)))
    return [ArenaStats(ArenaKind(kind), *rest) for kind, *rest in rows]


def pinned_stats() -> PinnedStats:
    """This makes no CUDA call."""
    return PinnedStats(*read_one(_get_host_stats, len(dataclasses.fields(PinnedStats))))


def reset_peaks() -> None:
    """Lowers the peaks of the current context's pool to the present values."""
    _reset_peaks()
