"""Programs on Dask, CuPy and PyTorch that allocate a lot. Each returns a small NumPy array."""

from collections.abc import Callable
from functools import cache
from typing import Any


def turn_cupy_cache_off() -> None:
    import cupy

    cupy.cuda.set_allocator(None)


def random_array(shape: tuple[int, int], chunks: tuple[int, int]) -> Any:
    import cupy
    import dask.array as da

    state = da.random.RandomState(seed=1, RandomState=cupy.random.RandomState)
    return state.normal(size=shape, chunks=chunks)


def computed(array: Any) -> Any:
    """On a cluster if there is a client, else on threads."""
    import cupy

    return array.map_blocks(cupy.asnumpy).compute()


def dask_fft() -> Any:
    import dask.array as da

    return computed(abs(da.fft.fft(random_array((10000, 10000), (1000, 10000)))).sum(axis=1))


def dask_sum() -> Any:
    return computed(random_array((20000, 20000), (20000, 100)).sum(axis=0))


def dask_svd() -> Any:
    import dask.array as da

    return computed(da.linalg.svd(random_array((200000, 200), (10000, 200)))[1])


def cupy_mixed() -> Any:
    """Filters, sorts and scans 20 arrays of 2^10 to 2^25 values, keeping 30 results."""
    import cupy

    state = cupy.random.RandomState(1)
    kept: list[Any] = []
    for index in range(20):
        values = state.randint(0, 1000, size=int(2 ** (10 + 15 * (index * 7 % 20) / 19)))
        ordered = cupy.sort(values[values > 300])
        kept = [*kept, ordered, cupy.cumsum(ordered)][-30:]
    return cupy.asnumpy(cupy.array([array[-1] for array in kept]))


@cache
def llama() -> tuple[Any, Any]:
    import torch
    from transformers import LlamaConfig, LlamaForCausalLM

    torch.manual_seed(1)
    config = LlamaConfig(
        hidden_size=1024, intermediate_size=2816, num_hidden_layers=4, num_attention_heads=16
    )
    with torch.device("cuda"):
        return LlamaForCausalLM(config).eval(), torch.randint(3, config.vocab_size, (8, 500))


def generate(prompts: Any, new_tokens: int) -> Any:
    """The Llama continues each prompt by exactly so many tokens, the likeliest each time."""
    model, _ = llama()
    tokens = model.generate(
        prompts,
        attention_mask=prompts > 0,
        min_new_tokens=new_tokens,
        max_new_tokens=new_tokens,
        do_sample=False,
        pad_token_id=0,
    )
    return tokens.cpu().numpy()


def llama_decode() -> Any:
    """A 4-layer Llama with random weights generates 12 tokens for 8 prompts of 500."""
    _, prompts = llama()
    return generate(prompts, new_tokens=12)


DASK_JOBS: dict[str, Callable[[], Any]] = {
    job.__name__: job for job in (dask_fft, dask_sum, dask_svd)
}
ALL_JOBS = DASK_JOBS | {job.__name__: job for job in (cupy_mixed, llama_decode)}
