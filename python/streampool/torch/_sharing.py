"""Lets a process open our shared tensors although that process has not called install()."""

from typing import Any

import torch
from torch.multiprocessing import reductions

from streampool.torch import _build

_rebuild = reductions.rebuild_cuda_tensor


def install() -> None:
    """A pickled tensor names the function that rebuilds it, and from now on that is ours."""
    reductions.rebuild_cuda_tensor = rebuild_cuda_tensor


def rebuild_cuda_tensor(*arguments: Any, **keywords: Any) -> Any:
    """Runs in the receiving process, whose own tensors stay with the allocator that it has."""
    try:
        front = _build.load()
    except _build.Unavailable as obstacle:
        raise RuntimeError(f"streampool cannot open a shared tensor: {obstacle}") from None
    torch.cuda.init()
    front.sp_torch_install_receiver()
    return _rebuild(*arguments, **keywords)
