"""Spills a worker's results when the pool is short, and brings them back for tasks and sends.

The pool calls `_on_shortage` on whichever thread is allocating. The remedies, in order: spill this
worker's results; have the other workers on the GPU spill theirs; wait for the tasks that are
running. Only a task's own thread can take the last two, since they need the event loop.
"""

import asyncio
import contextlib
import dataclasses
import gc
import logging
import threading
import time
from collections.abc import Awaitable, Callable, Collection, Hashable
from concurrent.futures import ThreadPoolExecutor
from contextvars import ContextVar
from typing import Any

from distributed import Worker
from distributed.comm.inproc import InProc
from distributed.utils import run_in_executor_with_context
from distributed.worker_state_machine import ExecuteFailureEvent, RescheduleEvent
from tornado.ioloop import PeriodicCallback

from _streampool_hosts import rmm_cache
from streampool import _native, _shortage, pinned_stats, pools, stats
from streampool._memory import trim_device, trim_pinned
from streampool.dask import arrivals, siblings
from streampool.dask.purity import Purity
from streampool.dask.results import Results, sending
from streampool.dask.waiting import Line, Others, User
from streampool.dask.wrapping import wrap

logger = logging.getLogger("distributed.worker")

_MIB = 1 << 20
_HEADROOM = 512 * _MIB  # for the driver and the libraries, which cannot ask the pool for memory
_LARGEST_BATCH = 256 * _MIB
_LARGEST_CHUNK = 32 * _MIB  # of the pool's pages
_WATCH_MILLISECONDS = 500
_IDLE_SECONDS = 60  # after this long with no spill or restore, idle pinned memory is unpinned

_NO_RERUN = (
    "%r ran out of memory beside other tasks, and might fit alone. If it changes none of its "
    "inputs, give it `retries`. Otherwise use fewer threads"
)

# The workers of one process share its pool.
_line = Line()
_spillers: list["Spiller"] = []

_task: ContextVar[User | None] = ContextVar("task", default=None)


