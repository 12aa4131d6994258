"""A result on the host: a pickle, whose device bytes lie beside it in the pinned pool.

Taking CuPy's and PyTorch's arrays apart allocates nothing on the device, which has no room then.
"""

import bisect
import io
import pickle
from collections.abc import Callable, Sequence
from typing import Any, Literal

import cloudpickle
import numpy
from dask.sizeof import sizeof
from distributed.protocol.cuda import cuda_dumps, cuda_loads
from distributed.protocol.serialize import dask_deserialize, dask_serialize

from _streampool_hosts import loaded
from streampool import PER_THREAD_STREAM, DeviceBuffer, _native
from streampool._memory import find_block
from streampool.dask.contents import has_device_frames, is_a
from streampool.dask.frames import InTransit, Kind

Recipe = tuple[Callable[..., Any], tuple[Any, ...]]
"""What pickle calls, with which arguments, to make an object again."""

Span = tuple[int, int]
"""An address and a size."""

_ALIGNMENT = 256  # enough for any element; every block of the pool starts at a multiple


def is_out_of_memory(error: BaseException) -> bool:
    """PyTorch's error is no MemoryError, and Numba's is known only by its cause."""
    return any(
        isinstance(each, MemoryError) or type(each).__name__ == "OutOfMemoryError"
        for each in (error, error.__cause__)
    )


def _bytes_of(data: Any) -> Any:
    """As an array, which hides a memoryview from the garbage collector.

    Python can crash when it collects a memoryview together with a PickleBuffer of that view.
    """
    return numpy.frombuffer(data, "u1")


def _beside(data: Any) -> pickle.PickleBuffer:
    """Bytes that lie beside a pickle, and are not copied into it."""
    return pickle.PickleBuffer(_bytes_of(data))


class Spilled:
    """The first frame is the pickle, and the others are its buffers."""

    def __init__(self, frames: Sequence[Any]) -> None:
        self.frames = [_bytes_of(frame) for frame in frames]
        self.nbytes = sum(frame.nbytes for frame in self.frames)

    def restore(self) -> Any:
        """Any stream may use the result at once."""
        return _unpickle(*self.frames)


sizeof.register(Spilled, lambda spilled: spilled.nbytes)
dask_serialize.register(Spilled, lambda spilled: ({}, [frame.data for frame in spilled.frames]))
dask_deserialize.register(Spilled, lambda _, frames: Spilled(frames))


class Deferred:
    """Stands for an object that there is no room for. Unpickling it gives that object."""

    def __init__(self, make: Callable[..., Any], *arguments: Any) -> None:
        self._recipe = make, arguments

    @classmethod
    def of(cls, spilled: Spilled) -> "Deferred":
        return cls(_unpickle, *spilled.frames)

    def __reduce__(self) -> Recipe:
        return self._recipe


def _unpickle(skeleton: Any, *buffers: Any) -> Any:
    return pickle.loads(skeleton, buffers=buffers)


class Downloads:
    """The copies that one spill makes. Views of the same bytes share one."""

    def __init__(self, shared: Span | None = None) -> None:
        """`shared` is a block that several results lie in."""
        self._shared = shared
        self._made: dict[Span, memoryview] = {}
        self._owners: list[object] = []

    def get(self, owner: object, address: int, size: int) -> memoryview:
        """The owner is kept. Were it a temporary, the next one could have its address."""
        self._owners.append(owner)
        start, length = self._shared or (0, 0)
        if not start <= address <= address + size <= start + length:
            start, length = address, size
        if (start, length) not in self._made:
            self._made[start, length] = memoryview(_native.download(start, length))
        return self._made[start, length][address - start : address - start + size]


def spill(value: object, downloads: Downloads) -> Spilled:
    """The work that made the value must have finished, or precede this thread's default stream."""
    arrays = _Arrays(downloads)
    spilled = _Pickler(downloads, arrays).take_apart(value)
    if overlaps := arrays.find_overlaps():  # which show only once all the arrays have been met
        return _Pickler(downloads, _Arrays(downloads, overlaps)).take_apart(value)
    return spilled


