"""The worker plug-in."""

import contextlib
import logging
from collections.abc import Collection
from typing import Any

from distributed import Worker, WorkerPlugin
from tornado.ioloop import PeriodicCallback

import streampool
from _streampool_hosts import FRAMEWORKS, install_on_import
from streampool._options import Value
from streampool.dask import allocators, config, dashboard, metrics, rechunk, serializers
from streampool.dask import ordering as streams
from streampool.dask.spilling import Spiller

logger = logging.getLogger("distributed.worker")

_WATCH_MILLISECONDS = 500


class Plugin(WorkerPlugin):
    """Installs the allocators, orders the worker threads' streams, and spills on demand.

    frameworks: which of "cupy", "torch", "numba" and "rmm" allocate from the pool; by default all.
    per_thread_streams: True runs your own functions on their threads' streams, as Dask's are run.
        Their kernels then overlap, so they must share no device data behind Dask's back.
    spill: False keeps results on the device, so a job that outgrows the device fails.
    ordering: False leaves the streams unordered, which gives wrong results. It is for tests.
    options: the pool's, such as initial_size="15GB".

    Each falls back on the key of that name under `streampool` in Dask's configuration.
    """

    name = "streampool"

    def __init__(
        self,
        *,
        frameworks: Collection[str] | None = None,
        per_thread_streams: bool | None = None,
        spill: bool | None = None,
        ordering: bool | None = None,
        **options: Value,
    ) -> None:
        given = {"frameworks": frameworks, "spill": spill, "ordering": ordering, **options}
        given["per_thread_streams"] = per_thread_streams
        self._settings = {key: value for key, value in given.items() if value is not None}
        self._undo: dict[str, contextlib.ExitStack] = {}  # workers in one process share a plug-in

    def setup(self, worker: Worker) -> None:
        settings = config.section() | self._settings
        frameworks = _parse_frameworks(settings.pop("frameworks", list(FRAMEWORKS)))
        every_task = _pop_switch(settings, "per_thread_streams", default=False)
        spills = _pop_switch(settings, "spill", default=True)
        ordered = _pop_switch(settings, "ordering", default=True)
        streampool.configure(**settings)

        undo = self._undo[worker.id] = contextlib.ExitStack()
        streams.attach(worker, undo, ordered=ordered, every_task=every_task)
        serializers.register()
        for framework in frameworks:
            install_on_import(framework, logger.warning)
        rechunk.register()
        spiller = Spiller(worker, undo) if spills else None
        metrics.attach(worker, undo, spiller.metrics if spiller else dict)
        worker.loop.add_callback(dashboard.offer, worker)

        warned: set[str] = set()
        watch = PeriodicCallback(lambda: _warn(worker, frameworks, warned), _WATCH_MILLISECONDS)
        watch.start()
        undo.callback(watch.stop)

    def teardown(self, worker: Worker) -> None:
        """The allocators stay, since live arrays depend on them."""
        if undo := self._undo.pop(worker.id, None):
            undo.close()


def _pop_switch(settings: dict[str, Any], key: str, *, default: bool) -> bool:
    value = settings.pop(key, default)
    if not isinstance(value, bool):
        raise ValueError(f"{key}: {value!r} is neither true nor false")
    return value


def _parse_frameworks(names: str | Collection[str]) -> list[str]:
    listed = names.replace(",", " ").split() if isinstance(names, str) else names
    for name in listed:
        if name not in FRAMEWORKS:
            raise ValueError(f"frameworks: {name!r} is none of {', '.join(FRAMEWORKS)}")
    return list(listed)


def _warn(worker: Worker, frameworks: list[str], warned: set[str]) -> None:
    """Once each, in the worker's log and as a warning in its clients."""
    for complaint in set(allocators.complaints(frameworks)) - warned:
        warned.add(complaint)
        logger.warning("%s", complaint)
        worker.log_event("warn", complaint)
