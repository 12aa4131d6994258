"""The memory resource by itself. RMM's buffers need the CUDA runtime, and so a GPU."""

import sys
from pathlib import Path

import pytest

import driver
import streampool
from compiled import build_and_run
from driver import MIB

rmm = pytest.importorskip("rmm")
pytestmark = pytest.mark.usefixtures("pool")

OLDER = Path(__file__).parents[2] / "build/deps"

# Neither NVML nor the CUDA runtime can count the simulator's devices.
PRELUDE = """
import pathlib, sys, driver, _streampool_hosts
def count_one():
    sys.modules["rmm._cuda.gpu"].getDeviceCount = lambda: 1
if driver.SIMULATED:
    _streampool_hosts.after_import("rmm._cuda.gpu", count_one)
import rmm
"""


@pytest.fixture
def resource():
    from streampool.rmm import MemoryResource

    return MemoryResource()


def test_it_serves_rmms_adaptors_with_no_python_call(resource):
    counted = rmm.mr.StatisticsResourceAdaptor(resource)
    before, calls = streampool.stats().live_bytes, []
    sys.setprofile(lambda frame, event, _: event == "call" and calls.append(frame))
    address = counted.allocate(2 * MIB)
    sys.setprofile(None)
    assert calls == []
    assert (
        streampool.stats().live_bytes - before == counted.allocation_counts.current_bytes == 2 * MIB
    )
    counted.deallocate(address, 2 * MIB)
    assert streampool.stats().live_bytes == before


def test_running_out_is_a_memory_error(resource):
    with pytest.raises(MemoryError, match=r"out_of_memory.*no room"):
        resource.allocate(2**40)


def test_a_free_on_another_threads_default_stream_follows_the_allocating_one(resource):
    from rmm.pylibrmm.stream import PER_THREAD_DEFAULT_STREAM as stream

    def free_and_overwrite(address):
        resource.deallocate(address, MIB, stream)
        fresh = resource.allocate(MIB, stream)
        driver.fill(fresh, MIB, 2)
        driver.wait()
        resource.deallocate(fresh, MIB, stream)

    address, copy = resource.allocate(MIB, stream), streampool.DeviceBuffer(MIB)
    driver.fill(address, MIB, 1)
    driver.slow_kernel()
    driver.copy(copy.ptr, address, MIB)
    driver.on_new_thread(free_and_overwrite, address)
    assert set(copy.to_host()) == {1}


@pytest.fixture(params=["installed", "26.6", "26.8"])
def site(request):
    """The folder of an older release of RMM, or None for the installed one."""
    if request.param == "installed":
        return None
    folder = OLDER / f"rmm-{request.param}"
    return folder if folder.exists() else pytest.skip(f"no {folder}; scripts/check fetches it")


def test_one_build_serves_each_release(site):
    """The adaptor that cuDF spills through retries only after RMM's own exception."""
    code = (
        PRELUDE
        + """
import streampool.rmm
from driver import MIB
streampool.configure(max_size=64 * MIB)
streampool.rmm.install()
resource = rmm.mr.get_per_device_resource(0)
spillable = [resource.allocate(48 * MIB)]
def spill(size):
    print("spilling for", size // MIB)
    return bool(spillable) and not resource.deallocate(spillable.pop(), 48 * MIB)
retrying = rmm.mr.FailureCallbackResourceAdaptor(rmm.mr.StatisticsResourceAdaptor(resource), spill)
block = retrying.allocate(32 * MIB)
print(streampool.stats().live_bytes // MIB)
try:
    retrying.allocate(40 * MIB)
except MemoryError as error:
    print("out_of_memory" in str(error), "no room" in str(error))
retrying.deallocate(block, 32 * MIB)
if not driver.SIMULATED:
    pool = rmm.mr.PoolMemoryResource(resource, 4 * MIB)
    for each in resource, pool:
        rmm.mr.set_current_device_resource(each)
        assert rmm.DeviceBuffer.to_device(b"round trip").tobytes() == b"round trip"
    assert streampool.stats().live_bytes == 4 * MIB
print(pathlib.Path(rmm.__file__).parents[1])
"""
    )
    *lines, home = driver.python(code, PYTHONPATH=str(site or "")).splitlines()
    assert lines == ["spilling for 32", "32", "spilling for 40", "True True"]
    assert Path(home) == (site or Path(rmm.__file__).parents[1])


def test_the_cpp_resource_builds_against_each_release(site, tmp_path):
    output = build_and_run("rmm_user.cpp", tmp_path, rmm_site=site)
    assert output == "aligned 5120\nfreed 0\nout of memory\n"


def test_another_release_of_rmm_is_refused_and_none_is_needed():
    code = "import rmm; rmm.__version__ = '27.02.00'; import streampool.rmm"
    assert "this is RMM 27.02. Install one of those" in driver.python(code, status=1)
    code = "import sys; sys.modules['rmm'] = None; import streampool; streampool.DeviceBuffer(5)"
    assert driver.python(code) == ""


def test_the_flag_installs_the_resource_and_leaves_cuda_unstarted():
    code = PRELUDE + "print(type(rmm.mr.get_per_device_resource(0)), driver.is_initialized())"
    output = driver.python(code, "streampool", "run", "--allocators")
    assert output == "<class 'streampool.rmm.MemoryResource'> False\n"


INSTALL = "streampool.rmm.install()"
ACCELERATE = "import cudf.pandas._wrappers.pandas"


@pytest.mark.parametrize(
    ("steps", "mode", "warned"),
    [
        ([INSTALL, ACCELERATE], None, True),
        ([ACCELERATE, INSTALL], "managed", True),
        ([INSTALL, ACCELERATE], "cuda", False),
        ([INSTALL, "import cudf.pandas"], None, False),
    ],
)
def test_it_says_when_cudf_pandas_loses_its_managed_pool(steps, mode, warned, tmp_path):
    (tmp_path / "cudf/pandas/_wrappers").mkdir(parents=True)
    (tmp_path / "cudf/pandas/_wrappers/pandas.py").touch()
    (tmp_path / "cudf/__init__.py").touch()
    variables = {"CUDF_PANDAS_RMM_MODE": mode} if mode else {}
    code = "\n".join([PRELUDE, "import streampool.rmm", *steps])
    output = driver.python(code, PYTHONPATH=str(tmp_path), **variables)
    assert ("the data must fit on the GPU" in output) == warned
