"""How CuPy arrays, PyTorch tensors and our buffers become frames, with no RMM and no Numba.

The "cuda" family leaves frames on the device, and the "dask" family, which TCP and spilling use,
copies them to the host. CuPy's headers are the same as Dask's own, so either side may lack these.
"""

import contextlib
import functools
import importlib
import pickle
from collections.abc import Callable
from typing import Any

from dask.sizeof import sizeof
from distributed.protocol.cuda import cuda_deserialize, cuda_serialize
from distributed.protocol.serialize import dask_deserialize, dask_serialize

from _streampool_hosts import loaded
from streampool import PER_THREAD_STREAM, DeviceBuffer
from streampool.dask.ordering import cupy_stream, stream_for_sending
from streampool.dask.spilled import Downloads, pack_on_host

Serialized = tuple[dict[str, Any], list[Any]]

_DISPATCHERS = (cuda_serialize, cuda_deserialize, dask_serialize, dask_deserialize)


@functools.cache
def register() -> None:
    """Each framework's turn comes when Dask first meets one of its types."""
    sizeof.register(DeviceBuffer, lambda buffer: buffer.nbytes)
    cuda_serialize.register(DeviceBuffer, lambda buffer: ({}, [buffer]))
    dask_serialize.register(DeviceBuffer, _dump_buffer_to_host)
    for dispatcher in (cuda_deserialize, dask_deserialize):
        dispatcher.register(DeviceBuffer, lambda _, frames: on_device(frames[0]))
    _when_met("cupy", _register_cupy)
    _when_met("cupyx", _register_sparse)
    _when_met("torch", _register_torch)
    _when_met("torchvision", _register_torch)


def _when_met(package: str, register_types: Callable[[], None]) -> None:
    for dispatcher in _DISPATCHERS:
        dispatcher.register_lazy(package, register_types)
    if loaded(f"distributed.protocol.{package}"):
        register_types()  # Dask has met them, and will not ask again


def _dump_buffer_to_host(buffer: DeviceBuffer) -> Serialized:
    return {}, [memoryview(buffer.to_host(stream_for_sending()))]


def on_device(frame: Any) -> Any:
    return frame if hasattr(frame, "__cuda_array_interface__") else DeviceBuffer.from_host(frame)


# ---- CuPy ----


def _register_cupy() -> None:
    import cupy

    cuda_serialize.register(cupy.ndarray, _dump_cupy)
    dask_serialize.register(cupy.ndarray, _dump_cupy_to_host)
    cuda_deserialize.register(cupy.ndarray, _load_cupy)
    dask_deserialize.register(cupy.ndarray, _load_cupy)


def _register_sparse() -> None:
    """Dask's own take sparse matrices apart. They need RMM or Numba, and replace ours."""
    with contextlib.suppress(ImportError):
        importlib.import_module("distributed.protocol.cupy")
    _register_cupy()


def _sending_stream() -> Any:
    import cupy

    current = cupy.cuda.get_current_stream()
    return current if current.ptr > PER_THREAD_STREAM else cupy_stream(stream_for_sending())


def _dump_cupy(array: Any) -> Serialized:
    import cupy

    header = {"shape": array.shape, "typestr": array.dtype.str}
    if array.dtype.kind == "V":  # records, and types such as bfloat16
        header["dtype"] = pickle.dumps(array.dtype)
    if not (array.flags.c_contiguous or array.flags.f_contiguous):
        with _sending_stream() as stream:
            try:
                array = array.copy()
            except MemoryError:
                stream.synchronize()
                packed = pack_on_host(array, Downloads())
                return header | {"strides": packed.strides}, [packed.reshape(-1).view("u1").data]
    return header | {"strides": array.strides}, [cupy.ndarray(array.nbytes, "u1", array.data)]


def _dump_cupy_to_host(array: Any) -> Serialized:
    header, (frame,) = _dump_cupy(array)
    with _sending_stream():
        return header, [frame if isinstance(frame, memoryview) else frame.get().data]


def _load_cupy(header: dict[str, Any], frames: list[Any]) -> Any:
    import cupy

    dtype = pickle.loads(header["dtype"]) if "dtype" in header else header["typestr"]
    memory = cupy.asarray(on_device(frames[0])).data
    return cupy.ndarray(header["shape"], dtype, memory, header["strides"])


# ---- PyTorch ----


def _register_torch() -> None:
    """Dask's own serve tensors on the host, and fail on any other."""
    import torch
    from distributed.protocol.torch import serialize_torch_Tensor

    def dump_to_host(tensor: Any) -> Any:
        if tensor.is_cuda:
            raise NotImplementedError  # so pickle takes it
        return serialize_torch_Tensor(tensor)

    dask_serialize.register(torch.Tensor, dump_to_host)
    cuda_serialize.register(torch.Tensor, _dump_torch)
    cuda_deserialize.register(torch.Tensor, _load_torch)


def _dump_torch(tensor: Any) -> Serialized:
    import torch

    plain = type(tensor) in (torch.Tensor, torch.nn.Parameter) and not vars(tensor)
    dense = tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)
    gradients = [tensor.grad] if tensor.is_leaf and tensor.grad is not None else []
    if not (plain and dense and tensor.is_cuda) or any(each.is_sparse for each in gradients):
        raise NotImplementedError
    header = {
        "shape": tuple(tensor.shape),
        "dtypes": [str(each.dtype).removeprefix("torch.") for each in (tensor, *gradients)],
        "requires_grad": tensor.requires_grad,
        "parameter": type(tensor) is torch.nn.Parameter,
    }
    try:
        return header, [_bytes_of(each) for each in (tensor, *gradients)]
    except torch.OutOfMemoryError:
        raise NotImplementedError from None  # pickle needs no contiguous copy


def _bytes_of(tensor: Any) -> Any:
    import torch

    flat = tensor.detach().resolve_conj().resolve_neg().contiguous()
    flat = flat.as_strided((flat.numel(),), (1,)).view(torch.uint8)
    stream = torch.cuda.current_stream(tensor.device)
    if stream.cuda_stream > PER_THREAD_STREAM:
        stream.synchronize()  # a tensor cannot tell the comm which stream to follow
    return flat


def _load_torch(header: dict[str, Any], frames: list[Any]) -> Any:
    import torch

    def load(frame: Any, dtype: Any) -> Any:
        if 0 in header["shape"]:
            return torch.empty(header["shape"], dtype=dtype, device="cuda")
        return torch.as_tensor(on_device(frame), device="cuda").view(dtype).view(header["shape"])

    dtypes = [getattr(torch, name) for name in header["dtypes"]]
    tensor, *gradients = (load(*each).detach() for each in zip(frames, dtypes, strict=True))
    if header["parameter"]:
        tensor = torch.nn.Parameter(tensor, requires_grad=False)
    tensor.requires_grad_(header["requires_grad"])
    tensor.grad = gradients[0] if gradients else None
    return tensor
