"""The worker plug-in."""

import collections
import contextlib
import dataclasses
import logging
from collections.abc import Collection

from distributed import Worker, WorkerPlugin
from tornado.ioloop import PeriodicCallback

import streampool
from _streampool_hosts import FRAMEWORKS, install_on_import, loaded
from streampool._options import Value
from streampool.dask import allocators, config, serializers
from streampool.dask import ordering as streams

logger = logging.getLogger("distributed.worker")

_WATCH_MILLISECONDS = 500


class Plugin(WorkerPlugin):
    """Installs the allocators, and gives each worker thread its own default stream.

    frameworks: which of "cupy", "torch", "numba" and "rmm" allocate from the pool; by default all.
    ordering: False leaves the streams unordered, which gives wrong results. It is for tests.
    options: the pool's, such as initial_size="15GB".

    Each falls back on the key of that name under `streampool` in Dask's configuration.
    """

    name = "streampool"

    def __init__(
        self,
        *,
        frameworks: Collection[str] | None = None,
        ordering: bool | None = None,
        **options: Value,
    ) -> None:
        given = {"frameworks": frameworks, "ordering": ordering, **options}
        self._settings = {key: value for key, value in given.items() if value is not None}
        self._undo: dict[str, contextlib.ExitStack] = {}  # workers in one process share a plug-in

    def setup(self, worker: Worker) -> None:
        settings = config.section() | self._settings
        frameworks = _parse_frameworks(settings.pop("frameworks", list(FRAMEWORKS)))
        ordered = settings.pop("ordering", True) is not False
        streampool.configure(**settings)

        undo = self._undo[worker.id] = contextlib.ExitStack()
        streams.attach(worker, undo, ordered=ordered)
        serializers.register()
        for framework in frameworks:
            install_on_import(framework, logger.warning)

        # A heartbeat may be halfway through the dict, and a change to that one closes the worker.
        worker.metrics = worker.metrics | {self.name: _metrics}
        undo.callback(_remove_metric, worker, self.name)
        warned: set[str] = set()
        watch = PeriodicCallback(lambda: _warn(worker, frameworks, warned), _WATCH_MILLISECONDS)
        watch.start()
        undo.callback(watch.stop)

    def teardown(self, worker: Worker) -> None:
        """The allocators stay, since live arrays depend on them."""
        if undo := self._undo.pop(worker.id, None):
            undo.close()


def _parse_frameworks(names: str | Collection[str]) -> list[str]:
    listed = names.replace(",", " ").split() if isinstance(names, str) else names
    for name in listed:
        if name not in FRAMEWORKS:
            raise ValueError(f"frameworks: {name!r} is none of {', '.join(FRAMEWORKS)}")
    return list(listed)


def _remove_metric(worker: Worker, name: str) -> None:
    worker.metrics = {key: metric for key, metric in worker.metrics.items() if key != name}


def _metrics(_: Worker) -> dict[str, int]:
    """Summed over the worker's pools. It makes no CUDA call."""
    totals = collections.Counter(dict.fromkeys(streampool.PoolStats.__annotations__, 0))
    for pool in streampool.pools():
        totals.update(dataclasses.asdict(pool))
    del totals["context_id"], totals["device"]
    peer = loaded("streampool._peer")
    return dict(totals) | (peer.traffic() if peer else {})


def _warn(worker: Worker, frameworks: list[str], warned: set[str]) -> None:
    """Once each, in the worker's log and as a warning in its clients."""
    for complaint in set(allocators.complaints(frameworks)) - warned:
        warned.add(complaint)
        logger.warning("%s", complaint)
        worker.log_event("warn", complaint)
