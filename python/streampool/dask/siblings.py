"""Asks the cluster's other workers on the same GPU to spill.

Pools hand each other their idle memory unasked by Dask. But a worker's results are not idle, and
the first worker to fill a GPU with them would leave none of it to the rest.
"""

import asyncio
import dataclasses
import time
from typing import Any

from distributed import Worker
from distributed.comm.addressing import get_address_host

from streampool.dask.waiting import Others

OPERATION = "streampool_make_room"

SECONDS = 30
"""The most that asking takes, even if the event loop has stopped."""

_ANSWER_SECONDS = 5
_LIST_SECONDS = 1  # how long the list of the host's workers is trusted


@dataclasses.dataclass(frozen=True)
class Answer:
    made_room: bool = False
    users: Others = dataclasses.field(default_factory=Others)

    def to_message(self) -> list[Any]:
        return [self.made_room, self.users.any_running, list(self.users.waiting)]


class Siblings:
    def __init__(self, worker: Worker) -> None:
        self._worker = worker
        self._addresses: list[str] = []
        self._listed_at = -float("inf")

    async def ask(self, slot: tuple[int, ...], size: int) -> Answer:
        """Asks the fullest worker first, and stops at the first that makes room."""
        users = Others()
        for address in await self._list():
            asking = getattr(self._worker.rpc(address), OPERATION)(slot=slot, size=size)
            try:
                made_room, any_running, waiting = await asyncio.wait_for(asking, _ANSWER_SECONDS)
            except OSError:  # dead, stopped or far too slow
                continue
            if made_room:
                return Answer(made_room=True)
            users |= Others(any_running, tuple(map(tuple, waiting)))
        return Answer(users=users)

    async def _list(self) -> list[str]:
        if time.monotonic() > self._listed_at + _LIST_SECONDS:
            asking = self._worker.scheduler.identity(n_workers=-1)
            try:
                workers = (await asyncio.wait_for(asking, _ANSWER_SECONDS))["workers"]
            except OSError:
                return self._addresses
            here = get_address_host(self._worker.address)
            live = {
                address: metrics["live_bytes"]
                for address, facts in workers.items()
                if (metrics := facts["metrics"].get("streampool", {})).get("spills") is not None
                and get_address_host(address) == here
                and address != self._worker.address
            }
            self._addresses = sorted(live, key=live.__getitem__, reverse=True)
            self._listed_at = time.monotonic()
        return self._addresses
