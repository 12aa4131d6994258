"""A worker's figures, for its heartbeats and for Prometheus."""

import collections
import contextlib
import dataclasses
import functools
import importlib.util
from collections.abc import Callable, Iterator, Mapping
from typing import Any

import dask.config
from distributed import Worker

import streampool
from _streampool_hosts import loaded

NAME = "streampool"

Figures = Mapping[str, float]

# For each of Prometheus' metrics: its kind, its help, its label, and the figure for each value.
_FAMILIES: dict[str, tuple[str, str, str | None, dict[str, str]]] = {
    "pool_bytes": (
        "gauge",
        "Device memory that the pool holds",
        "state",
        {"live": "live_bytes", "cached": "cached_bytes", "pending": "pending_bytes"},
    ),
    "peak_bytes": (
        "gauge",
        "The most device memory that has been live, and that the pool has held",
        "state",
        {"live": "peak_live_bytes", "reserved": "peak_reserved_bytes"},
    ),
    "pinned_bytes": ("gauge", "Host memory that is pinned", None, {"": "pinned_bytes"}),
    "off_device_bytes": (
        "gauge",
        "Results that are spilled, on the host or on disk",
        None,
        {"": "off_device_bytes"},
    ),
    "allocations": (
        "counter",
        "Requests for device memory",
        "outcome",
        {"served": "allocations", "failed": "failed_allocations"},
    ),
    "spills": (
        "counter",
        "Results that have left the device, and that have come back",
        "direction",
        {"out": "spills", "back": "restores"},
    ),
    "spill_bytes": (
        "counter",
        "The size of the results that have left the device, and that have come back",
        "direction",
        {"out": "spilled_bytes", "back": "restored_bytes"},
    ),
    "wait_seconds": (
        "counter",
        "Time that tasks have waited for other tasks' memory",
        None,
        {"": "waited_seconds"},
    ),
    "reruns": ("counter", "Tasks that gave way to others, and ran again", None, {"": "reruns"}),
    "sent_bytes": (
        "counter",
        "Traffic that the comm has sent",
        "protocol",
        {"eager": "sent_eager_bytes", "rendezvous": "sent_rendezvous_bytes"},
    ),
    "received_bytes": (
        "counter",
        "Traffic that the comm has received",
        "protocol",
        {"eager": "received_eager_bytes", "rendezvous": "received_rendezvous_bytes"},
    ),
}

_sources: dict[str, Callable[[], Figures]] = {}
"""For each worker of this process, by its id."""


def attach(worker: Worker, undo: contextlib.ExitStack, more: Callable[[], Figures]) -> None:
    def read(_: object = None) -> Figures:
        return {**_read_process(), **more()}

    # A heartbeat may be halfway through the dict, and a change to that one closes the worker.
    worker.metrics = worker.metrics | {NAME: read}
    undo.callback(_remove_metric, worker)
    _sources[worker.id] = read
    undo.callback(_sources.pop, worker.id)
    if importlib.util.find_spec("prometheus_client"):
        _register_collector()


def _remove_metric(worker: Worker) -> None:
    worker.metrics = {key: metric for key, metric in worker.metrics.items() if key != NAME}


def _read_process() -> Figures:
    """Summed over the process's pools. It makes no CUDA call."""
    totals = collections.Counter(dict.fromkeys(streampool.PoolStats.__annotations__, 0))
    for pool in streampool.pools():
        totals.update(dataclasses.asdict(pool))
    del totals["context_id"], totals["device"]
    totals["pinned_bytes"] = streampool.pinned_stats().pinned_bytes
    peer = loaded("streampool._peer")
    return dict(totals) | (peer.traffic() if peer else {})


@functools.cache
def _register_collector() -> None:
    import prometheus_client

    prometheus_client.REGISTRY.register(_Collector())


class _Collector:
    """A process has one registry, so like Dask's own this speaks for one worker: the newest."""

    def collect(self) -> Iterator[Any]:
        from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

        if not _sources:
            return
        figures = next(reversed(_sources.values()))()
        namespace = dask.config.get("distributed.dashboard.prometheus.namespace")
        for name, (kind, text, label, keys) in _FAMILIES.items():
            make = GaugeMetricFamily if kind == "gauge" else CounterMetricFamily
            full_name = "_".join(filter(None, (namespace, "worker", NAME, name)))
            family = make(full_name, text, labels=[label] if label else [])
            for value, key in keys.items():
                family.add_metric([value] if label else [], figures.get(key, 0))
            yield family
