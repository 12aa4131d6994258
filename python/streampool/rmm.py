"""The pool as an RMM memory resource, so that cuDF and other RAPIDS code allocate from it."""

import ctypes
import os
import warnings
from typing import Self

import rmm
from rmm._cuda.gpu import getDeviceCount

from _streampool_hosts import after_import
from streampool import _rmm

__all__ = ["MemoryResource", "install"]

# The releases that native/rmm.cpp suits, each with its C++ namespace as the linker spells that.
_NAMESPACES = {"26.06": "3rmm", "26.08": "3rmm9_RMM_26_8", "26.10": "3rmm10_RMM_26_10"}


def _adapt_to_release() -> None:
    release = ".".join(vars(rmm)["__version__"].split(".")[:2])
    size = rmm.mr.DeviceMemoryResource.__basicsize__
    if release not in _NAMESPACES or size != _rmm.RESOURCE_SIZE:
        raise ImportError(
            f"streampool works with the released builds of RMM {', '.join(_NAMESPACES)}, and this "
            f"is RMM {release}. Install one of those, or use rmm.mr.CudaAsyncMemoryResource "
            "under `streampool run`"
        )
    library = ctypes.CDLL("librmm.so", os.RTLD_NOLOAD)

    def find(exception: str) -> tuple[int, ...]:
        name = f"N{_NAMESPACES[release]}{len(exception)}{exception}"
        symbols = f"_ZTI{name}E", f"_Z{name}C1EPKc", f"_Z{name}D1Ev"
        return tuple(ctypes.addressof(ctypes.c_char.in_dll(library, each)) for each in symbols)

    _rmm.use_exceptions(find("bad_alloc"), find("out_of_memory"))


_adapt_to_release()


class MemoryResource(rmm.mr.DeviceMemoryResource):
    """An RMM memory resource that draws on the pool, with no Python call per allocation."""

    def __new__(cls) -> Self:
        resource = super().__new__(cls)
        _rmm.attach(resource)
        return resource


def install() -> None:
    """Makes the pool RMM's current resource, on every device. Existing buffers stay valid."""
    for device in range(_count_devices()):
        rmm.mr.set_per_device_resource(device, MemoryResource())
    # cudf.pandas imports this module only when it is turned on, just before it picks a resource.
    after_import("cudf.pandas._wrappers.pandas", _warn_of_cudf_pandas)


def _count_devices() -> int:
    """At least as many as CUDA will see.

    Asking CUDA starts its driver, after which a program can neither fork nor choose its devices.
    So CUDA is asked only where NVML is missing.
    """
    count = ctypes.c_uint()
    try:
        nvml = ctypes.CDLL("libnvidia-ml.so.1")
    except OSError:
        return int(getDeviceCount())
    if nvml.nvmlInit_v2() == 0:
        nvml.nvmlDeviceGetCount_v2(ctypes.byref(count))
        nvml.nvmlShutdown()
    return count.value or int(getDeviceCount())


def _warn_of_cudf_pandas() -> None:
    """cudf.pandas makes its managed pool only in place of RMM's default resource."""
    wants_managed = "managed" in os.environ.get("CUDF_PANDAS_RMM_MODE", "managed_pool")
    picks = not os.environ.keys() & {"RAPIDS_NO_INITIALIZE", "CUDF_NO_INITIALIZE"}
    if picks and wants_managed and isinstance(rmm.mr.get_per_device_resource(0), MemoryResource):
        warnings.warn(
            "streampool takes the place of cudf.pandas' managed pool, so the data must fit on the "
            "GPU. For larger data, leave out streampool.rmm.install() and --allocators. Otherwise, "
            "set CUDF_PANDAS_RMM_MODE=cuda to say that device memory is enough",
            stacklevel=1,
        )
