"""Builds the allocator in front/ against the installed PyTorch, once, and loads it."""

import contextlib
import ctypes
import fcntl
import functools
import hashlib
import importlib.util
import os
import shlex
import shutil
import subprocess
import sys
import sysconfig
import tempfile
import time
from pathlib import Path

import torch

from streampool._library import HOME
from streampool._version import VERSION

RELEASES = ("2.11", "2.12", "2.13", "2.14", "2.15", "2.16")
"""Those whose interface front/relay.hpp has. scripts/torch-headers reads this line."""

_SOURCES = Path(__file__).with_name("front")


class Unavailable(Exception):
    """Says why the allocator cannot be had, and what to do about that."""


def hooks_path() -> str:
    """The library of front/hooks.h."""
    spec = importlib.util.find_spec("streampool._torch_hooks")
    assert spec and spec.origin
    return spec.origin


def load() -> ctypes.CDLL:
    """The library of front/install.cpp."""
    if ".".join(torch.__version__.split(".")[:2]) not in RELEASES:
        raise Unavailable(
            f"streampool {VERSION} knows PyTorch {RELEASES[0]} to {RELEASES[-1]}, and this is "
            f"{torch.__version__}; install one of those, or a newer streampool"
        )
    if (backend := torch.cuda.get_allocator_backend()) != "native":
        raise Unavailable(f"PyTorch's allocator is set to {backend}; leave it at native")
    return _open_library()


@functools.cache
def _open_library() -> ctypes.CDLL:
    library = _cache_folder() / f"{_fingerprint()}.so"
    try:
        if not library.exists():
            _build_once(library)
        ctypes.CDLL(hooks_path())  # first, since the allocator has only its name
        front = ctypes.CDLL(str(library))
    except OSError as error:
        raise Unavailable(f"{error}; set TORCH_EXTENSIONS_DIR to a new folder") from error
    front.sp_torch_front_is_current.restype = ctypes.c_bool
    return front


def _cache_folder() -> Path:
    """Among PyTorch's other extensions."""
    caches = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    extensions = os.environ.get("TORCH_EXTENSIONS_DIR") or Path(caches, "torch_extensions")
    return Path(extensions, "streampool").absolute()


def _fingerprint() -> str:
    """Of all that the library depends on. Machines of several kinds may share one cache."""
    facts = VERSION, torch.__version__, torch.version.git_version, os.uname().machine
    digest = hashlib.sha256(repr((*facts, os.confstr("CS_GNU_LIBC_VERSION"))).encode())
    for source in sorted(_SOURCES.glob("*.[ch]*")):
        digest.update(source.read_bytes())
    return f"torch-{torch.__version__}-{digest.hexdigest()[:16]}"


def _build_once(library: Path) -> None:
    """One process builds while the others wait. A process that dies lets go of the lock."""
    compiler = os.environ.get("CXX", "c++")
    if not shutil.which((compiler.split() or ["c++"])[0]):
        raise Unavailable(f"there is no C++ compiler named {compiler}; install g++, or set CXX")
    library.parent.mkdir(parents=True, exist_ok=True)
    print(
        f"streampool: building its allocator for PyTorch {torch.__version__}. "
        f"This happens once, and takes about 15 s. The result is kept in {library.parent}",
        file=sys.stderr,
        flush=True,
    )
    log, began = library.with_suffix(".log"), time.time()
    with contextlib.ExitStack() as held:
        with contextlib.suppress(OSError):  # with no lock each builds, and the renaming is atomic
            fcntl.flock(held.enter_context(library.with_suffix(".lock").open("w")), fcntl.LOCK_EX)
            if not library.exists() and log.stat().st_mtime > began:  # another's build has failed
                raise _did_not_compile(log)
        if not library.exists():
            with tempfile.TemporaryDirectory(dir=library.parent) as folder:
                _build_in_child(folder, log)
                Path(folder, "front.so").replace(library)


def _did_not_compile(log: Path) -> Unavailable:
    return Unavailable(f"its allocator did not compile; mend what {log} reports")


def _build_in_child(folder: str, log: Path) -> None:
    """PyTorch's build tools start CUDA, and this process could then no longer fork workers.

    With -S the child runs no start-up hook, which might install the allocator and await our lock.
    """
    code = f"from {__name__} import compile_in; compile_in({folder!r})"
    programs = sysconfig.get_path("scripts"), os.environ.get("PATH", os.defpath)
    environment = os.environ | {
        "CUDA_VISIBLE_DEVICES": "",
        "LD_PRELOAD": "",
        "PATH": os.pathsep.join(programs),  # ninja is there even if the environment is not active
        "PYTHONPATH": os.pathsep.join(map(os.path.abspath, sys.path)),
    }
    command = [sys.executable, "-S", "-P", "-c", code]
    with log.open("w") as output:
        status = subprocess.call(
            command, env=environment, stdin=subprocess.DEVNULL, stdout=output, stderr=output
        )
    if status:
        raise _did_not_compile(log)


def compile_in(folder: str) -> None:
    """Runs in the child. It also loads the result, which shows that no symbol is missing."""
    from torch.utils import cpp_extension

    # PyTorch's wheel comes with the CUDA runtime's, and Triton has the headers which that lacks.
    in_wheels = "nvidia/cu13", "nvidia/cuda_runtime", "triton/backends/nvidia"
    homes = [Path(entry, wheel) for wheel in in_wheels for entry in sys.path]
    homes += [Path(cpp_extension.CUDA_HOME or "/usr/local/cuda"), HOME]
    linked = [hooks_path(), str(HOME / "lib/libstreampool.so.0")]
    ctypes.CDLL(hooks_path())
    cpp_extension.load(
        "front",
        [str(_SOURCES / "install.cpp")],
        extra_cflags=["-O2", "-fvisibility=hidden"],
        extra_include_paths=[str(home / "include") for home in homes if home.is_dir()],
        extra_ldflags=["-lc10_cuda", *map(shlex.quote, linked)],
        build_directory=folder,
        is_python_module=False,
    )
