"""A stream-ordered GPU memory pool that CuPy, PyTorch, Numba and RMM can share.

    import streampool.cupy

    streampool.configure(max_size="80%")
    streampool.cupy.install()

The modules `cupy`, `torch`, `numba` and `rmm` each have an install(), and `dask` has a worker
plug-in and a comm. Importing starts no CUDA context.
"""

import streampool._library  # noqa: F401  # first, since the extension modules link what it loads
from streampool import _guards
from streampool._capture import Capture
from streampool._errors import Error, OptionError, OutOfMemoryError, Status
from streampool._memory import LEGACY_STREAM, PER_THREAD_STREAM, DeviceBuffer, record_use, trim
from streampool._options import configure, get_option, options, set_option
from streampool._shortage import set_oom_handler
from streampool._stats import (
    ArenaKind,
    ArenaStats,
    PinnedStats,
    PoolStats,
    arenas,
    pinned_stats,
    pools,
    reset_peaks,
    stats,
)
from streampool._version import VERSION

__version__ = VERSION
__all__ = [
    "LEGACY_STREAM",
    "PER_THREAD_STREAM",
    "ArenaKind",
    "ArenaStats",
    "Capture",
    "DeviceBuffer",
    "Error",
    "OptionError",
    "OutOfMemoryError",
    "PinnedStats",
    "PoolStats",
    "Status",
    "arenas",
    "configure",
    "get_option",
    "options",
    "pinned_stats",
    "pools",
    "record_use",
    "reset_peaks",
    "set_oom_handler",
    "set_option",
    "stats",
    "trim",
]

_guards.install()