class Spiller:
    """Made on the event loop's thread."""

    def __init__(self, worker: Worker, undo: contextlib.ExitStack) -> None:
        self._worker = worker
        self._loop, self._loop_thread = asyncio.get_running_loop(), threading.get_ident()
        self._results = Results.of(worker)
        self._siblings = siblings.Siblings(worker)
        # Each running task may be waiting in one of these threads, and sends must get past them.
        self._threads = ThreadPoolExecutor(worker.state.nthreads + 2, "streampool-spill")
        # dask-cuda's device_memory_limit
        self._mark = getattr(getattr(self._results, "device_buffer", None), "n", float("inf"))
        self._next_look = 0  # the results' size past which the device's headroom is looked at
        self._last_move = (0, 0.0)  # the number of spills and restores, and since when
        self._reruns = 0
        self._remedy, self._is_remedy = contextlib.ExitStack(), False
        self._attach(undo)

    def _attach(self, undo: contextlib.ExitStack) -> None:
        worker, results = self._worker, self._results
        arrivals.register()
        logger.addFilter(_is_worth_logging)
        results.is_on = True
        undo.callback(setattr, results, "is_on", False)
        _spillers.append(self)
        undo.callback(_spillers.remove, self)
        undo.enter_context(self._remedy)
        self._offer_remedy()
        undo.enter_context(wrap(worker, "execute", self._execute))
        undo.enter_context(wrap(worker, "gather_dep", self._fetch))
        get_data = worker.handlers["get_data"]

        async def send(comm: Any, keys: Collection[Hashable], **keywords: Any) -> Any:
            return await self._send(get_data, comm, keys, **keywords)

        worker.handlers.update({"get_data": send, siblings.OPERATION: self._answer_sibling})
        undo.callback(worker.handlers.update, get_data=get_data)
        undo.callback(worker.handlers.update, {siblings.OPERATION: _refuse_sibling})
        watch = PeriodicCallback(self._watch, _WATCH_MILLISECONDS)
        watch.start()
        undo.callback(watch.stop)

    def metrics(self) -> dict[str, float]:
        waits = {"waited_seconds": _line.waited_seconds, "reruns": self._reruns}
        return dataclasses.asdict(self._results.counts) | waits

    def _off_loop(self, function: Callable[..., Any], *arguments: Any) -> Awaitable[Any]:
        return run_in_executor_with_context(self._threads, function, *arguments)

    # ---- Tasks ----

    async def _execute(self, execute: Callable[..., Any], key: Any, *, stimulus_id: str) -> Any:
        """Wraps Worker.execute."""
        task = self._worker.state.tasks[key]
        inputs = [
            each.key for each in task.dependencies if each.key not in self._worker.state.actors
        ]
        user = User(is_task=True, will_end=lambda: task.state != "long-running")
        _task.set(user)
        self._end_use_once_stored(user, inputs)
        present = [each for each in inputs if each in self._results]
        while True:
            await _line.turn(user)
            self._begin_use(user, inputs)
            if self._is_past_a_mark() or any(map(self._results.is_spilled, inputs)):
                await self._off_loop(self._prepare, inputs)
            if not user.gave_way:
                if not all(each in self._results for each in present):  # cancelled meanwhile
                    return RescheduleEvent(key=key, stimulus_id=stimulus_id)
                user.can_run_again = Purity(task, self._results).can_run_again
                event = await execute(key, stimulus_id=stimulus_id)
                if task.run_spec and task.run_spec.is_coro:
                    self._results.follow_event_loop()
                if not (user.gave_way and isinstance(event, ExecuteFailureEvent)):
                    return event
                if not user.can_run_again():
                    logger.warning(_NO_RERUN, key)
                    return event
                del event
                gc.collect()  # a failed task's temporaries lie in cycles with its exceptions
            logger.info("%r gave way to other tasks for want of memory, and will run again", key)
            self._end_use(user, inputs)
            self._reruns += 1
            user.gave_way = False

    def _begin_use(self, user: User, keys: Collection[Hashable]) -> None:
        self._results.hold(keys)
        _line.join(user)

    def _end_use(self, user: User, keys: Collection[Hashable]) -> None:
        if user in _line:
            self._results.release(keys)
            _line.leave(user)

    def _end_use_once_stored(self, user: User, keys: Collection[Hashable]) -> None:
        """Dask stores what this coroutine returns in a callback, which comes before this one."""
        if running := asyncio.current_task():
            running.add_done_callback(lambda _: self._end_use(user, keys))

    def _prepare(self, keys: Collection[Hashable]) -> None:
        """Off the event loop, so that copies overlap and can wait for room."""
        with contextlib.suppress(Exception):  # Dask reads each result again, and reports a failure
            for key in keys:
                self._results.bring_back(key)
            self._keep_marks()

    # ---- Transfers ----

    async def _fetch(self, gather_dep: Callable[..., Any], /, *call: Any, **keywords: Any) -> Any:
        """Wraps Worker.gather_dep."""
        _task.set(None)
        self._begin_use(user := User(), ())
        self._end_use_once_stored(user, ())
        return await arrivals.fetch(lambda: gather_dep(*call, **keywords))

    async def _send(
        self, get_data: Callable[..., Any], comm: Any, keys: Collection[Hashable], **keywords: Any
    ) -> Any:
        """Wraps Worker.get_data. What cannot come back to the device is sent from the host.

        Within a process Dask passes the objects themselves, so there a worker must ask again for
        those. It gets the others meanwhile, since all that it wants may never fit at once.
        """
        is_serialised = not isinstance(comm, InProc)
        must_be_on_device = not is_serialised and keywords.get("who")
        _task.set(None)
        self._begin_use(user := User(), keys)
        token = sending.set(False)
        try:
            if any(map(self._results.is_spilled, keys)):
                await self._off_loop(self._prepare, keys)
            ready = [
                key for key in keys if not (must_be_on_device and self._results.is_spilled(key))
            ]
            if keys and not ready:
                return {"status": "busy"}
            sending.set(is_serialised)
            return await get_data(comm, ready, **keywords)
        finally:
            sending.reset(token)
            self._end_use(user, keys)

    # ---- Shortages ----

    def _offer_remedy(self) -> None:
        """A cache of RMM's grows with its lock held, and a spill would free into that cache.

        Under that lock, even the handler's wait for the GIL could last for ever.
        """
        if rmm_cache():
            self._remedy.close()
            self._is_remedy = False
        elif not self._is_remedy:
            self._remedy.enter_context(_shortage.remedy(self._on_shortage))
            self._is_remedy = True

    def _on_shortage(self, size: int) -> bool:
        unused, most = _native.device_memory()
        if size > most or rmm_cache():
            return False
        is_device_short = unused < size + 2 * _MIB  # or else max_size is what has been reached
        if is_device_short:
            self._next_look = 0
        user = _task.get()
        if any(each._spill_for(size) for each in list(_spillers)):
            if user:
                user.was_alone = False
            return True
        if not user or user.gave_way or user not in _line:
            return False
        if threading.get_ident() == self._loop_thread:
            return False
        answer = self._ask_siblings(user, size) if is_device_short else siblings.Answer()
        return answer.made_room or _line.wait(user, answer.users)

    def _spill_for(self, size: int) -> bool:
        """Each shortage may cost a wait for the device, so a small one frees more than it needs."""
        return self._results.spill(max(size, min(self._results.device_bytes // 32, _LARGEST_BATCH)))

    def _ask_siblings(self, user: User, size: int) -> siblings.Answer:
        asking = self._siblings.ask(_native.device_slot(), size)
        with _line.waiting(user), contextlib.suppress(TimeoutError):
            return asyncio.run_coroutine_threadsafe(asking, self._loop).result(siblings.SECONDS)
        return siblings.Answer()

    async def _answer_sibling(self, slot: Collection[int], size: int) -> list[Any]:
        def make_room() -> bool | None:
            """None if this worker has no memory on that device."""
            if not _has_first_device() or _native.device_slot() != tuple(slot):
                return None
            return self._give_to_driver(size)

        made_room = await self._off_loop(make_room)
        users = Others() if made_room is None else _line.others()
        if users.any_running and not made_room:
            _line.shut()
        return siblings.Answer(bool(made_room), users).to_message()

    def _give_to_driver(self, size: int) -> bool:
        """Idle memory, and results as far as that falls short. Returns whether any has gone."""
        before = stats().reserved_bytes
        keep = max(before - size - _LARGEST_CHUNK, 0)  # a trim splits no chunk to reach its goal
        trim_device(keep)
        lacking = size - (before - stats().reserved_bytes)
        if spilled := lacking > 0 and self._results.spill(lacking):
            trim_device(keep)
        return spilled or stats().reserved_bytes < before

    # ---- Marks ----

    def _is_past_a_mark(self) -> bool:
        return self._results.device_bytes > min(self._mark, self._next_look)

    def _keep_marks(self) -> None:
        """Keeps to dask-cuda's mark, and leaves the device some headroom."""
        results = self._results
        if (excess := results.device_bytes - self._mark) > 0:
            results.spill(int(excess))
        if results.device_bytes > self._next_look and _has_first_device():
            unused = _native.device_memory()[0]
            spare = unused - min(_HEADROOM, (results.device_bytes + unused) // 8)
            if spare < 0:
                self._give_to_driver(-spare)
            self._next_look = results.device_bytes + max(spare // 8, 0)  # others grow meanwhile

    async def _watch(self) -> None:
        """Dask would pause a worker for pinned memory that holds nothing any more."""
        self._offer_remedy()
        self._next_look = min(self._next_look, self._results.device_bytes)
        if self._results.device_bytes > self._mark:
            await self._off_loop(self._keep_marks)
        moves = self._results.counts.spills + self._results.counts.restores
        if moves != self._last_move[0]:
            self._last_move = moves, time.monotonic()
        if not moves or not pinned_stats().pinned_bytes:
            return
        if time.monotonic() > self._last_move[1] + _IDLE_SECONDS and not self._worker.active_keys:
            self._last_move = moves, time.monotonic()
            await self._off_loop(trim_pinned)
        else:
            await self._off_loop(self._results.host_limit.is_tight)


def _has_first_device() -> bool:
    """Our threads use that device, and must not start a context there for nothing."""
    return any(pool.device == 0 for pool in pools())


def _is_worth_logging(record: logging.LogRecord) -> bool:
    """Dask reports a failure of a task that has only given way."""
    user = _task.get()
    will_run_again = user and user.gave_way and user.can_run_again()
    return not (will_run_again and str(record.msg).startswith("Compute Failed"))


def _refuse_sibling(slot: object, size: int) -> list[Any]:
    return siblings.Answer().to_message()
