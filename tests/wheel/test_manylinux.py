"""The manylinux wheel runs on RHEL 8's releases of glibc and libstdc++, and has all else inside.

`scripts/check wheel` builds the wheel, fetches those libraries and names them in the environment.
"""

import json
import os
import platform
import re
import shutil
import zipfile
from pathlib import Path

import pytest

from built import ROOT, output

TAG = f"manylinux_2_28_{platform.machine()}"
TOOLCHAIN = Path(os.environ["TOOLCHAIN"])
RHEL8_LIBRARIES = os.environ["RHEL8_LIBRARIES"]
UCX = ROOT / "build/deps/ucx/libucx/lib"

# The notice that each bundled library needs.
LICENCES = {"crypto": "openssl", "unwind": "libunwind", "dw": "elfutils", "elf": "elfutils"}
LICENCES |= {"bz2": "bzip2", "lzma": "liblzma", "zstd": "zstd"}

# Binds every symbol of every library at once, uses the pool, and lists the files in use.
PROGRAM = """
import ctypes, os, pathlib, streampool
print(streampool.DeviceBuffer.from_host(b"round trip").to_host().decode())
for library in pathlib.Path(streampool.__file__).parent.rglob("*.so*"):
    ctypes.CDLL(library, os.RTLD_NOW)
print(*{line.split()[-1] for line in open("/proc/self/maps") if ".so" in line})
"""


@pytest.fixture(scope="module")
def wheel():
    (path,) = ROOT.glob(f"build/dist/streampool-*-cp311-abi3-{TAG}.whl")
    return path


@pytest.fixture(scope="module")
def site(wheel, tmp_path_factory):
    folder = tmp_path_factory.mktemp("site")
    with zipfile.ZipFile(wheel) as archive:
        archive.extractall(folder)
    return folder


def for_rhel8(program, copy):
    """A copy of the program that the loader of glibc 2.28 starts."""
    loader = Path(RHEL8_LIBRARIES.partition(":")[0], "ld-2.28.so")
    shutil.copy(program, copy)
    copy.chmod(0o755)
    output("patchelf", "--set-interpreter", loader, copy)
    return copy


@pytest.fixture(scope="module")
def on_rhel8(site):
    """Runs the command there, on the simulated driver."""
    command = for_rhel8(site / "streampool/bin/streampool", site / "streampool/bin/rhel8")
    environment = {"LD_LIBRARY_PATH": RHEL8_LIBRARIES, "STREAMPOOL_UCX_DIR": str(UCX)}
    environment |= {"PYTHONHOME": str(TOOLCHAIN), "PYTHONPATH": str(site)}

    def run(*arguments, **variables):
        return output(command, *arguments, env=environment | variables)

    return run


def test_auditwheel_finds_the_tag_right(wheel):
    report = " ".join(output("auditwheel", "show", wheel).split())
    earliest = re.search(r'consistent with the following platform tag: "manylinux_2_(\d+)', report)
    assert int(earliest[1]) <= 28


def test_the_pool_has_the_private_jemalloc(on_rhel8):
    assert "private jemalloc" in on_rhel8("info", "--sim")


def test_python_runs_under_the_preload_with_no_library_of_this_machine(on_rhel8, site, tmp_path):
    python = for_rhel8(TOOLCHAIN / "bin/python3.11", tmp_path / "python")
    output("patchelf", "--remove-rpath", python)  # it would lead to the toolchain's libstdc++
    said, listed = on_rhel8("run", "--sim", python, "-c", PROGRAM).splitlines()
    assert said == "round trip"
    loaded = {Path(file) for file in listed.split()}
    assert {"libc-2.28.so", "libstdc++.so.6.0.25", "_rmm.abi3.so"} <= {file.name for file in loaded}
    homes = [Path(folder).resolve() for folder in (site, TOOLCHAIN, *RHEL8_LIBRARIES.split(":"))]
    assert [file for file in loaded if not any(map(file.is_relative_to, homes))] == []


def test_peers_prove_their_secret_with_the_bundled_libcrypto(on_rhel8):
    briefly = ["--json", "--smallest=1MiB", "--largest=1MiB", "--milliseconds=1", "--repeats=1"]
    printed = on_rhel8("bench", "peer", "--sim", *briefly, STREAMPOOL_SECRET="a phrase")
    assert json.loads(printed)["results"][0]["rendezvous_bytes_per_s"] > 0


def test_nothing_is_looked_for_on_the_build_machine(site):
    """Whoever could write to such a path on a user's machine could have code of theirs loaded."""
    binaries = [*site.rglob("*.so*"), site / "streampool/bin/streampool"]
    assert len(binaries) >= 10
    for file in binaries:
        assert bytes(ROOT) not in file.read_bytes(), file
        search_path = output("patchelf", "--print-rpath", file).replace(":", " ").split()
        assert all(folder.startswith("$ORIGIN") for folder in search_path), file


def test_each_bundled_library_has_its_licence(site):
    libraries = (file.name for file in site.glob("streampool/lib/*.so*"))
    bundled = {re.match(r"lib(\w+)", name)[1] for name in libraries} - {"streampool"}
    assert "crypto" in bundled
    for library in bundled:
        (licence,) = site.glob(f"*.dist-info/licenses/LICENSE.{LICENCES[library]}")
        assert re.search("permi(ssion|tted)", licence.read_text(), re.I)
