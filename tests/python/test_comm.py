"""The Dask comm, with both ends in this process."""

import asyncio
import contextlib
import functools
import gc
import os
import socket
import time

import dask.config
import numpy
import pytest
from distributed.comm import CommClosedError, connect, listen
from distributed.comm.core import FatalCommClosedError
from distributed.protocol import Serialized, to_serialize

import driver
import kits
import streampool
from driver import MIB
from streampool import DeviceBuffer, _peer
from streampool.dask import frames

pytestmark = pytest.mark.usefixtures("pool")
LOOPBACK = "streampool://127.0.0.1"


def in_loop(test):
    @functools.wraps(test)
    def run(**fixtures):
        asyncio.run(test(**fixtures))

    return run


@contextlib.asynccontextmanager
async def pair(deserialize=True):
    accepted = asyncio.Queue()
    async with listen(LOOPBACK, accepted.put, deserialize=deserialize) as listener:
        client = await connect(listener.contact_address)
        server = await accepted.get()
        yield client, server
        await client.close()
        await server.close()


async def carried(value, **options):
    async with pair(**options) as (client, server):
        await client.write(to_serialize(value))
        return await server.read()


async def until(condition):
    while not condition():
        await asyncio.sleep(0.005)


@pytest.mark.parametrize("threshold", [0, "auto", "inf"])
@in_loop
async def test_frames_of_every_size_and_place_arrive_in_order(threshold):
    sizes = [0, 1, 15, 16 << 10, (16 << 10) + 1, 32 << 10, MIB + 1, 11 * MIB]
    sent = [os.urandom(size) for size in sizes]
    with dask.config.set({"streampool.rndv-thresh": threshold}):
        async with pair() as (client, server):
            assert streampool.get_option("rndv_thresh") == str(threshold)
            for data in sent:
                both = [DeviceBuffer.from_host(data), numpy.frombuffer(data, "u1")]
                await client.write({"size": len(data), "both": to_serialize(both)})
                message = await server.read()
                assert message["both"][0].to_host() == message["both"][1].tobytes() == data


@in_loop
async def test_very_many_small_frames_stay_aligned_and_writeable():
    arrays = await carried([numpy.arange(index % 7, dtype="f8") for index in range(5000)])
    assert [len(array) for array in arrays] == [index % 7 for index in range(5000)]
    assert all(array.flags.aligned and array.flags.writeable for array in arrays)


@pytest.mark.parametrize("serializers", [None, ["dask"]])
@in_loop
async def test_a_send_follows_the_kernel_of_the_thread_that_made_its_data(serializers):
    """As when a client, which has no plug-in, scatters."""
    kit = kits.Buffers()
    async with pair() as (client, server):
        made = await asyncio.to_thread(kit.filled, MIB, 5, slowly=True)
        writing = asyncio.create_task(client.write(to_serialize(made), serializers))
        await asyncio.sleep(0.05)
        driver.synchronize()
        await writing
        assert kit.bytes_in(await server.read()) == {5}


@in_loop
async def test_a_relay_keeps_device_frames_on_the_host_and_passes_them_on():
    relayed = await carried(DeviceBuffer.from_host(b"abc" * 10_000), deserialize=False)
    assert isinstance(relayed, Serialized)
    assert [type(frame) for frame in relayed.frames] == [frames.InTransit]
    assert (await carried(relayed)).to_host() == b"abc" * 10_000


@in_loop
async def test_no_room_for_a_frame_is_a_memory_error_and_the_comm_goes_on():
    buffer = DeviceBuffer(64 * MIB)
    streampool.configure(max_size=streampool.stats().reserved_bytes)
    async with pair() as (client, server):
        await client.write(to_serialize(buffer))
        with pytest.raises(MemoryError):
            await server.read()
        await client.write("next")
        assert await server.read() == "next"


@in_loop
async def test_writes_from_many_coroutines_do_not_mix():
    async with pair() as (client, server):
        arrays = [numpy.full(100_000, index) for index in range(30)]
        writes = asyncio.gather(*(client.write(to_serialize(array)) for array in arrays))
        assert [set(await server.read()) for _ in arrays] == [{index} for index in range(30)]
        await writes


@in_loop
async def test_what_was_written_before_a_close_can_be_read():
    async with pair() as (client, server):
        for number in range(50):
            await client.write(number)
        await client.close()
        assert [await server.read() for _ in range(50)] == list(range(50))
        await until(server.closed)
        for comm in (client, server):
            with pytest.raises(CommClosedError):
                await comm.read()
            with pytest.raises(CommClosedError):
                await comm.write(1)


@pytest.mark.parametrize("end", ["abort", "cancel"])
@in_loop
async def test_ending_a_read_closes_both_sides(end):
    async with pair() as (client, server):
        reading = asyncio.create_task(client.read())
        await asyncio.sleep(0)
        client.abort() if end == "abort" else reading.cancel()
        with pytest.raises(CommClosedError if end == "abort" else asyncio.CancelledError):
            await reading
        await until(server.closed)
        with pytest.raises(CommClosedError):
            await client.read()


