"""A result on the host: a pickle, whose device bytes lie beside it in the pinned pool.

Taking CuPy's and PyTorch's arrays apart allocates nothing on the device, which has no room then.
"""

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

    def __init__(self, shared: tuple[int, int] | None = None) -> None:
        """`shared` is the address and the size of a block that several results lie in."""
        self._shared = shared
        self._made: dict[tuple[int, int], memoryview] = {}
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
    file, buffers = io.BytesIO(), list[pickle.PickleBuffer]()
    _Pickler(file, buffers.append, downloads).dump(value)
    return Spilled([file.getvalue(), *(buffer.raw() for buffer in buffers)])


class _Pickler(cloudpickle.Pickler):
    def __init__(self, file: io.BytesIO, keep: Callable[..., None], downloads: Downloads) -> None:
        super().__init__(file, protocol=5, buffer_callback=keep)
        self._downloads = downloads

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
            return _take_array_apart(value, self._downloads)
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


def _download_span(array: Any, downloads: Downloads) -> tuple[memoryview, int]:
    """The bytes from the array's lowest element to its highest, and where its first one lies."""
    lengths, strides = array.shape, array.strides
    reaches = [(length - 1) * stride for length, stride in zip(lengths, strides, strict=True)]
    offset = -sum(reach for reach in reaches if reach < 0)
    size = sum(map(abs, reaches)) + array.itemsize
    return downloads.get(array, array.data.ptr - offset, size), offset


def pack_on_host(array: Any, downloads: Downloads, order: Literal["C", "K"] = "C") -> Any:
    """A contiguous NumPy copy of a CuPy array. Its elements are plain bytes."""
    data, offset = _download_span(array, downloads)
    return numpy.ndarray(array.shape, f"V{array.itemsize}", data, offset, array.strides).copy(order)


def _take_array_apart(array: Any, downloads: Downloads) -> Recipe:
    """A view keeps its strides, unless most of the bytes that came with it are not its own."""
    data, offset = _download_span(array, downloads)
    strides = array.strides
    if 2 * array.nbytes < memoryview(data.obj).nbytes:
        packed = pack_on_host(array, downloads, "K")
        data, offset, strides = packed.ravel("K").data, 0, packed.strides
    layout = array.shape, array.dtype, offset, strides
    plain = Deferred(_array, _beside(data), array.data.device_id, *layout)
    if type(array) is loaded("cupy").ndarray:
        return plain.__reduce__()
    return _as_subclass, (plain, type(array), getattr(array, "__dict__", {}))


def _as_subclass(array: Any, kind: type, attributes: dict[str, Any]) -> Any:
    view = array.view(type=kind)
    getattr(view, "__dict__", {}).update(attributes)
    return view


def _array(data: Any, device: int, shape: Any, dtype: Any, offset: int, strides: Any) -> Any:
    import cupy

    with cupy.cuda.Device(device), cupy.cuda.Stream.ptds:
        memory = cupy.cuda.alloc(memoryview(data).nbytes)
        _upload(memory.ptr, data)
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
