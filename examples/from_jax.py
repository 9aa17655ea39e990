"""The ops of train_pytorch.py under jax.jit, jax.vmap and jax.grad."""

from pathlib import Path

import jax
import numpy as np
from jax import numpy as jnp

import rune_py

ops = rune_py.load(Path(__file__).with_name("rms_norm.mojo"))
rms_norm = rune_py.jax.operator(ops.rms_norm, outputs=lambda x: x, backward=ops.rms_norm_backward)


def reference(x: jax.Array, weight: jax.Array) -> jax.Array:
    return x / jnp.sqrt(jnp.mean(x * x, axis=-1, keepdims=True) + 1e-6) * weight


x, weight = (jax.random.normal(jax.random.key(0), shape) for shape in [(4, 50, 300), (300,)])
ours, theirs = (
    jax.jit(
        jax.vmap(
            jax.value_and_grad(lambda x, w, norm=norm: jnp.cos(norm(x, w)).mean(), argnums=(0, 1)),
            in_axes=(0, None),
        )
    )(x, weight)
    for norm in (rms_norm, reference)
)
for got, wanted in zip(jax.tree.leaves(ours), jax.tree.leaves(theirs), strict=True):
    np.testing.assert_allclose(got, wanted, atol=1e-5 * np.abs(wanted).max())
print("PASS from-jax")
