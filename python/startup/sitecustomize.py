"""What `streampool run` does inside a Python program.

It serves --allocators, --no-framework-caches, --per-thread-streams, --stats and --stacks.
Python imports this at start-up, because its folder is on the PYTHONPATH.
"""

import atexit
import contextlib
import ctypes
import importlib.machinery
import importlib.util
import os
import sys

import _streampool_hosts as hosts


def turn_cupy_cache_off() -> None:
    sys.modules["cupy"].cuda.set_allocator(None)


def order_cupy_state() -> None:
    """A failure fails CuPy's import, since it is too late to go back to the legacy stream."""
    import _streampool_cupy_state

    try:
        _streampool_cupy_state.order()
    except RuntimeError as error:
        raise RuntimeError(f"{error}; leave out --per-thread-streams") from error


def warn(message: str) -> None:
    sys.stderr.write(f"{message}; it keeps its own allocator, in spite of --allocators\n")


def has_pool() -> bool:
    count = ctypes.c_size_t()
    nothing = ctypes.c_size_t(0)
    ctypes.CDLL(None).streampool_list_pools(None, nothing, nothing, ctypes.byref(count))
    return count.value > 0


def report_caches() -> None:
    with contextlib.suppress(Exception):  # a hint is not worth a traceback in someone's program
        for framework, remedy in hosts.caches_in_use().items() if has_pool() else ():
            sys.stderr.write(
                f"streampool: {framework}'s own cache sits above the pool, "
                f"and hides its allocations: {remedy}\n"
            )


def import_shadowed() -> None:
    """Runs the sitecustomize that Python would have found without us."""
    here = os.path.dirname(__file__)
    elsewhere = [
        folder
        for folder in sys.path
        if folder != here and not folder.endswith(os.path.join("streampool", "python"))
    ]
    spec = importlib.machinery.PathFinder.find_spec(__name__, elsewhere)
    if spec and spec.loader:
        sys.modules[__name__] = module = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(module)


if "STREAMPOOL_RUN_ALLOCATORS" in os.environ:
    for framework in hosts.FRAMEWORKS:
        hosts.install_on_import(framework, warn)
if "STREAMPOOL_RUN_NO_CACHES" in os.environ:
    hosts.after_import("cupy", turn_cupy_cache_off)
if "STREAMPOOL_RUN_PER_THREAD_STREAMS" in os.environ:
    hosts.after_import("cupy", order_cupy_state)
if "STREAMPOOL_RUN_TALLY" in os.environ:
    atexit.register(report_caches)
import_shadowed()
