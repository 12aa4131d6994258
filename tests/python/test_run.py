"""What `streampool run` does to Python programs. gpu/test_programs.py has the real frameworks."""

import pytest

from driver import python

RUN = ["streampool", "run"]

FAKE_CUPY = """
import types
class MemoryPool:
    def malloc(self): ...
state = {"allocator": MemoryPool().malloc}
cuda = types.SimpleNamespace(
    MemoryPool=MemoryPool,
    get_allocator=lambda: state["allocator"],
    set_allocator=lambda allocator: state.update(allocator=allocator),
)
"""

ALLOCATE = """
import ctypes, sys
cuda, context, block = ctypes.CDLL("libcuda.so.1"), ctypes.c_void_p(), ctypes.c_uint64()
cuda.cuInit(0)
cuda.cuDevicePrimaryCtxRetain(ctypes.byref(context), 0)
cuda.cuCtxSetCurrent(context)
for _ in range({}):
    cuda.cuMemAlloc_v2(ctypes.byref(block), ctypes.c_size_t(1)), cuda.cuMemFree_v2(block)
"""


@pytest.fixture
def path(tmp_path):
    (tmp_path / "cupy.py").write_text(FAKE_CUPY)
    return tmp_path


def test_the_flags_set_the_frameworks_variables():
    code = "import os; print(*sorted(n for n in os.environ if 'PER_THREAD' in n or 'CACHING' in n))"
    assert python(code, *RUN) == "\n"
    assert python(code, *RUN, "--no-framework-caches") == "PYTORCH_NO_CUDA_MEMORY_CACHING\n"
    assert python(code, *RUN, "--per-thread-streams").split() == [
        f"{name}_CUDA_PER_THREAD_DEFAULT_STREAM" for name in ("CUDA_PYTHON", "CUPY", "NUMBA")
    ] + ["STREAMPOOL_RUN_PER_THREAD_STREAMS"]


def test_cupys_cache_goes_when_it_is_imported_and_not_before(path):
    code = """
import importlib.util, sys
print("cupy" in sys.modules, bool(importlib.util.find_spec("cupy")))
import cupy
print(cupy.cuda.get_allocator(), type(cupy.__loader__).__name__)
"""
    output = python(code, *RUN, "--no-framework-caches", PYTHONPATH=str(path))
    assert output == "False True\nNone SourceFileLoader\n"


def test_per_thread_streams_refuse_a_cupy_whose_generators_cannot_be_ordered(path):
    output = python("import cupy", *RUN, "--per-thread-streams", PYTHONPATH=str(path), status=1)
    assert "cannot order the random generators" in output
    assert "leave out --per-thread-streams" in output


def test_the_programs_own_sitecustomize_still_runs(path):
    (path / "sitecustomize.py").write_text("print('theirs'); mark = 5")
    code = "import sitecustomize; print(sitecustomize.mark)"
    assert python(code, *RUN, "--no-framework-caches", PYTHONPATH=str(path)).endswith("theirs\n5\n")


@pytest.mark.parametrize(("flags", "hidden"), [([], True), (["--no-framework-caches"], False)])
def test_stats_name_a_cache_above_the_pool(path, flags, hidden):
    output = python(
        f"import cupy{ALLOCATE.format(2)}", *RUN, "--stats", *flags, PYTHONPATH=str(path)
    )
    assert ("CuPy's own cache sits above the pool" in output) == hidden
    assert "allocations   2" in output


@pytest.mark.parametrize(("pairs", "suspected"), [(1, True), (2, False)])
def test_stats_suspect_a_cache_when_nothing_could_be_reused(pairs, suspected):
    output = python(ALLOCATE.format(pairs), *RUN, "--stats")
    assert ("if the program has a cache of its own" in output) == suspected


def test_allocators_are_installed_only_for_the_frameworks_that_are_imported():
    code = """
import sys
from numba import cuda
array = cuda.to_device([1, 2])
print(type(cuda.current_context().memory_manager).__module__, array.copy_to_host())
print(*(name for name in ("cupy", "torch", "rmm") if name in sys.modules))
"""
    pytest.importorskip("numba")
    assert python(code, *RUN, "--allocators") == "streampool.numba [1 2]\n\n"


def test_a_framework_that_cannot_be_served_runs_on_with_a_warning(path):
    code = "import sys; sys.modules['streampool'] = None; import cupy; print(cupy.state != {})"
    warning, result = python(code, *RUN, "--allocators", PYTHONPATH=str(path)).splitlines()
    assert warning.startswith("streampool cannot serve cupy: No module named 'streampool")
    assert result == "True"


def test_the_two_ways_to_replace_the_caches_exclude_each_other():
    assert "choose one" in python("", *RUN, "--allocators", "--no-framework-caches", status=2)
