import pytest

import kits
from driver import python

pytestmark = kits.needs("numba")

SHARE = """
import pickle, subprocess, sys, numpy, streampool.numba
from numba import cuda
streampool.numba.install()
arrays = [cuda.to_device(numpy.arange(1000) * factor) for factor in (1, 2, 3)]
handles = [each.get_ipc_handle() for each in (arrays[1], arrays[2][10:])]
child = '''
import pickle, sys, numpy
from numba import cuda
first, second = pickle.load(sys.stdin.buffer)
with first as a, second as b:
    print(a.copy_to_host()[:3], b.copy_to_host()[:3], flush=True)
    a.copy_to_device(numpy.full(1000, 7))
'''
subprocess.run([sys.executable, "-c", child], input=pickle.dumps(handles), check=True)
print([int(each.copy_to_host().sum()) for each in arrays], streampool.stats().slabs_taken)
"""


@pytest.mark.parametrize("launcher", [[], ["streampool", "run"]], ids=["bare", "preloaded"])
def test_ipc_arrays_reach_their_own_bytes_within_a_slab(launcher):
    assert python(SHARE, *launcher) == "[0 2 4] [30 33 36]\n[499500, 7000, 1498500] 1\n"


# Numba has its own numba.cuda, which a finder of the numba-cuda package replaces.
NUMBAS = {
    "numba-cuda": "",
    "built-in": """
import sys
sys.meta_path[:] = [each for each in sys.meta_path if "NumbaCuda" not in type(each).__name__]
import numba.cuda
assert "numba_cuda" not in numba.cuda.__file__
""",
}

# Each makes `other` and then `mine`, which are neighbours in a slab or on a page.
SOURCES = {
    "own": """
import streampool.numba
streampool.numba.install()
other, mine = cuda.device_array(64, "u1"), cuda.device_array(64, "u1")
""",
    "wrapped": """
import streampool._guards
streampool._guards.install()  # as each framework's module does
other, mine = [cuda.as_cuda_array(streampool.DeviceBuffer(64)) for _ in range(2)]
""",
}

NEIGHBOURS = """
import pickle, subprocess, sys, numpy, streampool
from numba import cuda
from numba.cuda.cudadrv import driver
cuda.is_available()
{source}
other.copy_to_device(numpy.full(64, 1, "u1")), mine.copy_to_device(numpy.full(64, 2, "u1"))

def in_child(code, argument):
    prelude = {numba!r} + "import pickle, sys\\nfrom numba import cuda\\n"
    prelude += "given = pickle.load(sys.stdin.buffer)\\n"
    subprocess.run([sys.executable, "-c", prelude + code], input=pickle.dumps(argument), check=True)

start, end = map(int, driver.device_extents(mine[8:]))
print(start - driver.device_pointer(mine), end - start, driver.device_memory_size(other))
driver.device_memset(other, 0, driver.device_memory_size(other))
print(mine.copy_to_host()[:2], flush=True)
in_child("with given as array: print(array.copy_to_host()[:2])", mine.get_ipc_handle())
for exporter in cuda.current_context(), cuda.current_context().memory_manager:
    try:
        raw = exporter.get_ipc_handle(mine.gpu_data).handle
    except streampool.Error as error:
        print("refused", "`streampool run --`" in str(error))
    else:
        code = "with cuda.open_ipc_array(given, 2, 'u1') as array: print(array.copy_to_host())"
        in_child(code, bytes(getattr(raw, "reserved", raw)))
"""


@pytest.mark.parametrize("numba", NUMBAS)
@pytest.mark.parametrize(
    ("source", "launcher", "raw"),
    [
        ("own", [], "refused True\n"),
        ("wrapped", [], "refused True\n"),
        ("own", ["streampool", "run"], "[2 2]\n"),
        ("wrapped", ["streampool", "run"], "[2 2]\n"),
    ],
    ids=["own", "wrapped", "preloaded", "wrapped and preloaded"],
)
def test_extents_and_handles_never_reach_a_neighbour(numba, source, launcher, raw):
    code = NUMBAS[numba] + NEIGHBOURS.format(source=SOURCES[source], numba=NUMBAS[numba])
    assert python(code, *launcher) == "0 64 64\n[2 2]\n[2 2]\n" + raw * 2


def test_memory_that_is_not_the_pools_keeps_its_raw_handle():
    code = """
import streampool.numba
from numba import cuda
array = cuda.device_array(64, "u1")
print(len(cuda.current_context().get_ipc_handle(array.gpu_data).handle.reserved))
"""
    assert python(code) == "64\n"


def test_the_variable_installs_it_and_free_memory_respects_the_limit():
    code = """
import streampool
from numba import cuda
array = cuda.device_array(64 << 20, "u1")
print(streampool.stats().live_bytes >> 20, cuda.current_context().get_memory_info().free >> 20)
"""
    variables = {"NUMBA_CUDA_MEMORY_MANAGER": "streampool.numba", "STREAMPOOL_MAX_SIZE": "1GiB"}
    assert python(code, **variables) == "64 960\n"


def test_installing_too_late_is_an_error():
    code = "import numba.cuda, streampool.numba as s; numba.cuda.device_array(1); s.install()"
    assert "before Numba first uses CUDA" in python(code, status=1)


def test_an_array_from_before_a_reset_frees_nothing_of_the_next_context():
    code = """
import streampool.numba
from numba import cuda
streampool.numba.install()
old = cuda.device_array(512, "u1")
cuda.close()
new = cuda.device_array(512, "u1")
del old
print(streampool.stats().live_bytes)
"""
    assert python(code) == "512\n"
