"""Watches over the allocators in a worker."""

from collections.abc import Collection, Iterator

from _streampool_hosts import FRAMEWORKS, caches_in_use, loaded, rmm_cache, rmm_resources


def complaints(frameworks: Collection[str]) -> Iterator[str]:
    """How the frameworks that should draw on the pool do not."""
    for framework in frameworks:
        if loaded(FRAMEWORKS[framework]) and (complaint := _CHECKS[framework]()):
            yield complaint


def _check_cupy() -> str | None:
    allocator = loaded("cupy").cuda.get_allocator()
    module = getattr(allocator, "__module__", None)
    if module == "streampool.cupy" or (module == "rmm.allocators.cupy" and not _check_rmm()):
        return None  # importing cuDF sets the latter
    name = getattr(allocator, "__qualname__", type(allocator).__name__)
    return _complain("CuPy", name)


def _check_torch() -> str | None:
    torch, ours = loaded("torch"), loaded("streampool.torch")
    if not torch.cuda.is_initialized() or (ours and ours.is_installed()):
        return None
    return _complain("PyTorch", f"the {torch.cuda.get_allocator_backend()} allocator")


def _check_numba() -> str | None:
    ours = loaded("streampool.numba")
    for manager in map(type, ours.managers_in_use() if ours else []):
        through_rmm = manager.__module__ == "rmm.allocators.numba" and not _check_rmm()
        if manager is not ours.MemoryManager and not through_rmm:
            return _complain("Numba", manager.__name__)
    return None


def _check_rmm() -> str | None:
    kinds = [type(resource) for resource in rmm_resources()]
    if kinds and kinds[-1].__module__ != "streampool.rmm":
        return _complain("RMM", kinds[0].__name__)
    cache = rmm_cache()
    return cache and f"RMM's {cache} sits above streampool, and keeps freed memory from the others"


def _complain(framework: str, allocator: str) -> str:
    cache = ", a cache that keeps freed memory to itself" if framework in caches_in_use() else ""
    return f"{framework} allocates with {allocator}{cache}, in place of streampool's allocator"


_CHECKS = {"cupy": _check_cupy, "torch": _check_torch, "numba": _check_numba, "rmm": _check_rmm}
