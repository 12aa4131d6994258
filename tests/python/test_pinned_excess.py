"""Pinned memory past pinned_max_size, which is the driver's own."""

import ctypes
import os

import pytest

import driver
import kits
import streampool
from driver import MIB, PER_THREAD
from streampool import _native

SIZE = 8 * MIB
MEMORY_TYPE, BUFFER_ID = 2, 7  # of CUpointer_attribute


@pytest.fixture
def held(pool):
    """A list with the only reference to a block."""
    streampool.configure(pinned_max_size=SIZE // 2)
    before = streampool.pinned_stats()
    blocks = [_native.allocate_pinned(SIZE, PER_THREAD)]
    assert is_pinned(blocks[0].ptr)
    assert streampool.pinned_stats() == before
    return blocks


def attribute(which, address):
    value = ctypes.c_uint64()
    failed = driver.cuda.cuPointerGetAttribute(ctypes.byref(value), which, ctypes.c_uint64(address))
    return None if failed else value.value


def is_pinned(address):
    return attribute(MEMORY_TYPE, address) == 1


@pytest.mark.parametrize("drop", [list.clear, lambda held: driver.on_new_thread(held.clear)])
def test_it_outlasts_the_copy_that_reads_it_and_then_goes_back(held, drop):
    address, target = held[0].ptr, streampool.DeviceBuffer(SIZE)
    ctypes.memset(address, 1, SIZE)
    driver.slow_kernel(seconds=0.2)
    driver.copy(target.ptr, address, SIZE)
    drop(held)
    assert not is_pinned(address)
    assert kits.Buffers().bytes_in(target) == {1}


@pytest.mark.parametrize("later", [streampool.trim, lambda: _native.allocate_pinned(1, PER_THREAD)])
def test_a_host_callback_leaves_it_to_the_next_call(held, later):
    address = held[0].ptr
    buffer = attribute(BUFFER_ID, address)
    driver.call_back(held.clear)
    assert buffer and attribute(BUFFER_ID, address) == buffer
    later()
    assert attribute(BUFFER_ID, address) != buffer  # a new region may have the address


def test_it_ruins_no_capture(held):
    stream = driver.create_stream()
    driver.begin_capture(stream, mode=0)
    held[0] = _native.allocate_pinned(SIZE, PER_THREAD)
    address = held.pop().ptr
    driver.call("cuGraphExecDestroy", driver.end_capture(stream))
    assert not is_pinned(address)


@pytest.mark.filterwarnings("ignore:.*fork.*:DeprecationWarning")
def test_a_forked_child_leaves_it_alone(held):
    if not (child := os.fork()):
        held.clear()
        os._exit(0)
    assert os.waitpid(child, 0)[1] == 0
    assert is_pinned(held[0].ptr)


def test_a_device_reset_takes_it_along():
    code = f"""
import driver, streampool
from streampool import _native
streampool.configure(pinned_max_size=1)
older = _native.allocate_pinned({SIZE}, 1)
driver.call("cuDevicePrimaryCtxReset_v2", 0)
driver.use_context()
newer = _native.allocate_pinned({SIZE}, 1)
del older
driver.fill(newer.ptr, {SIZE}, 1), driver.wait()
"""
    assert driver.python(code) == ""
