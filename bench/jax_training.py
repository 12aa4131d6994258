"""A JAX training loop on its cuda_async allocator, bare and under the preload."""

from argparse import Namespace
from functools import cache
from typing import Any

from arms import ALLOCATIONS, agree, main, pool_stats, serve, timed_count, verdict
from sittings import ratio, sit, sitting_options

LAYERS, WIDTH, BATCH, STEPS = 8, 512, 256, 200
VARIABLES = {
    "XLA_PYTHON_CLIENT_ALLOCATOR": "cuda_async",
    "XLA_PYTHON_CLIENT_PREALLOCATE": "false",
    "XLA_FLAGS": "--xla_gpu_deterministic_ops=true --xla_gpu_autotune_level=0",
}


@cache
def model() -> tuple[Any, Any]:
    """The first weights, and the function that takes one step from any."""
    import jax
    import jax.numpy as jnp

    key, *keys = jax.random.split(jax.random.key(1), LAYERS + 1)
    inputs = jax.random.normal(key, (BATCH, WIDTH))

    def loss(weights: Any) -> Any:
        values = inputs
        for layer in weights:
            values = jnp.tanh(values @ layer)
        return jnp.mean((values - 0.5) ** 2)

    def step(weights: Any) -> Any:
        slopes = jax.grad(loss)(weights)
        return [layer - 0.1 * slope for layer, slope in zip(weights, slopes, strict=True)]

    return [jax.random.normal(each, (WIDTH, WIDTH)) / WIDTH**0.5 for each in keys], jax.jit(step)


def train() -> Any:
    import jax

    weights, step = model()
    for _ in range(STEPS):
        weights = step(weights)
    return jax.device_get(weights[0])


def compare(arguments: Namespace) -> bool:
    launches = [([], VARIABLES), ([arguments.streampool, "run", "--"], VARIABLES)]
    bare, pooled = sit(launches, ["train"], arguments)["train"]
    same = agree(bare.processes + pooled.processes)
    served = timed_count(pooled.processes, ALLOCATIONS)
    print("| bare, ms | pooled, ms | times faster | results | allocations served |")
    print("|--:|--:|--:|---|--:|")
    print(
        f"| {bare.ms():.1f} | {pooled.ms():.1f} | {ratio((bare, pooled))} | {verdict(same)} "
        f"| {served} |"
    )
    return same and served > 0


if __name__ == "__main__":
    parser = sitting_options(__doc__, sittings=1)
    main(parser, lambda: serve({"train": train}, pool_stats), compare)
