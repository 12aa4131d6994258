"""Jobs that need 1.5 times their limit, and overflow to host memory.

Each job runs on its framework's own allocator, on the pool with no limit, and then on the pool with
a max_size of two thirds of the job's peak.
"""

import os
from argparse import Namespace
from functools import cache
from importlib import import_module
from typing import Any

from arms import Arm, Run, agree, close_all, main, median_ms, options, serve, take_turns, verdict

MIB = 1 << 20
POOLED = "BENCH_POOLED"


def cupy_sort() -> Any:
    """Sorts 1 GiB of random integers."""
    import cupy

    install("cupy")
    values = cupy.random.RandomState(1).randint(0, 1 << 30, size=1 << 28, dtype=cupy.int32)
    values.sort()
    return cupy.asnumpy(values[::4096])


@cache
def network() -> tuple[Any, Any]:
    import torch

    install("torch")
    torch.manual_seed(1)
    with torch.device("cuda"):
        layers = [
            layer for _ in range(8) for layer in (torch.nn.Linear(2048, 2048), torch.nn.GELU())
        ]
        model = torch.nn.Sequential(*layers)
    return model, torch.optim.Adam(model.parameters())


def torch_step() -> Any:
    """One step of Adam on eight layers of 2,048 units, with a batch of 8,192."""
    import torch

    model, optimizer = network()
    batch = torch.randn(8192, 2048, device="cuda")
    (model(batch) - batch).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()
    return model[0].weight.detach()[:64].cpu().numpy()


JOBS = {job.__name__: job for job in (cupy_sort, torch_step)}


@cache
def install(framework: str) -> None:
    if POOLED in os.environ:
        import_module(f"streampool.{framework}").install()


def peaks() -> list[int]:
    if POOLED not in os.environ:
        return []
    import streampool

    stats = streampool.stats()
    return [stats.peak_live_bytes, stats.peak_overflow_bytes]


def measure(job: str, runs: int, *launches: dict[str, str]) -> list[list[Run]]:
    arms = [Arm([], variables) for variables in launches]
    columns = take_turns(arms, job, runs)
    close_all(arms)
    return columns


def compare(arguments: Namespace) -> bool:
    print("| job | live MiB | limit MiB | overflowed MiB | ms that fit | ms | slow-down | result |")
    print("|---|--:|--:|--:|--:|--:|--:|---|")
    all_same = True
    for job in JOBS:
        bare, fitting = measure(job, arguments.runs, {}, {POOLED: "1"})
        live = fitting[-1].stats[0]
        limit = live * 2 // 3
        sizes = {"STREAMPOOL_MAX_SIZE": str(limit), "STREAMPOOL_OVERFLOW_SIZE": str(2 * live)}
        (tight,) = measure(job, arguments.runs, {POOLED: "1", **sizes})
        same = all(agree([step]) for step in zip(bare, fitting, tight, strict=True))
        all_same &= same
        print(
            f"| {job} | {live // MIB} | {limit // MIB} | {tight[-1].stats[1] // MIB} "
            f"| {median_ms(fitting):.0f} | {median_ms(tight):.0f} "
            f"| {median_ms(tight) / median_ms(fitting):.1f} | {verdict(same)} |",
            flush=True,
        )
    return all_same


if __name__ == "__main__":
    parser = options(__doc__)
    parser.set_defaults(runs=3)
    main(parser, lambda: serve(JOBS, peaks), compare)
