"""Unmodified programs under the flags of `streampool run`, and installing too late."""

import re

import kits
from driver import python

pytestmark = [kits.needs("cupy"), kits.needs("torch"), kits.needs("numba")]

PROGRAM = """
import cupy, torch
from numba import cuda
for _ in range(500):
    total = cupy.ones(1000).sum() + torch.ones(1000, device="cuda").sum().item()
print("total", total, "streams", cupy.cuda.get_current_stream().ptr)
print("numba", cuda.to_device([1, 2]).copy_to_host())
"""


def allocations(output):
    return int(re.search(r"allocations +(\d+), of which", output)[1])


def test_stats_name_the_caches_that_hide_allocations():
    output = python(PROGRAM, "streampool", "run", "--stats")
    assert "total 2000.0 streams 0" in output
    assert "CuPy's own cache" in output
    assert "PyTorch's own cache" in output
    assert allocations(output) < 50


def test_the_flags_take_the_caches_away_and_change_the_default_stream():
    flags = ["--stats", "--no-framework-caches", "--per-thread-streams"]
    output = python(PROGRAM, "streampool", "run", *flags)
    assert "total 2000.0 streams 2" in output
    assert "numba [1 2]" in output
    assert "own cache" not in output
    assert allocations(output) >= 2000


def test_the_allocators_flag_gives_the_same_result_from_the_pool():
    output = python(PROGRAM, "streampool", "run", "--stats", "--allocators")
    assert "total 2000.0 streams 0" in output
    assert "numba [1 2]" in output
    assert "own cache" not in output
    assert "cannot serve" not in output
    assert allocations(output) >= 2000


def test_installing_starts_no_context_and_torch_refuses_it_late():
    code = """
import driver, streampool.cupy, streampool.numba, streampool.torch, torch
streampool.cupy.install(), streampool.numba.install()
print("context", driver.has_context(), flush=True)
torch.ones(1, device="cuda")
streampool.torch.install()
"""
    output = python(code, status=1)
    assert "context False" in output
    assert "before PyTorch first uses CUDA" in output
