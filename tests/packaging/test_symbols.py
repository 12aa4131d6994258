"""The libraries export what the headers declare and nothing else, and link only what they must."""

import re
import tarfile

import pytest

from built import ROOT, make_variable, output, product

PEER_HEADERS = {ROOT / "include/streampool/peer.h", *ROOT.glob("src/peer/**/*.h")}
POOL_HEADERS = {*ROOT.glob("include/streampool/*.h"), *ROOT.glob("src/**/*.h")} - PEER_HEADERS
GLIBC = {"libc", "libdl", "libm", "libpthread", "librt"}


def exported(library):
    """Each symbol, with its version if it has one. The versions' own entries are left out."""
    table = output("nm", "--dynamic", "--defined-only", "--portability", product(library))
    rows = [row.split() for row in table.splitlines()]
    return {name for name, kind, *_ in rows if not (kind == "A" and name.startswith("STREAMPOOL_"))}


def declared(headers):
    """In the same form. A public function counts even if it lacks the mark that exports it."""
    public, private = set(), set()
    for header in headers:
        code = re.sub(r"/\*.*?\*/", "", header.read_text(), flags=re.DOTALL)
        private.update(re.findall(r"^SP_PRIVATE_API\b[^;]*?\b(sp_\w+)\s*[(\[;]", code, re.M))
        if header.is_relative_to(ROOT / "include"):
            public.update(re.findall(r"\b(streampool_\w+)\(", code))
            public.update(re.findall(r"^#define \w+ (streampool_\w+_ptsz)$", code, re.M))
    with tarfile.open(ROOT / "tests/compatibility/0.1.tar.xz") as first_release:
        first = set(re.findall(r"(\w+)@@", first_release.extractfile("./symbols").read().decode()))
    versions = {"0.1": public & first, "0.2": public - first, "PRIVATE": private}
    return {f"{name}@@STREAMPOOL_{version}" for version in versions for name in versions[version]}


def hooks():
    program = '#include "preload/hooks.h"\n#define NAME(symbol, ...) #symbol\nHOOKS: SP_HOOKS(NAME)'
    flags = [f"-I{ROOT}/include", f"-I{ROOT}/src", *make_variable("CUDA_CPPFLAGS")]
    expanded = output("cc", "-E", "-P", "-D_GNU_SOURCE", *flags, "-", input=program)
    return set(re.findall(r'"(\w+)"', expanded.partition("HOOKS:")[2]))


@pytest.mark.parametrize(
    ("library", "headers"), [("libstreampool", POOL_HEADERS), ("libstreampool-peer", PEER_HEADERS)]
)
def test_a_library_exports_what_its_headers_declare(library, headers):
    assert exported(f".libs/{library}.so") == declared(headers)


def test_the_preload_exports_its_hooks_and_dlsym():
    assert exported(".libs/libstreampool-preload.so") == hooks() | {"dlsym"}


# Calls that can run out of memory only on the host, and queries.
NEEDS_NO_DEVICE_MEMORY = (
    r"cu(Link|StreamGet|Coredump|DeviceGet|MemHostUnregister|Graph\w+NodeSet|"
    r"LogicalEndpoint(Id|Unbind|Export|Get|Query))"
)


def test_every_call_that_may_run_out_of_memory_begin_a_capture_or_launch_is_hooked():
    flags = make_variable("CUDA_CPPFLAGS")
    header = output("cc", "-E", "-P", "-CC", *flags, "-", input="#include <cuda.h>")
    calls = re.findall(r"(/\*\*(?:(?!\*/).)*\*/)\s*CUresult\s+(cu\w+)\s*\(", header, re.DOTALL)
    wanted = {
        name
        for comment, name in calls
        if ("CUDA_ERROR_OUT_OF_MEMORY" in comment and not re.match(NEEDS_NO_DEVICE_MEMORY, name))
        or re.match(r"cu(StreamBegin|Launch|GraphLaunch|StreamWait|Memcpy\w*Batch)", name)
    }
    assert {"cuStreamCreate", "cuLaunchKernel"} <= wanted
    assert wanted - hooks() == set()


@pytest.mark.parametrize(
    ("library", "beyond_glibc"),
    [
        ("libstreampool", set()),
        ("libstreampool-preload", {"libstreampool"}),
        ("libstreampool-peer", {"libstreampool", "libcrypto"}),
    ],
)
def test_a_library_links_neither_cuda_nor_ucx(library, beyond_glibc):
    path = product(f".libs/{library}.so")
    needed = set(re.findall(r"\(NEEDED\).*\[(lib.*?)\.so", output("readelf", "--dynamic", path)))
    assert "libc" in needed
    assert needed - GLIBC == beyond_glibc

    wanted = output("nm", "--dynamic", "--undefined-only", "--portability", path)
    assert re.findall(r"^(?:cu[A-Z]|cuda|nvml|uc[mpst]_|spje_)\w*", wanted, re.M) == []
