"""Mojo ops as JAX functions. Importing this imports JAX."""

from rune_py.calling.jax import operator

__all__ = ["operator"]
