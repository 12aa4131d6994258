"""CuPy's default pool object gives the same answers with the allocator as without.

On a GPU, CuPy alone is the control. On the simulator, fakes/memory/cupy.py stands in for CuPy.
"""

from pathlib import Path

import pytest

import driver
import kits

FAKE = {"PYTHONPATH": str(Path(__file__).with_name("fakes") / "memory")} if driver.SIMULATED else {}
pytestmark = [] if driver.SIMULATED else [kits.needs("cupy")]

PRELUDE = """
import threading, cupy, driver
from driver import MIB
pool = cupy.get_default_memory_pool()
{install}
alloc = cupy.cuda.alloc

def show():
    print(pool.used_bytes(), pool.free_bytes(), pool.total_bytes(), pool.n_free_blocks())

def attempt(size):
    try:
        return alloc(size)
    except cupy.cuda.memory.OutOfMemoryError as error:
        print("refused", error._size, error._total, error._limit)
"""
INSTALL = "import streampool.cupy; streampool.cupy.install()"


def run(code, install=INSTALL, **variables):
    return driver.python(PRELUDE.format(install=install) + code, **FAKE, **variables).splitlines()


@pytest.fixture(params=["pooled"] if driver.SIMULATED else ["pooled", "control"])
def either(request):
    def run_either(code, **variables):
        if request.param == "control":
            return run(code, "", **variables)
        return run(code + "\nassert streampool.stats().allocations", **variables)

    return run_either


def test_the_counters_follow_the_arrays(either):
    code = """
show()
small, large, empty = alloc(400), pool.malloc(MIB), alloc(0)
show()
held = [large]
del large
driver.on_new_thread(held.clear)
show()
pool.free_all_blocks()
show()
small.mem.free()
del small
pool.free_all_blocks()
show()
"""
    assert either(code) == [
        "0 0 0 0",
        "1049088 0 1049088 0",
        "512 1048576 1049088 1",
        "512 0 512 0",
        "0 0 0 0",
    ]


def test_the_limit_comes_from_the_environment_and_can_be_changed(either):
    code = """
import gc
gc.disable()
first = attempt(3072)
attempt(1025)
cycle = [attempt(1024)]
cycle.append(cycle)
del cycle
second = attempt(1024)
pool.set_limit(size=8192)
third = attempt(4096)
attempt(1)
pool.set_limit(size=512)
attempt(1)
pool.set_limit(fraction=0.5)
print(pool.get_limit() > 1 << 30, bool(attempt(MIB)))
pool.set_limit(size=0)
print(pool.get_limit(), bool(attempt(4 * MIB)), pool.used_bytes())
"""
    assert either(code, CUPY_GPU_MEMORY_LIMIT="4096") == [
        "refused 1536 3072 4096",
        "refused 512 8192 8192",
        "refused 512 8192 512",
        "True True",
        "0 True 8192",
    ]


def test_with_hooks_a_finaliser_in_a_cycle_still_has_its_memory(either):
    code = """
import gc
class Owner:
    def __del__(self):
        print(pool.used_bytes())

with cupy.cuda.MemoryHook():
    pass
block, owner = alloc(MIB), Owner()
owner.held = [block, owner]
del block, owner
gc.collect()
print(pool.used_bytes())
"""
    assert either(code) == ["1048576", "0"]


def test_hooks_hear_of_this_threads_allocations_and_frees(either):
    code = """
class Hook(cupy.cuda.MemoryHook):
    pass

def report(event):
    def method(self, device_id, mem_size, size="-", **names):
        heard.append(names)
        print(event, device_id, size, mem_size, *sorted(names))
    setattr(Hook, event, method)

for step in "malloc", "alloc", "free":
    report(f"{step}_preprocess"), report(f"{step}_postprocess")
heard, older = [], alloc(1000)
with Hook():
    del older
    reused = alloc(600)
    print(heard[-1] == {"mem_ptr": reused.ptr, "pmem_id": id(reused.mem)})
    fresh = alloc(5000)
    driver.on_new_thread(lambda: bool(alloc(1)))
    names = heard[-1]
    del fresh
    print(heard[-1] == names)
del reused
cupy.outlives_the_modules = alloc(1)
"""
    assert either(code) == [
        "free_preprocess 0 - 1024 mem_ptr pmem_id",
        "free_postprocess 0 - 1024 mem_ptr pmem_id",
        "malloc_preprocess 0 600 1024",
        "malloc_postprocess 0 600 1024 mem_ptr pmem_id",
        "True",
        "malloc_preprocess 0 5000 5120",
        "alloc_preprocess 0 - 5120",
        "alloc_postprocess 0 - 5120 mem_ptr",
        "malloc_postprocess 0 5000 5120 mem_ptr pmem_id",
        "free_preprocess 0 - 5120 mem_ptr pmem_id",
        "free_postprocess 0 - 5120 mem_ptr pmem_id",
        "True",
    ]


def test_threads_cannot_pass_the_limit_together(either):
    code = """
import contextlib
pool.set_limit(size=20 * 32 * MIB)
held = []
def take():
    for _ in range(4):
        with contextlib.suppress(MemoryError):
            held.append(alloc(32 * MIB))
threads = [threading.Thread(target=take) for _ in range(8)]
[thread.start() for thread in threads], [thread.join() for thread in threads]
print(len(held), pool.used_bytes() // MIB)
"""
    assert either(code) == ["20 640"]


def test_the_counters_leave_out_what_others_have_of_the_pool():
    code = """
streampool.configure(max_size=64 * MIB)
alloc(64 * MIB)
show()
other = streampool.DeviceBuffer(64 * MIB)
show()
attempt(MIB)
show()
"""
    assert run(code) == [
        "0 67108864 67108864 1",
        "0 0 0 0",
        "refused 1048576 0 0",
        "0 0 0 0",
    ]


def test_pinned_memory_fails_only_when_the_driver_has_none():
    code = """
streampool.configure(pinned_max_size=8 * MIB)
small, large = map(cupy.cuda.alloc_pinned_memory, [MIB, 16 * MIB])
print(bool(large.ptr), streampool.pinned_stats().live_bytes)
del small, large
cupy.get_default_pinned_memory_pool().free_all_blocks()
print(streampool.pinned_stats().pinned_bytes)
try:
    cupy.cuda.alloc_pinned_memory(1 << 50)
except cupy.cuda.runtime.CUDARuntimeError as error:
    print(error.status)
"""
    assert run(code) == ["True 1048576", "0", "2"]


def test_the_flag_installs_the_allocator_when_cupy_is_imported():
    code = """
import sys
print("streampool" in sys.modules)
import cupy
block = cupy.cuda.alloc(4096)
print(type(block.mem._owner).__name__, cupy.get_default_memory_pool().used_bytes())
"""
    output = driver.python(code, "streampool", "run", "--allocators", **FAKE)
    assert output == "False\nBlock 4096\n"
