"""The page /streampool of the scheduler's dashboard, drawn from the workers' heartbeats.

It needs no Bokeh and no GPU. Workers offer it to the scheduler, so that the one preload is enough.
"""

import collections
import contextlib
import dataclasses
import logging
import pickle
import time
from collections.abc import Sequence
from pathlib import Path
from typing import Any

from dask.utils import format_bytes
from distributed import Scheduler, SchedulerPlugin, Worker
from tornado import web
from tornado.ioloop import PeriodicCallback

from streampool.dask.metrics import NAME, Figures

logger = logging.getLogger("distributed.worker")

SECONDS = 120
"""How far back the charts go. There is one sample a second."""

_WIDTH, _HEIGHT = 480, 140  # of a chart's plot, in the units of its SVG


async def offer(worker: Worker) -> None:
    try:
        await worker.scheduler.register_scheduler_plugin(
            plugin=pickle.dumps(Dashboard()), name=NAME, idempotent=True
        )
    except Exception as error:  # a scheduler on TCP need not have the package
        logger.info("The scheduler's dashboard has no streampool page: %s", repr(error))


class Dashboard(SchedulerPlugin):
    name = NAME

    def start(self, scheduler: Scheduler) -> None:  # type: ignore[override]
        self._scheduler = scheduler
        self._samples = collections.deque[dict[str, float]](maxlen=SECONDS)
        self._previous: dict[str, Figures] = {}
        self._sampled_at = time.monotonic()
        self._timer = PeriodicCallback(self._sample, 1000)
        self._timer.start()
        route = (rf"(?:/.*)?/{NAME}", _Page, {"dashboard": self})  # under any http_prefix
        scheduler.http_application.add_handlers(".*", [route])
        _add_to_menu(scheduler)

    async def close(self) -> None:
        self._timer.stop()

    def _figures(self) -> dict[str, Figures]:
        """For each worker that has the plug-in, by address. What it lacks counts as 0."""
        figures: dict[str, Figures] = {}
        for address, worker in self._scheduler.workers.items():
            if NAME in worker.metrics:
                each = figures[address] = collections.Counter(worker.metrics[NAME])
                for way in ("sent", "received"):
                    each[f"{way}_bytes"] = (
                        each[f"{way}_eager_bytes"] + each[f"{way}_rendezvous_bytes"]
                    )
        return figures

    def _sample(self) -> None:
        """Rates are worked out for each worker, so one that joins or leaves makes no spike."""
        now, figures = time.monotonic(), self._figures()
        sample = collections.defaultdict[str, float](float)
        for address, each in figures.items():
            before = self._previous.get(address, each)
            for line in _LEVELS:
                sample[line.key] += each[line.key]
            for line in _RATES:
                sample[line.key] += (each[line.key] - before[line.key]) / (now - self._sampled_at)
        self._samples.append(sample)
        self._previous, self._sampled_at = figures, now

    def view(self) -> dict[str, Any]:
        """What the template shows."""
        figures, workers = self._figures(), self._scheduler.workers
        return {
            "charts": [
                _chart("Memory", "", _LEVELS, self._samples),
                _chart("Spills and traffic", "/s", _RATES, self._samples),
            ],
            "rows": sorted(
                ((str(workers[address].name), address, each) for address, each in figures.items()),
                key=lambda row: (len(row[0]), row[0]),
            ),
            "largest": max(
                (each["reserved_bytes"] + each["off_device_bytes"] for each in figures.values()),
                default=0,
            ),
            "size": lambda count: format_bytes(int(count)),
            "width": _WIDTH,
            "height": _HEIGHT,
            "seconds": SECONDS,
        }


class _Page(web.RequestHandler):
    def initialize(self, dashboard: Dashboard) -> None:
        self._dashboard = dashboard

    def get(self) -> None:
        self.render(str(Path(__file__).with_name("dashboard.html")), **self._dashboard.view())


def _add_to_menu(scheduler: Scheduler) -> None:
    """Dask has no call for this. Its Bokeh pages, if it has them, all share one list of links."""
    for application in scheduler.http_application.applications:
        with contextlib.suppress(AttributeError, LookupError):
            handler = application.applications["/status"].application.handlers[0]
            handler._func.args[1]["pages"].append(NAME)


# ---- Charts ----


@dataclasses.dataclass(frozen=True)
class _Line:
    key: str
    label: str
    style: str  # a class of the page's


_LEVELS = (
    _Line("reserved_bytes", "reserved", "cached"),
    _Line("live_bytes", "live", "live"),
    _Line("off_device_bytes", "spilled", "spilled"),
)
_RATES = (
    _Line("spilled_bytes", "spilling", "spilled"),
    _Line("restored_bytes", "coming back", "live"),
    _Line("received_bytes", "received", "traffic"),
)


def _chart(
    title: str, unit: str, lines: Sequence[_Line], samples: Sequence[dict[str, float]]
) -> dict[str, Any]:
    """The newest sample is at the right edge, and the top is a power of two."""
    most = max((sample[line.key] for sample in samples for line in lines), default=0)
    top = 1 << max(int(most - 1).bit_length(), 20)

    def points(key: str) -> str:
        return " ".join(
            f"{_WIDTH * (1 - age / (SECONDS - 1)):.1f},{_HEIGHT * (1 - sample[key] / top):.1f}"
            for age, sample in enumerate(reversed(samples))
        )

    drawn = [(line, points(line.key), samples[-1][line.key] if samples else 0) for line in lines]
    return {"title": title, "unit": unit, "top": top, "lines": drawn}
