"""A CuPy and a PyTorch process take turns using 80% of the device, with no pause and no trim.

Prints how long the allocation of a turn takes, and checks each array. Needs the device to itself.
"""

import argparse
import contextlib
import itertools
import multiprocessing
import statistics
import sys
import time
from multiprocessing.connection import Connection
from typing import Any

SMALL = 2**24


class CuPy:
    def __init__(self) -> None:
        import cupy

        import streampool.cupy

        streampool.cupy.install()
        self.cupy = cupy
        self.device_bytes = cupy.cuda.Device().mem_info[1]

    def empty(self, count: int) -> Any:
        return self.cupy.empty(count, dtype="int64")

    def new_stream(self) -> Any:
        return self.cupy.cuda.Stream(non_blocking=True)


class PyTorch:
    def __init__(self) -> None:
        import torch

        import streampool.torch

        streampool.torch.install()
        self.torch = torch
        self.device_bytes = torch.cuda.mem_get_info()[1]

    def empty(self, count: int) -> Any:
        return self.torch.empty(count, dtype=self.torch.int64, device="cuda")

    def new_stream(self) -> Any:
        return self.torch.cuda.stream(self.torch.cuda.Stream())


def take_turn(framework: CuPy | PyTorch, value: int) -> tuple[float, Any]:
    """Returns the allocation's seconds, and a result whose kernels may still be running."""
    rows = framework.device_bytes * 4 // 5 // 8 // SMALL
    start = time.perf_counter()
    array = framework.empty(rows * SMALL)
    seconds = time.perf_counter() - start
    array[:] = value
    return seconds, array.reshape(-1, 2**16).sum(1).sum() - value * rows * SMALL


def await_turn(line: Connection, small: Any, launches: bool) -> None:
    """These kernels allocate nothing, so the pool gets no call meanwhile."""
    while launches and not line.poll():
        small += 1
    line.recv()


def play(kind: type[CuPy | PyTorch], line: Connection, turns: int) -> None:
    framework = kind()
    small = framework.empty(SMALL)
    for own_stream, launches in itertools.product([False, True], repeat=2):
        times = []
        with framework.new_stream() if own_stream else contextlib.nullcontext():
            for turn in range(turns + 1):
                await_turn(line, small, launches)
                seconds, error = take_turn(framework, turn + 1)
                line.send(None)
                times.append(1000 * seconds)
                if int(error):
                    sys.exit(f"{kind.__name__} has a wrong sum")
        # The first turn of a row finds the memory where the row before left it.
        print(
            f"{kind.__name__:10}{'its own' if own_stream else 'default':9}"
            f"{'launching' if launches else 'waiting':10}"
            f"{statistics.median(times[1:]):10.0f}{max(times[1:]):10.0f}",
            flush=True,
        )
    if kind is CuPy:
        await_turn(line, small, launches=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--turns", type=int, default=3, help="the timed turns of each, in a row")
    turns = parser.parse_args().turns
    spawner = multiprocessing.get_context("spawn")
    ends = spawner.Pipe()
    players = [
        spawner.Process(target=play, args=(kind, end, turns))
        for kind, end in zip([CuPy, PyTorch], ends, strict=True)
    ]
    print(f"{'the taker':10}{'stream':9}{'the other':10}{'median ms':>10}{'worst ms':>10}")
    ends[1].send(None)
    for player, end in zip(players, ends, strict=True):
        player.start()
        end.close()
    for player in players:
        player.join()
    sys.exit(any(player.exitcode for player in players))


if __name__ == "__main__":
    main()
