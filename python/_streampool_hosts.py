"""Watching Python's GPU frameworks without importing them.

`streampool run` loads this into programs that lack the streampool package, so it needs only the
standard library, of any Python from 3.8 on.
"""

from __future__ import annotations

import importlib
import os
import sys
import threading

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Callable, Sequence
    from importlib.machinery import ModuleSpec
    from types import ModuleType
    from typing import Any

FRAMEWORKS = {"cupy": "cupy", "torch": "torch", "numba": "numba.cuda", "rmm": "rmm"}
"""For each of streampool's allocators, the module that it serves."""

_RMM_CACHES = ("Arena", "Binning", "FixedSize", "Pool")


class _Loader:
    """Stands in for a module's loader, until the module runs."""

    def __init__(self, spec: ModuleSpec) -> None:
        self._spec = spec
        self._loader: Any = spec.loader

    def __getattr__(self, name: str) -> Any:
        return getattr(self._loader, name)

    def exec_module(self, module: ModuleType) -> None:
        self._spec.loader = module.__loader__ = self._loader
        self._loader.exec_module(module)
        for action in _finder.actions.pop(self._spec.name, []):
            action()


class _Finder:
    def __init__(self) -> None:
        self.actions: dict[str, list[Callable[[], object]]] = {}
        self._asking: set[tuple[int, str]] = set()

    def find_spec(
        self, name: str, path: Sequence[str] | None, target: ModuleType | None = None
    ) -> ModuleSpec | None:
        question = (threading.get_ident(), name)
        if name not in self.actions or question in self._asking:
            return None
        self._asking.add(question)  # other finders delegate too
        try:
            finders = [finder for finder in sys.meta_path if hasattr(finder, "find_spec")]
            spec = next(
                filter(None, (each.find_spec(name, path, target) for each in finders)), None
            )
        finally:
            self._asking.discard(question)
        if spec and hasattr(spec.loader, "exec_module"):
            spec.loader = _Loader(spec)  # type: ignore[assignment]
        return spec


_finder = _Finder()


def after_import(name: str, action: Callable[[], object]) -> None:
    """Calls `action` as soon as the module has been imported, which may be now or never."""
    if sys.modules.get(name):
        importlib.import_module(name)  # waits for another thread that is still importing it
        action()
        return
    _finder.actions.setdefault(name, []).append(action)
    sys.meta_path[:] = [_finder, *(each for each in sys.meta_path if each is not _finder)]


def install_on_import(framework: str, warn: Callable[[str], object]) -> None:
    """Installs an allocator with its framework, so a program pays for none that it does not use."""
    ours = f"streampool.{framework}"

    def attempt(step: Callable[[], object]) -> None:
        try:
            step()
        except Exception as error:  # or it would fail the program's own import
            warn(f"streampool cannot serve {framework}: {error}")

    def install() -> None:
        importlib.import_module(ours).install()

    # In two steps, since it may be our module's own import that brings the framework in.
    after_import(ours, lambda: attempt(install))
    after_import(FRAMEWORKS[framework], lambda: attempt(lambda: importlib.import_module(ours)))


def loaded(name: str) -> Any:
    """The module, if its import has finished; else None."""
    module = sys.modules.get(name)
    return None if getattr(getattr(module, "__spec__", None), "_initializing", False) else module


def rmm_resources() -> list[Any]:
    """RMM's current resource, and then each one's upstream. With no GPU there are none."""
    try:
        chain = [sys.modules["rmm"].mr.get_current_device_resource()]
    except RuntimeError:
        return []
    while hasattr(chain[-1], "get_upstream"):
        chain.append(chain[-1].get_upstream())
    return chain


def rmm_cache() -> str | None:
    """The name of the first of RMM's resources in use that keeps freed memory, if there is one."""
    names = (type(each).__name__ for each in rmm_resources()) if loaded("rmm") else ()
    return next((name for name in names if name.startswith(_RMM_CACHES)), None)


def caches_in_use() -> dict[str, str]:
    """The frameworks that keep freed device memory to themselves, and how to stop each."""
    caches = {}
    flag = "pass --allocators or --no-framework-caches to streampool run"
    cupy, torch, ours_for_torch = loaded("cupy"), loaded("torch"), loaded("streampool.torch")
    if cupy and isinstance(
        getattr(cupy.cuda.get_allocator(), "__self__", None), cupy.cuda.MemoryPool
    ):
        caches["CuPy"] = flag
    if (
        torch
        and torch.cuda.is_initialized()
        and torch.cuda.get_allocator_backend() == "native"
        and not (ours_for_torch and ours_for_torch.is_installed())
        and os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING", "0") == "0"
    ):
        caches["PyTorch"] = flag
    if rmm_cache():
        caches["RMM"] = "use its CudaAsyncMemoryResource, or streampool.rmm.install()"
    plugin = any(name.startswith("jax_plugins.xla_cuda") for name in list(sys.modules))
    if plugin and os.environ.get("XLA_PYTHON_CLIENT_ALLOCATOR") != "cuda_async":
        caches["JAX"] = "pass --no-framework-caches to streampool run"
    return caches
