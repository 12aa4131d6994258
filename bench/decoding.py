"""Text generation under a tight limit, on PyTorch's expandable segments and on the pool.

The model's cache grows with every token, so no freed block is large enough for the next request.
"""

import os
from argparse import Namespace
from typing import Any

from arms import WARM_UP_RUNS, agree, main, serve, timed_count, verdict
from jobs import generate, llama
from sittings import ratio, sit, sitting_options

MIB = 1 << 20
LIMIT = 1500 * MIB
PROMPTS, PROMPT_TOKENS, NEW_TOKENS = 128, 16, 160
POOLED = "BENCH_POOLED"
GROWTHS = 2  # its position in each run's statistics


def decode() -> Any:
    _, texts = llama()
    prompts = texts.flatten()[: PROMPTS * PROMPT_TOKENS].view(PROMPTS, PROMPT_TOKENS)
    return generate(prompts, NEW_TOKENS)


def serve_on_pool() -> None:
    import streampool
    import streampool.torch

    def figures() -> list[int]:
        stats = streampool.stats()
        return [stats.peak_live_bytes, stats.peak_reserved_bytes, stats.slabs_taken]

    streampool.configure(max_size=LIMIT)
    streampool.torch.install()
    serve({"decode": decode}, figures)


def serve_on_pytorch() -> None:
    from torch import cuda

    def figures() -> list[int]:
        growths = cuda.memory_stats()["num_device_alloc"]
        return [cuda.max_memory_allocated(), cuda.max_memory_reserved(), growths]

    cuda.set_per_process_memory_fraction(LIMIT / cuda.mem_get_info()[1])
    serve({"decode": decode}, figures)


def compare(arguments: Namespace) -> bool:
    expandable = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    sides = sit([([], expandable), ([], {POOLED: "1"})], ["decode"], arguments)["decode"]
    print("| allocator | ms | peak live MiB | peak reserved MiB | growths in a run |")
    print("|---|--:|--:|--:|--:|")
    for name, side in zip(("expandable segments", "streampool"), sides, strict=True):
        live, reserved, _ = side.processes[0][-1].stats
        timed_runs = sum(len(runs) - WARM_UP_RUNS for runs in side.processes)
        growths = timed_count(side.processes, GROWTHS) / timed_runs
        print(f"| {name} | {side.ms():.0f} | {live // MIB} | {reserved // MIB} | {growths:.0f} |")
    theirs, ours = sides
    same = agree(theirs.processes + ours.processes)
    print(f"\nOur time over theirs is {ratio((ours, theirs))}. The results are {verdict(same)}.")
    return same


if __name__ == "__main__":
    serve_job = serve_on_pool if POOLED in os.environ else serve_on_pytorch
    main(sitting_options(__doc__, sittings=1), serve_job, compare)
