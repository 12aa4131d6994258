"""What the real compute-sanitizer reports on each route. tests/pool/sanitizer.c has a fake one."""

import os
import re
import shutil
import sys
from pathlib import Path

import pytest

import driver
import kits
import streampool

pytestmark = pytest.mark.skipif(not shutil.which("compute-sanitizer"), reason="no sanitizer")

IN_C, IN_PYTHON = (Path(__file__).with_name(f"sanitized.{kind}") for kind in ("cu", "py"))
LEAKS = ["--leak-check", "full"]
GOING_ON = ["--destroy-on-device-error", "kernel"]
REPORTS = {
    "overrun": "is 1 bytes after the nearest allocation",
    "use after free": "Invalid __global__ write of size 1 bytes",
    "leak": "Leaked 777 bytes",
}


def sanitize(*arguments):
    """The tool's reports on a program that runs to its end."""
    port = str(20000 + os.getpid() % 2000 * 20)  # for tests that run side by side
    output = driver.run("compute-sanitizer", "--port", port, *arguments)
    assert "done" in output, output
    reports = re.findall(r"^=+ \S.*\n(?:=+ {2,}\S.*\n)+", re.sub("done\n?", "", output), re.M)
    assert f"ERROR SUMMARY: {len(reports)} error" in output, output
    return reports


def assert_faults(reports, source, faults=tuple(REPORTS)):
    assert len(reports) == len(faults), "".join(reports)
    lines = source.read_text().splitlines()
    for report, fault in zip(reports, faults, strict=True):
        (line,) = (i for i, text in enumerate(lines, 1) if re.search(f"[#*] {fault}( ..)?$", text))
        assert REPORTS[fault] in report
        assert re.search(rf"Host Frame: .* in {source.name}:{line}\b", report), report


# ---- C ----


@pytest.fixture(scope="module")
def programs(tmp_path_factory):
    """The command of each route."""
    home, folder = Path(streampool.__file__).parent, tmp_path_factory.mktemp("sanitized")
    nvcc = ["nvcc", "-g", "-arch=native", IN_C, "-o"]
    linking = [f"-I{home}/include", f"-L{home}/lib", "-l:libstreampool.so.0"]
    driver.run(*nvcc, folder / "linked", "-DLINKED", *linking, "-Xlinker", f"-rpath={home}/lib")
    driver.run(*nvcc, folder / "plain")
    linked = [folder / "linked", "linked"]
    return {
        "linked": linked,
        "passthrough": ["env", "STREAMPOOL_PASSTHROUGH=on", *linked],
        "no_nvtx": ["--nvtx", "no", *linked],
        "malloc": ["streampool", "run", "--", folder / "plain", "malloc"],
        "async": ["streampool", "run", "--", folder / "plain", "async"],
    }


@pytest.mark.parametrize("route", ["linked", "malloc", "async", "passthrough", "no_nvtx"])
def test_c_faults_are_reported_at_their_lines(programs, route):
    scene = "faults" if route in ("linked", "malloc") else "plain_faults"
    assert_faults(sanitize(*LEAKS, *GOING_ON, *programs[route], scene), IN_C)


@pytest.mark.parametrize("route", ["linked", "malloc", "async", "passthrough"])
def test_c_made_right_has_no_report(programs, route):
    assert sanitize(*LEAKS, *programs[route], "right") == []


@pytest.mark.parametrize("scene", ["first", "reset"])
@pytest.mark.parametrize("route", ["linked", "malloc"])
def test_c_whose_allocation_starts_the_context_has_no_report(programs, route, scene):
    assert sanitize(*LEAKS, *programs[route], scene) == []


# ---- Python ----


def in_python(kit, scene):
    if kit.module == "torch":  # compiles the allocator, which the tool need not watch
        driver.python("import streampool.torch as allocator; allocator.install()")
    return sys.executable, IN_PYTHON, type(kit).__name__, scene


@pytest.mark.parametrize("kit", kits.available(kits.CuPy, kits.Torch, kits.Rmm))
def test_python_faults_are_reported_at_their_lines(kit):
    assert_faults(sanitize(*LEAKS, *GOING_ON, *in_python(kit, "faults")), IN_PYTHON)


@kits.needs("numba")
def test_python_overrun_of_a_numba_array_is_reported_at_its_line():
    """Numba frees every array at exit, and the frames that the tool keeps let none go before."""
    reports = sanitize(*GOING_ON, *in_python(kits.Numba(), "faults"))
    assert_faults(reports[:1], IN_PYTHON, ["overrun"])


@pytest.mark.parametrize("kit", kits.available(kits.CuPy, kits.Torch, kits.Rmm, kits.Numba))
def test_python_made_right_has_no_report(kit):
    assert sanitize(*LEAKS, *in_python(kit, "right")) == []


@pytest.mark.parametrize("kit", kits.available(kits.CuPy, kits.Torch))
def test_python_graph_has_no_report(kit):
    assert sanitize(*in_python(kit, f"{kit.module}_graph")) == []
