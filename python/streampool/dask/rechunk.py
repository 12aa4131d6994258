"""Dask's P2P rechunk for CuPy arrays. Dask's own passes shards through files, as host arrays.

Here a shard stays on the device. It goes straight to the worker of its new chunk, and waits among
that worker's results, so it spills as they do. Dask still plans the rechunk, and restarts it when a
worker is lost. Host arrays take Dask's own way.
"""

import collections
import dataclasses
import functools
import itertools
import pickle
from collections.abc import Callable, Iterator
from typing import Any

import numpy
from dask.sizeof import sizeof
from distributed import Worker
from distributed.protocol.cuda import cuda_deserialize, cuda_serialize
from distributed.protocol.serialize import dask_deserialize, dask_serialize
from distributed.shuffle import _rechunk
from distributed.shuffle._exceptions import ShuffleClosedError
from distributed.utils import nbytes, sync
from distributed.utils_comm import retry
from distributed.worker import WORKER_ANY_RUNNING

from streampool import DeviceBuffer, _native
from streampool.dask.contents import is_a
from streampool.dask.results import Private, Results
from streampool.dask.serializers import on_device

Index = tuple[int, ...]


@dataclasses.dataclass(frozen=True)
class _Shard:
    chunk: Index  # the new chunk that it is part of
    position: Index  # among that chunk's shards
    shape: tuple[int, ...]
    dtype: Any


@dataclasses.dataclass
class _Delivery:
    """One old chunk's shards for one worker. Each frame stays on the side where it arrives."""

    source: Index
    shards: list[_Shard] = dataclasses.field(default_factory=list)
    frames: list[Any] = dataclasses.field(default_factory=list)

    def dump(self, convert: Callable[[Any], Any] = lambda frame: frame) -> tuple[Any, list[Any]]:
        return {}, [pickle.dumps((self.source, self.shards)), *map(convert, self.frames)]

    def dump_to_host(self) -> tuple[Any, list[Any]]:
        return self.dump(lambda frame: memoryview(_native.download(frame.ptr, frame.nbytes)))

    @classmethod
    def load(cls, _: object, frames: list[Any]) -> "_Delivery":
        source, shards = pickle.loads(frames[0])
        return cls(source, shards, list(frames[1:]))


cuda_serialize.register(_Delivery, _Delivery.dump)
dask_serialize.register(_Delivery, _Delivery.dump_to_host)
cuda_deserialize.register(_Delivery, _Delivery.load)
dask_deserialize.register(_Delivery, _Delivery.load)
sizeof.register(_Delivery, lambda delivery: sum(map(nbytes, delivery.frames)))