class _Pickler(cloudpickle.Pickler):
    def __init__(self, downloads: Downloads, arrays: "_Arrays") -> None:
        self._file, self._buffers = io.BytesIO(), list[pickle.PickleBuffer]()
        super().__init__(self._file, protocol=5, buffer_callback=self._buffers.append)
        self._downloads, self._arrays = downloads, arrays

    def take_apart(self, value: object) -> Spilled:
        self.dump(value)
        return Spilled([self._file.getvalue(), *(buffer.raw() for buffer in self._buffers)])

    def reducer_override(self, value: Any) -> Any:
        if isinstance(value, InTransit):
            make = _rmm_buffer if value.kind is Kind.RMM else _buffer
            return make, (_beside(value),)
        if isinstance(value, memoryview) and value.format == "B" and value.ndim == 1:
            return memoryview, (_beside(value),)
        if isinstance(value, DeviceBuffer):
            return _buffer, (self._bytes(value, value.ptr, value.nbytes),)
        if is_a(value, "rmm", "DeviceBuffer"):
            return _rmm_buffer, (self._bytes(value, value.ptr, value.size),)
        if is_a(value, "cupy", "ndarray") and value.size and find_block(value.data.ptr):
            return self._arrays.take_apart(value)
        if is_a(value, "torch", "Tensor") and value.is_cuda:
            return _take_tensor_apart(value)
        if is_a(value, "torch", "TypedStorage") and value._untyped_storage.is_cuda:
            return _typed_storage, (value._untyped_storage, value.dtype)
        if is_a(value, "torch", "UntypedStorage") and value.is_cuda:
            return _storage, (self._bytes(value, value.data_ptr(), value.nbytes()), value.device)
        if has_device_frames(value):
            header, frames = cuda_dumps(value)
            return cuda_loads, (header, [self._frame(frame) for frame in frames])
        return super().reducer_override(value)

    def _bytes(self, owner: object, address: int, size: int) -> pickle.PickleBuffer:
        return _beside(self._downloads.get(owner, address, size))

    def _frame(self, frame: Any) -> Any:
        interface = getattr(frame, "__cuda_array_interface__", None)
        if interface is None or is_a(frame, "rmm", "DeviceBuffer"):
            return frame
        copy = self._bytes(frame, interface["data"][0] or 0, frame.nbytes)
        return Deferred(_buffer, copy)


def _upload(address: int, data: Any, stream: int = PER_THREAD_STREAM) -> None:
    view = memoryview(data)
    _native.copy(address, _native.address_of(view), view.nbytes, stream)


def _buffer(data: Any) -> DeviceBuffer:
    """cloudpickle would copy the class method's code into every pickle."""
    return DeviceBuffer.from_host(data)


def _rmm_buffer(data: Any) -> Any:
    import rmm

    buffer = rmm.DeviceBuffer(size=memoryview(data).nbytes)
    _upload(buffer.ptr, data)
    return buffer


# ---- CuPy ----


def _span_of(array: Any) -> Span:
    """The bytes from the array's lowest element to its highest."""
    lengths, strides = array.shape, array.strides
    reaches = [(length - 1) * stride for length, stride in zip(lengths, strides, strict=True)]
    start = array.data.ptr + sum(reach for reach in reaches if reach < 0)
    return start, sum(map(abs, reaches)) + array.itemsize


def pack_on_host(array: Any, downloads: Downloads, order: Literal["C", "K"] = "C") -> Any:
    """A contiguous NumPy copy of a CuPy array. Its elements are plain bytes."""
    start, size = _span_of(array)
    data, offset = downloads.get(array, start, size), array.data.ptr - start
    return numpy.ndarray(array.shape, f"V{array.itemsize}", data, offset, array.strides).copy(order)


