"""What stacks add to an allocation, and what a long trace with stacks costs a report."""

import argparse
import os
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any

PAIRS, ROUNDS = 5000, 9
ARMS = {"off": [], "trace": ["--trace"], "stacks": ["--stacks", "--trace"]}


def allocator(kind: str) -> Callable[[], object]:
    if kind == "cupy":
        import cupy

        return lambda: cupy.empty(4096, "u1")
    if kind == "torch":
        import torch

        device = torch.device("cuda")
        return lambda: torch.empty(1024, device=device)
    from streampool import DeviceBuffer

    return lambda: DeviceBuffer(4096)


def below(depth: int, function: Callable[[], Any]) -> Any:
    """Calls the function under more frames. Every fourth call is from native code."""
    if depth and depth % 4 == 0:
        return next(map(below, [depth - 1], [function]))
    return below(depth - 1, function) if depth else function()


def time_pairs(allocate: Callable[[], object]) -> float:
    """Microseconds for an allocation and its free: the median of the rounds."""
    rounds = []
    for _ in range(ROUNDS):
        start = time.perf_counter()
        for _ in range(PAIRS):
            allocate()
        rounds.append((time.perf_counter() - start) / PAIRS * 1e6)
    return statistics.median(rounds)


def serve(arguments: argparse.Namespace) -> None:
    allocate = allocator(arguments.serve)
    if arguments.rows:
        kept: list[object] = [None] * 1000
        for pair in range(arguments.rows[0] // 2):
            kept[pair % 1000] = below(pair % 8, allocate)
    else:
        print(*(below(depth, lambda: time_pairs(allocate)) for depth in arguments.depths))


def launch(arm: str, log: Path, *words: str) -> str:
    flags = [*ARMS[arm], str(log)] if ARMS[arm] else []
    command = ["streampool", "run", "--allocators", *flags, "--", sys.executable, __file__, *words]
    return subprocess.run(command, check=True, capture_output=True, text=True).stdout


def compare_arms(arguments: argparse.Namespace, folder: Path) -> None:
    """With --together the processes run side by side, which needs two cores for each."""

    def measure(case: tuple[str, str]) -> list[float]:
        words = "--serve", case[0], "--depths", *map(str, arguments.depths)
        return [*map(float, launch(case[1], folder / "%p.csv", *words).split())]

    cases = [(kind, arm) for kind in arguments.kinds for arm in ARMS]
    with ThreadPoolExecutor(len(cases) if arguments.together else 1) as pool:
        times = dict(zip(cases, pool.map(measure, cases), strict=True))
    print("| allocation | frames above | off, µs | trace | stacks | stacks less trace |")
    print("|---|--:|--:|--:|--:|--:|")
    for kind in arguments.kinds:
        for depth, *row in zip(arguments.depths, *(times[kind, arm] for arm in ARMS), strict=True):
            cells = " | ".join(f"{each:.2f}" for each in (*row, row[2] - row[1]))
            print(f"| {kind} | {depth} | {cells} |")


def time_reports(arguments: argparse.Namespace, folder: Path) -> None:
    print("| rows | report, processor seconds | its memory, MiB |\n|--:|--:|--:|")
    for rows in arguments.rows:
        log = folder / f"{rows}.csv"
        launch("stacks", log, "--serve", "buffer", "--rows", str(rows))
        command = ["streampool", "report", str(log), "--html", str(folder / "page.html")]
        with subprocess.Popen(command, stdout=subprocess.DEVNULL) as report:
            _, status, usage = os.wait4(report.pid, 0)
        if status:
            sys.exit("the report failed")
        print(f"| {rows} | {usage.ru_utime + usage.ru_stime:.2f} | {usage.ru_maxrss / 1024:.1f} |")


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--kinds", nargs="+", default=["buffer", "cupy", "torch"])
    parser.add_argument("--depths", nargs="+", type=int, default=[0, 20, 60])
    parser.add_argument("--together", action="store_true", help="run the processes side by side")
    parser.add_argument("--rows", nargs="+", type=int, help="time reports on so many rows instead")
    parser.add_argument("--serve", help=argparse.SUPPRESS)
    options = parser.parse_args()
    if options.serve:
        serve(options)
    else:
        with tempfile.TemporaryDirectory() as scratch:
            (time_reports if options.rows else compare_arms)(options, Path(scratch))
