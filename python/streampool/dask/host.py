"""Keeps a worker within its host memory limit while results spill into that memory.

Dask looks at the process ten times a second, and a spill can bring gigabytes between two looks. Nor
does Dask know that the pinned pool keeps the memory of results that have left.
"""

from typing import Any

from distributed import Worker

from streampool import pinned_stats
from streampool._memory import trim_pinned

_LAST_SHARE = 0.8
"""Where Dask pauses a worker by default. A little later its nanny kills it."""


class HostLimit:
    def __init__(self, worker: Worker) -> None:
        manager = worker.memory_manager
        self._limit = manager.memory_limit
        self._disk_share = manager.memory_spill_fraction or manager.memory_target_fraction
        self._last_share = manager.memory_pause_fraction or _LAST_SHARE
        self._monitor = worker.monitor

    def make_room(self, store: Any, size: int) -> bool:
        """Has Dask's store write to disk. Returns whether the host can take `size` more bytes."""
        has_disk = bool(self._disk_share) and hasattr(store, "evict")
        while has_disk and self.is_tight(size) and store.fast:
            has_disk = store.evict() >= 0
        return has_disk or not self._passes(self._last_share, size)

    def is_tight(self, size: int = 0) -> bool:
        """Whether `size` more bytes would be Dask's cue to write to disk."""
        return self._passes(self._disk_share or self._last_share, size)

    def _passes(self, share: float, size: int) -> bool:
        """Idle pinned memory goes back first."""
        if not self._limit:
            return False
        most = share * self._limit - size
        if self._monitor.get_process_memory() <= most:
            return False
        if pinned_stats().pinned_bytes:
            trim_pinned()
        return bool(self._monitor.get_process_memory() > most)
