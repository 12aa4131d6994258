"""Builds the C libraries into the Python package, with the project's own configure and make."""

import os
import shlex
import shutil
import subprocess
import sys
from pathlib import Path

from setuptools import Extension, setup
from setuptools.command.build_ext import build_ext
from setuptools.command.sdist import sdist

ROOT = Path(__file__).parent.absolute()
STABLE_ABI = ("Py_LIMITED_API", "0x030B0000")

# A wheel cannot hold symbolic links, so each library goes in under the one name that is loaded.
INSTALLED = [
    "bin/streampool",
    "include/streampool/*",
    "lib/libstreampool*.so.0",
    "lib/libstreampool-preload.so",
    "lib/libstreampool-stacks.so",
    "lib/streampool/python/*.py",
    "lib/streampool/sim/*.so.1",
]


def find(witness: str, *folders: str | Path | None) -> Path | None:
    """The first of the folders that has this file."""
    return next((Path(each) for each in folders if each and Path(each, witness).exists()), None)


def in_wheels(folder: str) -> list[Path]:
    return [Path(entry, folder) for entry in sys.path]


def find_cuda() -> Path:
    candidates = os.environ.get("CUDA_HOME"), *in_wheels("nvidia/cu13"), "/usr/local/cuda", "/usr"
    return find("include/cuda.h", *candidates) or sys.exit("no cuda.h was found; set CUDA_HOME")


def succeeds(*command: str) -> bool:
    return bool(shutil.which(command[0])) and subprocess.call(command) == 0


def generate_configure() -> None:
    if not succeeds("autoreconf", "--install", str(ROOT)):
        sys.exit("building from a checkout needs autoconf, automake, libtool and pkg-config")


def configure_flags() -> list[str]:
    """The prefix is one that libtool puts in no search path, since the package can be anywhere."""
    flags = ["--prefix=/usr", "--disable-maintainer-mode", "--disable-dependency-tracking"]
    flags.append(f"--with-cuda={find_cuda()}")
    if jemalloc := find("lib/libjemalloc_pic.a", ROOT / "build/deps/jemalloc"):
        flags.append(f"--with-jemalloc={jemalloc}")
    ucx = find("include/ucp/api/ucp.h", *in_wheels("libucx"))
    if ucx and succeeds("pkg-config", "--exists", "libcrypto"):
        flags += [f"--with-ucx={ucx}", "UCX_LIBDIR="]
    else:
        print("warning: with no UCX or no libcrypto headers, there will be no peer library")
    return flags + shlex.split(os.environ.get("CONFIGURE_FLAGS", ""))


def build_libraries(tree: Path, package: Path) -> Path:
    """Puts them in the package, and returns the folder to link against."""
    if not (ROOT / "configure").exists() or (ROOT / ".git").exists():
        generate_configure()
    shutil.rmtree(tree, ignore_errors=True)
    tree.mkdir(parents=True)
    configure = os.path.relpath(ROOT / "configure", tree)
    subprocess.check_call(["sh", configure, *configure_flags()], cwd=tree)
    subprocess.check_call(["make", f"-j{len(os.sched_getaffinity(0))}"], cwd=tree)
    subprocess.check_call(["make", "install-strip", f"DESTDIR={tree}/staged"], cwd=tree)
    prefix = tree / "staged/usr"
    for file in (file for pattern in INSTALLED for file in prefix.glob(pattern)):
        target = package / file.relative_to(prefix)
        target.parent.mkdir(parents=True, exist_ok=True)
        shutil.copy(file, target)
    return prefix / "lib"


def extension(name: str, *sources: str) -> Extension:
    return Extension(
        f"streampool.{name}",
        [f"python/native/{source}" for source in sources],
        define_macros=[STABLE_ABI],
        extra_compile_args=["-fvisibility=hidden", "-fexceptions"],
        extra_link_args=["-s", "-Wl,-rpath,$ORIGIN/lib"],
        libraries=["streampool"],
        py_limited_api=True,
    )


def rmm_extension(headers: Path) -> Extension:
    """It takes CCCL from RMM's headers, and does not link RMM."""
    module = extension("_rmm", "rmm.cpp")
    module.include_dirs += [str(headers), str(headers / "rapids")]
    module.extra_compile_args.append("-std=c++20")
    return module


class BuildEverything(build_ext):
    def build_extensions(self) -> None:
        package = Path(self.get_ext_fullpath("streampool._native")).parent
        tree = Path(self.build_temp).absolute()
        libraries = build_libraries(tree / "libraries", package)
        for module in self.extensions:
            module.include_dirs += ["include", "src", str(find_cuda() / "include")]
            module.library_dirs.append(str(libraries))
        super().build_extensions()


class SourceWithConfigure(sdist):
    def run(self) -> None:
        generate_configure()
        super().run()


# PyTorch's allocator is built at first use, and finds this library by its name wherever it lies.
torch_hooks = extension("_torch_hooks", "torch.c", "torch_error.cpp")
torch_hooks.extra_link_args.append("-Wl,-soname,libstreampool-torch-hooks.so")

native = ("module.c", "accounts.c", "blocks.c", "downloads.c", "shortage.c", "streams.c")
extensions = [extension("_native", *native), torch_hooks]
if rmm_home := find("include/rmm", *in_wheels("librmm"), sys.prefix):
    extensions.append(rmm_extension(rmm_home / "include"))

setup(
    ext_modules=extensions,
    cmdclass={"build_ext": BuildEverything, "sdist": SourceWithConfigure},
    options={
        "build": {"build_base": "build/wheel", "force": "1"},
        "bdist_wheel": {"py_limited_api": "cp311"},
    },
)
