"""PyTorch's device memory, from the pool."""

import warnings
from collections.abc import Callable

import torch

from streampool import _native
from streampool.torch import _build, _fallback, _sharing

_is_current: Callable[[], bool] | None = None


def install() -> None:
    """Makes PyTorch allocate from the pool. Call it before PyTorch first uses CUDA.

    The first call for each release of PyTorch compiles the allocator. If that cannot be done, this
    warns, and installs a simpler allocator that lacks some of PyTorch's features.
    """
    global _is_current
    if is_installed():
        return
    if not torch.version.cuda:
        raise RuntimeError("this PyTorch was built without CUDA")
    _refuse_if_late()
    try:
        front = _build.load()
    except _build.Unavailable as obstacle:
        warnings.warn(f"streampool serves PyTorch with fewer features: {obstacle}", stacklevel=2)
        _is_current = _fallback.install(str(obstacle))
    else:
        _refuse_if_late()  # another thread may have started CUDA during the build
        front.sp_torch_install_front()
        _sharing.install()
        _is_current = front.sp_torch_front_is_current
    _native.expect_captures()


def is_installed() -> bool:
    """Whether PyTorch allocates from the pool. A program can put another allocator in its place."""
    return _is_current is not None and _is_current()


def _refuse_if_late() -> None:
    if torch.cuda.is_initialized():
        raise RuntimeError("call streampool.torch.install() before PyTorch first uses CUDA")
