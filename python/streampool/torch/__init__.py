"""PyTorch's device memory, from the pool."""

import threading
import warnings
from collections.abc import Callable

import torch

from streampool import _native, _side_streams
from streampool.torch import _build, _fallback, _sharing

_installing = threading.Lock()
_is_current: Callable[[], bool] | None = None


def install() -> None:
    """Makes PyTorch allocate from the pool. Call it before PyTorch first uses CUDA.

    The first call for each release of PyTorch compiles the allocator. If that cannot be done, this
    warns, and installs a simpler allocator that lacks some of PyTorch's features.
    """
    global _is_current
    with _installing:
        if is_installed():
            return
        if not torch.version.cuda:
            raise RuntimeError("this PyTorch was built without CUDA")
        _refuse_if_late()
        _is_current = _install_best()
        _native.expect_captures()
        _side_streams.watch(torch.cuda.Stream, "__new__", "cuda_stream")


def is_installed() -> bool:
    """Whether PyTorch allocates from the pool. A program can put another allocator in its place."""
    return _is_current is not None and _is_current()


def _install_best() -> Callable[[], bool]:
    """Returns a function that says whether the allocator is still PyTorch's."""
    try:
        front = _build.load()
    except _build.Unavailable as obstacle:
        warnings.warn(f"streampool serves PyTorch with fewer features: {obstacle}", stacklevel=3)
        return _fallback.install(str(obstacle))
    _refuse_if_late()  # another thread may have started CUDA during the build
    front.sp_torch_install_front()
    _sharing.install()
    return front.sp_torch_front_is_current


def _refuse_if_late() -> None:
    if torch.cuda.is_initialized():
        raise RuntimeError("call streampool.torch.install() before PyTorch first uses CUDA")
