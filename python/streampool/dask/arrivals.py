"""Lets a result that arrives from another worker land on the host, if the device has no room.

Dask cannot recover from a result that fails to deserialise, and its event loop cannot wait for
room. So the frames are kept as they came, and deserialised when a task needs the result.
"""

import functools
from collections.abc import Awaitable, Callable
from contextvars import ContextVar
from typing import Any

from distributed.protocol.serialize import deserialize, families
from distributed.worker_state_machine import GatherDepFailureEvent, GatherDepSuccessEvent

from streampool.dask.frames import InTransit
from streampool.dask.spilled import Deferred, Downloads, is_out_of_memory, spill

_deferred: ContextVar[list[Deferred] | None] = ContextVar("deferred", default=None)
"""During a fetch, what stands in for the parts that found no room."""


@functools.cache
def register() -> None:
    for name in ("cuda", "dask", "pickle"):
        dumps, loads, wants_context = families[name]
        families[name] = dumps, functools.partial(_load_or_defer, loads), wants_context


def _load_or_defer(loads: Callable[..., Any], header: dict[str, Any], frames: list[Any]) -> Any:
    if (deferred := _deferred.get()) is None:
        return loads(header, frames)
    if not any(isinstance(frame, InTransit) for frame in frames):
        token = _deferred.set(None)  # so an object is deferred whole, and never a part of it
        try:
            return loads(header, frames)
        except Exception as error:
            if not is_out_of_memory(error):
                raise
        finally:
            _deferred.reset(token)
    deferred.append(Deferred(deserialize, header, list(frames)))
    return deferred[-1]


def _has_deferred(value: Any) -> bool:
    """Dask deserialises the members of plain collections one by one."""
    members = value.values() if isinstance(value, dict) else value
    if type(value) in (dict, list, set, tuple):
        return any(map(_has_deferred, members))
    return isinstance(value, Deferred)


async def fetch(gather_dep: Callable[[], Awaitable[Any]]) -> Any:
    deferred: list[Deferred] = []
    _deferred.set(deferred)
    event = await gather_dep()
    if not (deferred and isinstance(event, GatherDepSuccessEvent)):
        return event
    deferred.clear()  # a comm that was read meanwhile keeps a copy of this context
    try:
        for key, value in event.data.items():
            if _has_deferred(value):
                event.data[key] = spill(value, Downloads())
    except Exception as error:
        return GatherDepFailureEvent.from_exception(
            error,
            worker=event.worker,
            total_nbytes=event.total_nbytes,
            stimulus_id=event.stimulus_id,
        )
    return event
