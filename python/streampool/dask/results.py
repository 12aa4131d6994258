"""A worker's `data`: its results on the device, in front of the store that Dask gave it.

Dask's store keeps everything else, spilled results included, and moves that to disk as it would
without us. A spill only ever drops our reference to a result. So whoever else holds the result, or
a view of it, keeps the bytes, and a wrong guess about what is in use costs only time.

Any thread may call. `_store_lock` comes before `_lock`, and nothing slow is done under `_lock`.
"""

import collections
import dataclasses
import logging
import sys
import threading
from collections.abc import Collection, Hashable, Iterable, Iterator, MutableMapping
from contextvars import ContextVar
from typing import Any

from distributed import Worker
from distributed.sizeof import safe_sizeof

from streampool import LEGACY_STREAM, Error, _native
from streampool._memory import record_block_use
from streampool.dask.contents import Blocks, blocks_in
from streampool.dask.host import HostLimit
from streampool.dask.spilled import Deferred, Downloads, Spilled, is_out_of_memory, spill

logger = logging.getLogger("distributed.worker")

_COPY_SECONDS = 2  # how long a thread waits for another's copy before it goes its own way
_MUCH_ON_HOST = 1 << 20

sending: ContextVar[bool] = ContextVar("sending", default=False)
"""While this is set, a result that is spilled is read only in order to be sent."""

_held: ContextVar[Collection[Hashable]] = ContextVar("held", default=())
"""The keys that this context has held last."""


class Private(tuple[Hashable, ...]):
    """The key of something that is kept like a result, but that Dask must not take for one."""


@dataclasses.dataclass(eq=False)
class _Resident:
    value: object
    blocks: Blocks
    block: tuple[int, int]  # the address and the size of its largest block
    size: int  # of all its blocks
    is_much_on_host: bool
    is_leaving: bool = False  # a thread is copying it to the host
    is_wanted: bool = False  # it has been read since that copy began, and may have been changed
    is_lent: bool = False  # to a reader that does not hold it, so whose end we will not hear of
    is_stuck: bool = False  # it cannot be pickled


@dataclasses.dataclass
class Counts:
    spills: int = 0
    spilled_bytes: int = 0
    restores: int = 0
    restored_bytes: int = 0
    off_device_bytes: int = 0  # now, on the host or on disk


