"""streampool.set_oom_handler."""

import asyncio
import ctypes
import sys
import threading

import pytest

import driver
import streampool
from driver import MIB
from streampool import DeviceBuffer, OutOfMemoryError, _peer, set_oom_handler
from streampool._library import core


@pytest.fixture
def cache(pool):
    """Four buffers that fill the pool."""
    streampool.configure(max_size="32MiB")
    buffers = [DeviceBuffer(8 * MIB) for _ in range(4)]
    yield buffers
    buffers.clear()
    set_oom_handler(None)


def test_the_handler_is_called_until_there_is_room(cache):
    sizes = []

    def drop_one(size):
        sizes.append(size)
        return cache.pop()

    assert set_oom_handler(drop_one) is None
    assert DeviceBuffer(16 * MIB).nbytes == 16 * MIB
    assert sizes == [16 * MIB] * 2
    assert set_oom_handler(None) is drop_one
    with pytest.raises(OutOfMemoryError):
        DeviceBuffer(24 * MIB)
    assert len(sizes) == 2


def test_a_library_that_allocates_without_the_gil_on_a_thread_of_its_own(cache):
    def allocate():
        block = ctypes.c_void_p()
        status = core.streampool_malloc(ctypes.byref(block), ctypes.c_size_t(8 * MIB))
        return status or core.streampool_free(block)

    set_oom_handler(lambda _: cache.pop())
    assert driver.on_new_thread(allocate) == 0
    assert len(cache) == 3


def test_the_peer_librarys_thread_calls_the_handler(cache):
    """That thread is not Python's. It allocates for a receive that has no buffer."""
    threads = []

    async def receive_into_new_block():
        listener = _peer.Listener("127.0.0.1:0")
        here, there = await asyncio.gather(listener.accept(), _peer.Peer.connect(listener.address))
        request = ctypes.c_void_p()
        arguments = [here._handle, *map(ctypes.c_uint64, (0, 8 * MIB, driver.PER_THREAD))]
        assert _peer.library.streampool_peer_recv_new(*arguments, ctypes.byref(request)) == 0
        receiving = _peer.Requests.of_this_loop().watch(request, lambda result: result.block)
        await there.send(0, _peer.Span.on_host(bytes(8 * MIB)))
        assert core.streampool_free(ctypes.c_void_p(await receiving)) == 0
        for each in (here, there, listener):
            each.close()

    set_oom_handler(lambda _: threads.append(threading.get_ident()) or cache.pop())
    asyncio.run(receive_into_new_block())
    assert len(threads) == 1
    assert threads != [threading.get_ident()]


def test_a_handler_may_call_the_pool_from_a_request_that_has_kept_the_gil(cache):
    """A request for more than the device has is refused before the pool turns slow."""
    calls = []

    def handler(size):
        calls.append(size)
        streampool.trim()
        with pytest.raises(OutOfMemoryError):
            DeviceBuffer(8 * MIB)
        set_oom_handler(None)

    set_oom_handler(handler)
    with pytest.raises(OutOfMemoryError, match="no room for 1 TiB"):
        DeviceBuffer(1 << 40)
    assert calls == [1 << 40]


def test_a_handlers_exception_is_reported_and_the_allocation_fails(cache, monkeypatch):
    reported = []
    monkeypatch.setattr(sys, "unraisablehook", lambda what: reported.append(what.exc_type))
    set_oom_handler(lambda size: size / 0)
    with pytest.raises(OutOfMemoryError):
        DeviceBuffer(8 * MIB)
    assert reported == [ZeroDivisionError]


def test_ctrl_c_in_a_handler_is_not_lost(cache):
    def interrupted(_):
        raise KeyboardInterrupt

    set_oom_handler(interrupted)
    with pytest.raises(KeyboardInterrupt):
        DeviceBuffer(8 * MIB)


def test_what_cannot_be_called_is_refused():
    with pytest.raises(TypeError, match="callable or None, not int"):
        set_oom_handler(3)
