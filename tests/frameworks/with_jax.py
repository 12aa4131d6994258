"""Fits a small model, and prints a digest of the weights."""

import hashlib

import jax
import jax.numpy as jnp

assert jax.default_backend() == "gpu"
inputs = jax.random.normal(jax.random.key(1), (512, 256))


@jax.jit
def step(weights):
    return weights - 0.01 * jax.grad(lambda w: jnp.mean((jnp.tanh(inputs @ w) - 0.5) ** 2))(weights)


weights = jnp.zeros((256, 64))
for _ in range(50):
    weights = step(weights)
assert jnp.any(weights != 0)
print(hashlib.sha256(jax.device_get(weights).tobytes()).hexdigest())
