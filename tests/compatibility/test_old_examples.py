"""The examples of 0.1 build and run unchanged, on the simulated driver or on a GPU."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

import driver
from built import ROOT, output

CUDA = Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"))

# What each prints when all is well.
C_EXAMPLES = {
    "linked": "every byte is right",
    "unmodified": "1000 buffers, checksum 124716",
    "peers": "received 33554432 bytes, and the last is 42",
}
CUDA_EXAMPLES = {"runtime": "sum 499500: no error", "threads": "every result is right"}
RUNNABLE = C_EXAMPLES if driver.SIMULATED else C_EXAMPLES | CUDA_EXAMPLES


def build(source, tree, prefix, *definitions):
    """With the project's own CMakeLists.txt, which asks for streampool 0.1."""
    stub = prefix / "lib/streampool/sim/libcuda.so"
    found = [f"-DCUDA_HEADERS={CUDA}/include", f"-DCUDA_DRIVER={stub}", *definitions]
    output("cmake", "-S", source, "-B", tree, f"-DCMAKE_PREFIX_PATH={prefix}", *found)
    output("cmake", "--build", tree, "--parallel")
    return tree


@pytest.fixture(scope="module", params=["rebuilt", "built with the old headers"])
def examples(request, old, prefix, tmp_path_factory):
    """The second kind stands for binaries that were built before the upgrade."""
    definitions = []
    if request.param != "rebuilt":
        definitions = [f"-DCMAKE_{language}_FLAGS=-I{old}/include" for language in ("C", "CUDA")]
        if driver.SIMULATED:  # nvcc is slow, and what it builds cannot run here
            definitions = [definitions[0], "-DCMAKE_CUDA_COMPILER=NOTFOUND"]
    return build(old / "examples", tmp_path_factory.mktemp("examples"), prefix, *definitions)


@pytest.mark.parametrize("name", RUNNABLE)
def test_an_example_prints_what_it_did(name, examples, command):
    if name not in ("unmodified", "runtime"):
        assert RUNNABLE[name] in output(examples / name)
        return
    preloaded = [command, "run", "--stats", "--", examples / name]
    done = subprocess.run(preloaded, capture_output=True, text=True, check=True)
    assert RUNNABLE[name] in done.stdout
    assert "allocations   1000," in done.stderr


def test_the_dask_example(old):
    """The simulated driver runs no kernels, so NumPy stands in for CuPy there."""
    environment = dict(os.environ)
    if driver.SIMULATED:
        environment["PYTHONPATH"] = f"{Path(__file__).with_name('fakes')}:{ROOT}/tests/python"
        environment["DASK_STREAMPOOL__FRAMEWORKS"] = "[]"
    example = [sys.executable, old / "examples/dask_transpose.py"]
    done = subprocess.run(example, capture_output=True, text=True, env=environment)
    assert done.returncode == 0, done.stderr
    assert float(re.search(r"x\.T: (.*)", done.stdout)[1]) == pytest.approx(1, abs=1e-3)
    counts = re.findall(r"^streampool://\S+ (\d+) allocations", done.stdout, re.M)
    assert len(counts) == 2
    assert driver.SIMULATED or "0" not in counts
