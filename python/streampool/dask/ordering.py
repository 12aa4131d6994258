"""Puts tasks on their threads' own default streams, and keeps those streams in order.

Tasks that run at once may share an array behind Dask's back, such as a model in a cache, and rely
on the legacy stream to order their work. So a task that is not pure (see `purity`) stays on the
stream that it would have had, unless the user has asked for per-thread streams.

A task ends only once its stream has finished. By then its result is complete, whoever reads, sends
or spills it, and Dask has held its inputs for as long as any kernel read them. That needs no
knowledge of what a result contains, or of who allocated it. The thread waits without the GIL, and
the other threads' streams run on.

Two more hand-overs are ordered. A task starts after what the event loop has queued, such as the
copy that brought an input back from a spill. And a thread that calls on the event loop, as a P2P
shuffle or a worker client does to pass it data, first waits for its own stream.

Tasks that run at once also share the frameworks' own device state, such as CuPy's random generator.
_streampool_cupy_state and torch_state order that. A framework whose state cannot be ordered stays
on the legacy stream.
"""

import contextlib
import dataclasses
import functools
import logging
import threading
from collections.abc import Callable
from concurrent.futures import Executor
from contextvars import ContextVar
from types import SimpleNamespace
from typing import Any

from distributed import Worker

import _streampool_cupy_state as cupy_state
import _streampool_turns as turns
from _streampool_hosts import after_import, loaded
from streampool import LEGACY_STREAM, PER_THREAD_STREAM, _native
from streampool.dask import torch_state
from streampool.dask.purity import Purity
from streampool.dask.wrapping import wrap

logger = logging.getLogger("distributed.worker")

_attached: list[str] = []
_kept_on_legacy_stream: set[str] = set()  # frameworks, by name

_purity: ContextVar[Purity | None] = ContextVar("purity", default=None)


def attach(worker: Worker, undo: contextlib.ExitStack, *, ordered: bool, every_task: bool) -> None:
    """With `every_task`, those that are not pure get their threads' streams too."""
    seen: set[Executor] = set()

    def wrap_executors() -> None:
        for executor in set(worker.executors.values()) - seen:
            seen.add(executor)
            if _has_threads(executor):
                only_serialises = executor is worker.executors.get("offload")
                submit = _Submit(ordered, every_call=every_task or only_serialises or not ordered)
                undo.enter_context(wrap(executor, "submit", submit))

    async def execute(original: Callable[..., Any], key: Any, **keywords: Any) -> Any:
        wrap_executors()  # other plug-ins add theirs at any time
        # CuPy is the one framework that pure tasks use.
        task = worker.state.tasks.get(key) if loaded("cupy") else None
        _purity.set(Purity(task, worker.data) if task else None)
        return await original(key, **keywords)

    turns.switch(on=ordered)
    after_import("cupy", lambda: _order_state("CuPy", cupy_state.order))
    after_import("streampool.torch", lambda: _order_state("PyTorch", torch_state.order))
    wrap_executors()
    undo.enter_context(wrap(worker, "execute", execute))
    if ordered:
        loop = worker.loop
        undo.enter_context(wrap(loop, "add_callback", _CallOnLoop(threading.get_ident())))
        after_import("cupy", lambda: loop.add_callback(_keep_on_legacy_stream))
    _attached.append(worker.id)
    undo.callback(_attached.remove, worker.id)


def stream_for_sending() -> int:
    """The default stream on which to read data that another thread may have made.

    The legacy stream follows them all, and holds them all up. With the plug-in there is no need.
    """
    return PER_THREAD_STREAM if _attached else LEGACY_STREAM


def cupy_stream(handle: int) -> Any:
    """CuPy's own null stream may mean either default stream."""
    import cupy

    if handle == PER_THREAD_STREAM:
        return cupy.cuda.Stream.ptds
    return cupy.cuda.Stream.from_external(SimpleNamespace(__cuda_stream__=lambda: (0, handle)))


def _order_state(framework: str, order: Callable[[], None]) -> None:
    try:
        order()
    except Exception as error:  # or it would fail the task's own import
        _kept_on_legacy_stream.add(framework)
        logger.warning("streampool keeps %s on the legacy stream: %s", framework, str(error))


def _has_threads(executor: Executor) -> bool:
    """By name, as Dask tells, since its own class is no kin of the standard library's."""
    return any("ThreadPoolExecutor" in str(kind) for kind in type(executor).__mro__)


@dataclasses.dataclass(frozen=True)
class _Submit:
    """Wraps an executor's `submit`."""

    ordered: bool
    every_call: bool  # gets its thread's own stream, and not only a pure task

    def __call__(self, submit: Callable[..., Any], /, *call: Any, **keywords: Any) -> Any:
        run = (_run_on_own_stream,) if self.every_call else (_run_apart_if_pure, _purity.get())
        order = (_run_in_order, _native.mark()) if self.ordered else ()
        return submit(*order, *run, *call, **keywords)


def _run_in_order(
    mark: _native.Mark | None, run: Callable[..., Any], /, *call: Any, **keywords: Any
) -> Any:
    if mark:
        mark.wait()
    try:
        return run(*call, **keywords)
    finally:
        _native.settle()


@dataclasses.dataclass(frozen=True)
class _CallOnLoop:
    loop_thread: int

    def __call__(self, add_callback: Callable[..., Any], /, *call: Any, **keywords: Any) -> None:
        if threading.get_ident() != self.loop_thread:
            _native.settle()
        add_callback(*call, **keywords)


def _keep_on_legacy_stream() -> None:
    """For the event loop, whatever CuPy's default: what it unpickles may go to a running task."""
    import cupy

    if _has_device(cupy) and cupy.cuda.get_current_stream().ptr == PER_THREAD_STREAM:
        cupy_stream(LEGACY_STREAM).use()


def _run_apart_if_pure(
    purity: Purity | None, function: Callable[..., Any], /, *arguments: Any, **keywords: Any
) -> Any:
    if purity and purity.can_run_apart():
        return _run_on_own_stream(function, *arguments, **keywords)
    try:
        return function(*arguments, **keywords)
    finally:
        _native.join_blocking_streams()  # as a reader on the legacy stream would have


def _run_on_own_stream(function: Callable[..., Any], /, *arguments: Any, **keywords: Any) -> Any:
    """What this leaves on the legacy stream is safe too: default streams take turns with that."""
    with contextlib.ExitStack() as stack:
        if (cupy := loaded("cupy")) and _has_device(cupy):
            handle = LEGACY_STREAM if "CuPy" in _kept_on_legacy_stream else PER_THREAD_STREAM
            stack.enter_context(cupy_stream(handle))
        # PyTorch's own cache, and its threads for autograd, would take all such streams for one.
        ours = None if "PyTorch" in _kept_on_legacy_stream else loaded("streampool.torch")
        if ours and ours.is_installed() and (torch := ours.torch).cuda.is_initialized():
            stack.enter_context(torch.cuda.stream(torch.cuda.ExternalStream(PER_THREAD_STREAM)))
            stack.enter_context(torch.autograd.set_multithreading_enabled(False))
            stack.enter_context(torch_state.without_cast_cache())
        return function(*arguments, **keywords)


@functools.cache
def _has_device(cupy: Any) -> bool:
    try:
        return bool(cupy.cuda.runtime.getDeviceCount())
    except RuntimeError:
        return False
