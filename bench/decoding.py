"""Text generation under a tight limit, on PyTorch's expandable segments and on the pool.

The model's cache grows with every token, so no freed block is large enough for the next request.
"""

import os
from argparse import Namespace
from typing import Any

from arms import agree, main, serve, verdict
from jobs import generate, llama
from sittings import ratio, sit, sitting_options

MIB = 1 << 20
LIMIT = 1500 * MIB
PROMPTS, PROMPT_TOKENS, NEW_TOKENS = 128, 16, 160
POOLED = "BENCH_POOLED"


def decode() -> Any:
    _, texts = llama()
    prompts = texts.flatten()[: PROMPTS * PROMPT_TOKENS].view(PROMPTS, PROMPT_TOKENS)
    return generate(prompts, NEW_TOKENS)


def serve_on_pool() -> None:
    import streampool
    import streampool.torch

    def peaks() -> list[int]:
        stats = streampool.stats()
        return [stats.peak_live_bytes, stats.peak_reserved_bytes]

    streampool.configure(max_size=LIMIT)
    streampool.torch.install()
    serve({"decode": decode}, peaks)


def serve_on_pytorch() -> None:
    from torch import cuda

    cuda.set_per_process_memory_fraction(LIMIT / cuda.mem_get_info()[1])
    serve({"decode": decode}, lambda: [cuda.max_memory_allocated(), cuda.max_memory_reserved()])


def compare(arguments: Namespace) -> bool:
    expandable = {"PYTORCH_CUDA_ALLOC_CONF": "expandable_segments:True"}
    sides = sit([([], expandable), ([], {POOLED: "1"})], ["decode"], arguments)["decode"]
    print("| allocator | ms | peak live MiB | peak reserved MiB |\n|---|--:|--:|--:|")
    for name, side in zip(("expandable segments", "streampool"), sides, strict=True):
        live, reserved = side.processes[0][-1].stats
        print(f"| {name} | {side.ms():.0f} | {live // MIB} | {reserved // MIB} |")
    theirs, ours = sides
    same = agree(theirs.processes + ours.processes)
    print(f"\nOur time over theirs is {ratio((ours, theirs))}. The results are {verdict(same)}.")
    return same


if __name__ == "__main__":
    serve_job = serve_on_pool if POOLED in os.environ else serve_on_pytorch
    main(sitting_options(__doc__, sittings=1), serve_job, compare)