class _Arrays:
    """The CuPy arrays of one result. Those in one of the `overlaps` come back on one block."""

    def __init__(self, downloads: Downloads, overlaps: Sequence[Span] = ()) -> None:
        self._downloads, self._overlaps = downloads, overlaps
        self._met: list[Span] = []
        self._memories: dict[Span, Deferred] = {}  # pickle makes each of these only once

    def find_overlaps(self) -> list[Span]:
        """The spans that cover several of the arrays that were met, in order of address."""
        groups: list[tuple[int, int, int]] = []  # the start, the end and the number of arrays
        for start, size in sorted(self._met):
            end, count = start + size, 1
            if groups and start < groups[-1][1]:
                start, earlier_end, earlier_count = groups.pop()
                end, count = max(end, earlier_end), earlier_count + 1
            groups.append((start, end, count))
        return [(start, end - start) for start, end, count in groups if count > 1]

    def take_apart(self, array: Any) -> Recipe:
        self._met.append(span := _span_of(array))
        overlap = self._overlap_at(span[0])
        place = self._place_within(array, overlap) if overlap else self._place_alone(array, span)
        plain = Deferred(_array, array.shape, array.dtype, *place)
        if type(array) is loaded("cupy").ndarray:
            return plain.__reduce__()
        return _as_subclass, (plain, type(array), getattr(array, "__dict__", {}))

    def _overlap_at(self, address: int) -> Span | None:
        after = bisect.bisect_right(self._overlaps, address, key=lambda span: span[0])
        start, size = self._overlaps[after - 1] if after else (0, 0)
        return (start, size) if address < start + size else None

    def _place_within(self, array: Any, overlap: Span) -> tuple[Deferred, int, Any]:
        """The array's memory, offset and strides. Arrays of every type stay aligned."""
        lowest, size = overlap
        start = lowest - lowest % _ALIGNMENT
        if overlap not in self._memories:
            data = self._downloads.get(array, start, lowest + size - start)
            self._memories[overlap] = Deferred(_memory, _beside(data), array.data.device_id)
        return self._memories[overlap], array.data.ptr - start, array.strides

    def _place_alone(self, array: Any, span: Span) -> tuple[Deferred, int, Any]:
        """A view keeps its strides, unless most of the bytes that came with it are not its own."""
        data = self._downloads.get(array, *span)
        offset, strides = array.data.ptr - span[0], array.strides
        if 2 * array.nbytes < memoryview(data.obj).nbytes:
            packed = pack_on_host(array, self._downloads, "K")
            data, offset, strides = packed.ravel("K").data, 0, packed.strides
        return Deferred(_memory, _beside(data), array.data.device_id), offset, strides


def _as_subclass(array: Any, kind: type, attributes: dict[str, Any]) -> Any:
    view = array.view(type=kind)
    getattr(view, "__dict__", {}).update(attributes)
    return view


def _memory(data: Any, device: int) -> Any:
    import cupy

    with cupy.cuda.Device(device), cupy.cuda.Stream.ptds:
        memory = cupy.cuda.alloc(memoryview(data).nbytes)
        _upload(memory.ptr, data)
    return memory


def _array(shape: Any, dtype: Any, memory: Any, offset: int, strides: Any) -> Any:
    import cupy

    return cupy.ndarray(shape, dtype, memory + offset, strides)


# ---- PyTorch ----


def _take_tensor_apart(tensor: Any) -> Recipe:
    """PyTorch's own recipe leads to the storage, but leaves out all that autograd has added."""
    if not tensor.is_leaf or tensor._backward_hooks or tensor._post_accumulate_grad_hooks:
        raise pickle.PicklingError("a tensor would lose its autograd graph or its hooks")
    return _tensor, (*tensor.__reduce_ex__(5), tensor.grad)


def _tensor(make: Callable[..., Any], arguments: tuple[Any, ...], gradient: Any) -> Any:
    tensor = make(*arguments)
    if gradient is not None:
        tensor.grad = gradient
    return tensor


def _typed_storage(storage: Any, dtype: Any) -> Any:
    import torch

    return torch.TypedStorage(wrap_storage=storage, dtype=dtype, _internal=True)


def _storage(data: Any, device: Any) -> Any:
    import torch

    with torch.cuda.device(device):
        storage = torch.UntypedStorage(memoryview(data).nbytes, device=device)
        stream = max(torch.cuda.current_stream().cuda_stream, PER_THREAD_STREAM)
        _upload(storage.data_ptr(), data, stream)
    return storage