class Results(MutableMapping[Any, Any]):
    def __init__(self, worker: Worker) -> None:
        self.is_on = False  # while it is off, new results go straight to Dask's store
        self.counts = Counts()
        self.device_bytes = 0
        self.host_limit = HostLimit(worker)
        self._store: Any = worker.data
        self._store_lock = threading.RLock()
        self._lock = threading.RLock()
        self._copied = threading.Condition(self._lock)
        self._residents = collections.OrderedDict[Hashable, _Resident]()  # the coldest first
        self._sharers = collections.defaultdict[int, set[Hashable]](set)  # by largest block
        # Each key in Dask's store, with an object that stands for its value's version.
        self._stored: dict[Hashable, object] = {key: object() for key in self._store}
        self._spilled: dict[Hashable, int] = {}  # the sizes of those that we put there
        self._restoring: set[Hashable] = set()
        self._uses = collections.defaultdict[Hashable, int](int)
        self._loop_work: _native.Mark | None = None

    @classmethod
    def of(cls, worker: Worker) -> "Results":
        """Puts one in front of the worker's store, for good: only it can read what it spills."""
        if isinstance(worker.data, cls):
            return worker.data
        results = worker.memory_manager.data = worker.state.data = cls(worker)
        return results

    # ---- The mapping ----

    def __contains__(self, key: object) -> bool:
        with self._lock:
            return key in self._residents or key in self._stored

    def __iter__(self) -> Iterator[Hashable]:
        with self._lock:
            keys = dict.fromkeys([*self._residents, *self._stored])
        return (key for key in keys if not isinstance(key, Private))

    def __len__(self) -> int:
        return sum(1 for _ in self)

    def __setitem__(self, key: Hashable, value: object) -> None:
        """Only the event loop calls this."""
        if key in self:
            del self[key]
        if self.is_on and (blocks := blocks_in(value)):
            self.follow_event_loop()
            self._admit(key, value, blocks)
            return
        with self._store_lock:
            self._store[key] = value
            with self._lock:
                self._note_stored(key, value)

    def __getitem__(self, key: Hashable) -> Any:
        value, version = self._find(key)
        if isinstance(value, Spilled):
            if sending.get():
                return Deferred.of(value)
            value = self._restore(key, value, version)
        with self._lock:
            if resident := self._residents.get(key):
                self._residents.move_to_end(key)
                resident.is_lent |= key not in _held.get()
        return value

    def peek(self, key: Hashable) -> Any:
        """For a reader that holds the key and changes nothing. What is spilled stays so too."""
        value, _ = self._find(key)
        return self._copy_back(value) if isinstance(value, Spilled) else value

    def _find(self, key: Hashable) -> tuple[Any, object]:
        """The value as it is kept, and its version if that is in Dask's store."""
        while True:
            with self._lock:
                if resident := self._residents.get(key):
                    resident.is_wanted = True
                    return resident.value, None
            with self._store_lock:
                if key not in self._residents:  # or else another thread has just restored it
                    return self._store[key], self._stored.get(key)

    def __delitem__(self, key: Hashable) -> None:
        with self._lock:
            resident = self._dismiss(key) if key in self._residents else None
        if not resident:
            with self._store_lock:
                if key in self._residents:
                    return self.__delitem__(key)  # another thread has just restored it
                self._remove_stored(key)

    def _admit(self, key: Hashable, value: object, blocks: Blocks) -> None:
        size, largest = sum(blocks.values()), max(blocks.items(), key=lambda block: block[1])
        is_much_on_host = safe_sizeof(value) > size + _MUCH_ON_HOST
        resident = _Resident(value, blocks, largest, size, is_much_on_host)
        with self._lock:
            self._residents[key] = resident
            self._sharers[largest[0]].add(key)
            self.device_bytes += size

    def _dismiss(self, key: Hashable) -> _Resident:
        resident = self._residents.pop(key)
        sharers = self._sharers[resident.block[0]]
        sharers.remove(key)
        if not sharers:
            del self._sharers[resident.block[0]]
        self.device_bytes -= resident.size
        return resident

    def _note_stored(self, key: Hashable, value: object) -> None:
        self._stored[key] = object()
        self.counts.off_device_bytes -= self._spilled.pop(key, 0)
        if isinstance(value, Spilled):
            self._spilled[key] = value.nbytes
            self.counts.off_device_bytes += value.nbytes

    def _remove_stored(self, key: Hashable) -> None:
        with self._lock:
            del self._stored[key]
            self.counts.off_device_bytes -= self._spilled.pop(key, 0)
        del self._store[key]

    # ---- Uses ----

    def hold(self, keys: Collection[Hashable]) -> None:
        """Keeps these results from spilling, until they are released."""
        _held.set(frozenset(keys))
        with self._lock:
            for key in keys:
                self._uses[key] += 1

    def release(self, keys: Iterable[Hashable]) -> None:
        with self._lock:
            for key in keys:
                self._uses[key] -= 1
                if not self._uses[key]:
                    del self._uses[key]

    def follow_event_loop(self) -> None:
        """Makes later spills wait for what the event loop, which calls this, has queued so far."""
        self._loop_work = _native.mark()

    def is_spilled(self, key: Hashable) -> bool:
        return key in self._spilled

    # ---- Coming back ----

    def bring_back(self, key: Hashable) -> None:
        """Restores a result if it is spilled. Threads that want the same one share the copy."""
        with self._lock:
            self._copied.wait_for(lambda: key not in self._restoring, _COPY_SECONDS)
            if key not in self._spilled:
                return
            self._restoring.add(key)
        try:
            self.get(key)
        finally:
            with self._lock:
                self._restoring.discard(key)
                self._copied.notify_all()

    def _copy_back(self, spilled: Spilled) -> Any:
        value = spilled.restore()
        with self._lock:
            self.counts.restores += 1
            self.counts.restored_bytes += spilled.nbytes
        return value

    def _restore(self, key: Hashable, spilled: Spilled, version: object) -> Any:
        """The copy on the host goes, since a task may change the result in place."""
        value = self._copy_back(spilled)
        blocks = blocks_in(value)
        with self._store_lock:
            if self._stored.get(key) is not version:
                return value
            if blocks:
                self._admit(key, value, blocks)
                self._remove_stored(key)
            else:
                self._store[key] = value
                with self._lock:
                    self._note_stored(key, value)
        return value

    # ---- Spilling ----

    def spill(self, size: int) -> bool:
        """Spills results that nothing uses, the coldest first, until they come to `size` bytes.

        Returns whether any has left the device meanwhile, on this thread or another.
        """
        before, moved = self.counts.spills, 0
        tried: set[Hashable] = set()
        while moved < size and (group := self._choose(self._residents, but=tried)):
            tried.update(group)
            spills = self.counts.spills
            if not self._move_to_host(group):
                break
            if self.counts.spills != spills:
                moved += max(resident.size for resident in group.values())
            group.clear()  # which frees the blocks
        with self._lock:
            self._copied.wait_for(
                lambda: self.counts.spills != before
                or not any(resident.is_leaving for resident in self._residents.values()),
                _COPY_SECONDS,
            )
            return self.counts.spills != before

    def _choose(
        self, keys: Iterable[Hashable], but: Collection[Hashable] = ()
    ) -> dict[Hashable, _Resident]:
        """The first of these results that can go, with its views: alone it would free nothing."""
        with self._lock:
            for key in keys:
                if key in but or key not in self._residents:
                    continue
                sharers = self._sharers[self._residents[key].block[0]]
                if all(map(self._can_go, sharers)):
                    group = {each: self._residents[each] for each in sharers}
                    for resident in group.values():
                        resident.is_leaving, resident.is_wanted = True, False
                    return group
        return {}

    def _can_go(self, key: Hashable) -> bool:
        resident = self._residents[key]
        # A borrower that still has the result may yet change it. Two references are ours.
        is_borrowed = resident.is_lent and sys.getrefcount(resident.value) > 2
        return not (key in self._uses or resident.is_leaving or resident.is_stuck or is_borrowed)

    def _move_to_host(self, group: dict[Hashable, _Resident]) -> bool:
        """Returns False if the host or this thread can take no more. Such results stay."""
        try:
            first = next(iter(group.values()))
            with self._store_lock:
                if not self.host_limit.make_room(self._store, first.size):
                    return False
            if queued := self._loop_work:
                queued.wait()
            downloads = Downloads(first.block if len(group) > 1 else None)
            for key, resident in group.items():
                if spilled := _try_to_spill(key, resident, downloads):
                    self._replace(key, resident, spilled)
            return True
        except (MemoryError, OSError, Error) as error:
            logger.warning("streampool cannot spill now: %s", repr(error))
            return False
        finally:
            with self._lock:
                for resident in group.values():
                    resident.is_leaving = False
                self._copied.notify_all()

    def _replace(self, key: Hashable, resident: _Resident, spilled: Spilled) -> None:
        """The copy is dropped if the result has been used or deleted meanwhile."""

        def can_leave() -> bool:
            is_wanted = resident.is_wanted or key in self._uses
            return self._residents.get(key) is resident and not is_wanted

        with self._store_lock:
            if not can_leave():
                return
            for address in blocks_in(resident.value) if resident.is_lent else ():
                if address > 0:  # the legacy stream follows every thread's default stream
                    record_block_use(address, LEGACY_STREAM)
            try:
                self._store[key] = spilled
                with self._lock:
                    if can_leave():
                        self._dismiss(key)
                        self._note_stored(key, spilled)
                        self.counts.spills += 1
                        self.counts.spilled_bytes += spilled.nbytes
            finally:
                if key not in self._stored and key in self._store:
                    del self._store[key]

    # ---- What Dask asks of a store ----

    def __getattr__(self, name: str) -> Any:
        return getattr(self.__dict__.get("_store"), name)

    @property
    def fast(self) -> Any:
        """What `evict` could move to disk."""
        fast = self._store.fast
        return fast or self._much_on_host() or fast

    def evict(self) -> int:
        """Dask calls this when the host is short. A result may hold memory on both sides."""
        if not self._store.fast and (group := self._choose(self._much_on_host())):
            self._move_to_host(group)
        with self._store_lock:
            weight = self._store.evict() if self._store.fast else -1
        self.host_limit.is_tight()  # which unpins what the evicted result lay in
        return int(weight)

    def _much_on_host(self) -> list[Hashable]:
        with self._lock:
            return [key for key, each in self._residents.items() if each.is_much_on_host]


def _try_to_spill(key: Hashable, resident: _Resident, downloads: Downloads) -> Spilled | None:
    try:
        return spill(resident.value, downloads)
    except Exception as error:
        is_short = is_out_of_memory(error)  # the result's own pickling may allocate
        if isinstance(error, BlockingIOError | Error) and not is_short:
            raise  # no fault of the result's
        resident.is_stuck = not is_short
        # Dask keeps its log's records, and the error itself would keep the result.
        logger.warning("streampool keeps %r on the device: %s", key, repr(error))
        return None
