"""A transformer's training and decoding on PyTorch's cache, its expandable segments, and the pool.

The memory is PyTorch's peak since its process began. For the pool, that is all that it holds.
"""

import os
import random
from argparse import Namespace
from collections.abc import Iterable
from functools import cache
from typing import Any

from arms import main, serve, verdict
from jobs import generate, llama, llama_decode
from sittings import ratio, sit, sitting_options

MIB = 1 << 20
POOLED = "BENCH_POOLED"
SIDES = {
    "cache": {},
    "expandable segments": {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"},
    "streampool": {POOLED: "1"},
}

lengths = random.Random(1)  # every run has new lengths, and every process has the same ones


@cache
def optimizer() -> Any:
    """Its steps leave the weights as they are, so that the jobs can come in any order."""
    import torch

    return torch.optim.AdamW(llama()[0].parameters(), lr=0)


def train(batch_lengths: Iterable[int]) -> Any:
    import torch

    model, texts = llama()
    for length in batch_lengths:
        batch = texts[:, :length]
        with torch.autocast("cuda", torch.bfloat16):
            loss = model(batch, labels=batch, use_cache=False).loss
        loss.backward()
        optimizer().step()
        optimizer().zero_grad()
    return loss.detach().cpu().numpy()


def decode_varying() -> Any:
    _, texts = llama()
    return generate(texts[:, : lengths.randint(50, 500)], new_tokens=12)


# From the least memory to the most, since a peak lasts into the jobs that follow.
JOBS = {
    "decode_varying": decode_varying,
    "decode": llama_decode,
    "train_varying": lambda: train(lengths.randint(50, 500) for _ in range(4)),
    "train": lambda: train([500] * 2),
}


def serve_jobs() -> None:
    import torch

    # cuDNN plans its attention anew for each length, which would take most of the time.
    torch.backends.cuda.enable_cudnn_sdp(False)
    if POOLED in os.environ:
        import streampool.torch

        streampool.torch.install()
    serve(JOBS, lambda: [torch.cuda.max_memory_allocated(), torch.cuda.max_memory_reserved()])


def compare(arguments: Namespace) -> bool:
    launches = [((), variables) for variables in SIDES.values()]
    rows = sit(launches, JOBS, arguments, processes=arguments.processes)
    print("| job | allocator | ms | over the cache | peak live MiB | peak reserved MiB | results |")
    print("|---|---|--:|--:|--:|--:|---|")
    passed = True
    for job, sides in rows.items():
        expected = [run.digest for run in sides[0].processes[0]]
        for name, side in zip(SIDES, sides, strict=True):
            live, reserved = side.processes[0][-1].stats
            same = [run.digest for run in side.processes[0]] == expected
            print(
                f"| {job} | {name} | {side.ms():.1f} | {ratio((side, sides[0]))} "
                f"| {live // MIB} | {reserved // MIB} | {verdict(same)} |"
            )
            passed = passed and same
    return passed


if __name__ == "__main__":
    parser = sitting_options(__doc__, sittings=1)
    parser.add_argument("--processes", type=int, default=3, help="on each side in a sitting")
    parser.set_defaults(runs=30)  # the reserved memory takes that long to settle
    main(parser, serve_jobs, compare)