class Run(_rechunk.ArrayRechunkRun):
    """One worker's part in one rechunk."""

    def __init__(self, *arguments: Any, **keywords: Any) -> None:
        super().__init__(*arguments, **keywords)
        self._shards = collections.defaultdict[Index, list[_Shard]](list)  # by new chunk
        self._kinds: set[bool] = set()  # for all that was received: whether it was a _Delivery

    @functools.cached_property
    def _results(self) -> Results:
        workers = (each for each in Worker._instances if each.status in WORKER_ANY_RUNNING)
        return Results.of(next(each for each in workers if each.address == self.local_address))

    def _key(self, shard: _Shard) -> Private:
        return Private(("shard", self.id, self.run_id, shard.chunk, shard.position))

    # ---- Cutting old chunks ----

    def add_partition(self, data: Any, partition_id: Index) -> int:
        if not is_a(data, "cupy", "ndarray"):
            return super().add_partition(data, partition_id)
        self.raise_if_closed()
        if self.transferred:
            raise RuntimeError(f"Cannot add more partitions to {self}")
        for address, delivery in self._cut(data, partition_id):
            _native.settle()
            sync(self._loop, self._deliver, address, delivery)
        return self.run_id

    def _cut(self, array: Any, source: Index) -> Iterator[tuple[str, _Delivery]]:
        """For one worker at a time, so that few shards are beyond the reach of a spill."""
        plan = collections.defaultdict(list)
        axes = (axis[index] for axis, index in zip(self.split_axes, source, strict=True))
        for splits in itertools.product(*axes):
            chunk, position, slices = zip(*splits, strict=True)
            plan[self.worker_for[chunk]].append((chunk, position, slices))
        for address, parts in plan.items():
            delivery = _Delivery(source)
            for chunk, position, slices in parts:
                part = array[slices]
                delivery.shards.append(_Shard(chunk, position, part.shape, part.dtype))
                delivery.frames.append(DeviceBuffer(part.nbytes))
                _as_array(delivery.frames[-1], delivery.shards[-1])[...] = part
            yield address, delivery
            delivery.frames.clear()

    async def _deliver(self, address: str, delivery: _Delivery) -> None:
        if address == self.local_address:
            return await self._receive(delivery)
        reply = await retry(
            lambda: self._send(address, delivery),  # type: ignore[arg-type]
            count=self.RETRY_COUNT,
            delay_min=self.RETRY_DELAY_MIN,
            delay_max=self.RETRY_DELAY_MAX,
        )
        if reply["status"] != "OK":
            raise ShuffleClosedError(f"{address} has left {self}")

    # ---- Keeping shards ----

    async def _receive(self, data: Any) -> None:
        self._kinds.add(isinstance(data, _Delivery))
        if not isinstance(data, _Delivery):
            return await super()._receive(data)
        self.raise_if_closed()
        if data.source in self.received:
            return
        self.received.add(data.source)
        self.total_recvd += sizeof(data)
        for shard, frame in zip(data.shards, data.frames, strict=True):
            is_on_device = isinstance(frame, DeviceBuffer)
            self._results[self._key(shard)] = frame if is_on_device else memoryview(frame)
            self._shards[shard.chunk].append(shard)

    async def close(self) -> None:
        """Shards last this long, since Dask may ask for a new chunk more than once."""
        while self._shards:
            for shard in self._shards.popitem()[1]:
                del self._results[self._key(shard)]
        await super().close()

    # ---- Joining new chunks ----

    def _get_output_partition(self, partition_id: Index, key: Any, **keywords: Any) -> Any:
        if not (shards := self._shards.get(partition_id)):
            return super()._get_output_partition(partition_id, key, **keywords)
        if len(self._kinds) > 1:
            raise TypeError("some of the array's chunks are CuPy's, and some are not")
        keys = [self._key(shard) for shard in shards]
        self._results.hold(keys)
        try:
            frames = [on_device(self._results.peek(each)) for each in keys]
            chunk = _join(shards, frames)
            _native.settle()
            return chunk
        except KeyError:
            self.raise_if_closed()
            raise
        finally:
            self._results.release(keys)


def register() -> None:
    """Dask looks the class up by its name, as each rechunk begins on a worker."""
    _rechunk.ArrayRechunkRun = Run  # type: ignore[misc]


def _as_array(buffer: DeviceBuffer, shard: _Shard) -> Any:
    import cupy

    if not buffer.nbytes:
        return cupy.empty(shard.shape, shard.dtype)
    return cupy.ndarray(shard.shape, shard.dtype, cupy.asarray(buffer).data)


def _join(shards: list[_Shard], frames: list[DeviceBuffer]) -> Any:
    import cupy

    edges = []  # for each axis, where the shards at each position start, and then the end
    for axis in range(len(shards[0].shape)):
        lengths = {shard.position[axis]: shard.shape[axis] for shard in shards}
        edges.append([0, *itertools.accumulate(lengths[at] for at in range(len(lengths)))])
    dtype = numpy.result_type(*{shard.dtype for shard in shards})
    chunk = cupy.empty([axis[-1] for axis in edges], dtype)
    for shard, frame in zip(shards, frames, strict=True):
        places = zip(edges, shard.position, strict=True)
        chunk[tuple(slice(axis[at], axis[at + 1]) for axis, at in places)] = _as_array(frame, shard)
    return chunk