@in_loop
async def test_connecting_needs_no_room_in_the_default_executor():
    await asyncio.get_running_loop().shutdown_default_executor()
    assert await carried(1) == 1


@in_loop
async def test_a_forgotten_comm_closes():
    accepted = asyncio.Queue()
    async with listen(LOOPBACK, accepted.put) as listener:
        await connect(listener.contact_address)
        server = await accepted.get()
        gc.collect()
        with pytest.raises(CommClosedError):
            await server.read()


def test_many_event_loops_leave_no_files_open():
    def files_after_a_loop():
        assert asyncio.run(carried(1)) == 1
        return len(os.listdir("/proc/self/fd"))

    counts = [files_after_a_loop() for _ in range(40)]
    deadline = time.monotonic() + 10  # connections close on the library's thread
    while len(os.listdir("/proc/self/fd")) > max(counts[:5]):
        assert time.monotonic() < deadline
        time.sleep(0.01)


HEADER, ENTRY = frames.HEADER.pack, frames.ENTRY.pack


@pytest.mark.parametrize(
    ("envelope", "complaint"),
    [
        (b"hello", "not a Dask message"),
        (HEADER(b"SPDK", 2, 0, 0), "of format 2"),
        (HEADER(b"SPDK", 1, 9, 16) + ENTRY(0, 0), "do not add up"),
        (HEADER(b"SPDK", 1, 1, 16) + ENTRY(9, 0), "unknown kind"),
        (HEADER(b"SPDK", 1, 1, 16) + ENTRY(0, 1), "past the end"),
        (HEADER(b"SPDK", 1, 1, 16) + ENTRY(2, 2**63), "16 TiB"),
        (HEADER(b"SPDK", 1, 0, 0), "do not add up"),
    ],
    ids=lambda value: value if isinstance(value, str) else "",
)
@in_loop
async def test_a_malformed_message_closes_the_comm(envelope, complaint):
    async with pair() as (client, server):
        await client._peer.send(frames.ENVELOPE_TAG, _peer.Span.on_host(envelope))
        with pytest.raises(CommClosedError, match=complaint):
            await server.read()


@in_loop
async def test_it_refuses_to_start_when_encryption_is_required():
    with pytest.raises(RuntimeError, match="requires encryption"):
        listen(LOOPBACK, print, require_encryption=True)
    with pytest.raises(RuntimeError, match="requires encryption"):
        await connect(f"{LOOPBACK}:1", require_encryption=True)


@in_loop
async def test_addresses():
    async with listen("streampool://", print) as listener:
        assert listener.listen_address.startswith(f"{LOOPBACK}:")
        with pytest.raises(OSError, match="in use") as caught:
            await listen(listener.listen_address, print)
        assert caught.value.errno == 98
    with pytest.raises(OSError, match="SECRET"):
        await listen("streampool://0.0.0.0", print)
    with socket.socket() as deaf, pytest.raises(OSError, match="Timed out"):
        deaf.bind(("127.0.0.1", 0))
        await connect(f"{LOOPBACK}:{deaf.getsockname()[1]}", timeout=0.3)


@in_loop
async def test_each_side_knows_its_own_address():
    async with pair() as (client, server):
        assert client.local_address == server.peer_address
        assert client.peer_address == server.local_address


@in_loop
async def test_a_listener_on_every_interface_gives_the_default_host_as_its_contact():
    listener = listen("streampool://0.0.0.0:8786", print, default_host="192.0.2.7")  # not started
    assert listener.contact_address == "streampool://192.0.2.7:8786"


@pytest.mark.parametrize(
    ("settings", "timeout"),
    [
        ({"distributed.comm.timeouts.tcp": "7s"}, "7000ms"),
        ({"distributed.comm.timeouts.tcp": "2 hours"}, "7200000ms"),
        ({"distributed.comm.timeouts.tcp": 0}, "never"),
        ({"distributed.comm.timeouts.tcp": "7s", "streampool.peer-timeout": "9s"}, "9s"),
    ],
)
@in_loop
async def test_the_time_out_is_that_of_dasks_tcp_unless_it_is_set(settings, timeout):
    with dask.config.set(settings):
        assert await carried(1) == 1
    assert streampool.get_option("peer_timeout") == timeout


@in_loop
async def test_the_secret_comes_from_dasks_configuration():
    code = """
import asyncio, sys, distributed.comm
async def main():
    await (await distributed.comm.connect("{}")).write("hello")
asyncio.run(main())
"""
    accepted = asyncio.Queue()
    with dask.config.set({"streampool.secret": "right"}):
        async with listen(LOOPBACK, accepted.put) as listener:
            attempt = functools.partial(driver.python, code.format(listener.contact_address))
            refused = await asyncio.to_thread(attempt, status=1, DASK_STREAMPOOL__SECRET="wrong")
            await asyncio.to_thread(attempt, DASK_STREAMPOOL__SECRET="right")
            assert await (await accepted.get()).read() == "hello"
    streampool.set_option("secret", None)
    assert FatalCommClosedError.__name__ in refused
    assert "SECRET" in refused
    with dask.config.set({"streampool.secret": 1e5}), pytest.raises(ValueError, match="quotes"):
        listen(LOOPBACK, print)
