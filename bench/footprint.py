"""Peak reserved over peak live bytes, for allocation logs on streampool and on its peers."""

import argparse
import csv
import json
import statistics
import subprocess
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any

import cupy
import torch
from cupy.cuda import runtime

MIB = 1 << 20


def play(log: Path, allocate: Callable[[int], Any], free: Callable[[Any], None]) -> None:
    """On one stream. What the log leaves live is freed at the end."""
    live = {}
    with log.open(newline="") as file:
        for row in csv.DictReader(file):
            if row["Action"] == "allocate":
                live[row["Pointer"]] = allocate(int(row["Size"]))
            elif row["Action"] == "free" and row["Pointer"] in live:
                free(live.pop(row["Pointer"]))
    for block in live.values():
        free(block)


def on_cupy(log: Path) -> int:
    pool = cupy.cuda.MemoryPool()
    play(log, pool.malloc, lambda _: None)
    reserved: int = pool.total_bytes()
    pool.free_all_blocks()
    return reserved


def on_torch(log: Path) -> int:
    torch.cuda.init()
    torch.cuda.reset_peak_memory_stats()
    play(log, torch.cuda.caching_allocator_alloc, torch.cuda.caching_allocator_delete)
    reserved: int = torch.cuda.max_memory_reserved()
    torch.cuda.empty_cache()
    return reserved


def on_malloc_async(log: Path) -> int:
    pool = runtime.deviceGetDefaultMemPool(0)
    runtime.memPoolSetAttribute(pool, runtime.cudaMemPoolAttrReleaseThreshold, 2**64 - 1)
    play(log, lambda size: runtime.mallocAsync(size, 0), lambda block: runtime.freeAsync(block, 0))
    reserved: int = runtime.memPoolGetAttribute(pool, runtime.cudaMemPoolAttrReservedMemCurrent)
    runtime.deviceSynchronize()
    runtime.memPoolTrimTo(pool, 0)
    return reserved


def replay(streampool: str, logs: list[Path], *flags: str) -> list[Any]:
    """The traces that completed."""
    command = [streampool, "replay", "--json", *flags, *map(str, logs)]
    return list(json.loads(subprocess.run(command, stdout=subprocess.PIPE).stdout)["traces"])


def rows(streampool: str, logs: list[Path]) -> Iterator[tuple[Path, list[float], str]]:
    """Each log's ratios, and its other cells."""
    on_one = replay(streampool, logs, "--streams=one")
    on_many = replay(streampool, logs, "--passes=3")
    for log, one, many in zip(logs, on_one, on_many, strict=True):
        live = one["peak_live_bytes"]
        reserved = [peer(log) for peer in (on_cupy, on_torch, on_malloc_async)]
        reserved += [one["peak_reserved_bytes"], many["peak_reserved_bytes"]]
        growing = many["passes"][2]["slabs_taken"] / many["allocations"]
        fits = replay(streampool, [log], f"--max-size={live * 11 // 10 + 64 * MIB}")
        cells = f"{growing:.2%} | {'fits' if fits else 'FAILS'} | {live / MIB:.0f}"
        yield log, [size / live for size in reserved], cells


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--streampool", default="streampool", help="the command to measure")
    parser.add_argument("logs", nargs="+", type=Path, help="plain logs in RMM's format")
    arguments = parser.parse_args()
    print(
        "| trace | CuPy | PyTorch | cudaMallocAsync | streampool | with its threads "
        "| growth on a third pass | tight limit | live MiB |"
    )
    print("|---|--:|--:|--:|--:|--:|--:|---|--:|")
    table = []
    for log, ratios, cells in rows(arguments.streampool, arguments.logs):
        table.append(ratios)
        print(f"| {log.stem} | {' | '.join(f'{r:.2f}' for r in ratios)} | {cells} |", flush=True)
    means = map(statistics.geometric_mean, zip(*table, strict=True))
    print(f"| geometric mean | {' | '.join(f'{mean:.3f}' for mean in means)} | | | |")


if __name__ == "__main__":
    main()
