"""Rune's tuned kernels, on NumPy, CuPy and PyTorch arrays.

Each allocates its result in its first argument's library, or else writes to `out` and returns that.
Each is compiled for the local GPU when a dtype is first used, and then kept in the build cache.
"""

from rune_py.kernels.functions import (
    add,
    argmax,
    argmin,
    cumsum,
    dot,
    max,
    min,
    select,
    sort,
    sort_pairs,
    sum,
)
from rune_py.kernels.fused_products import gated_matmul, scaled_matmul
from rune_py.kernels.products import matmul

__all__ = [
    "add",
    "argmax",
    "argmin",
    "cumsum",
    "dot",
    "gated_matmul",
    "matmul",
    "max",
    "min",
    "scaled_matmul",
    "select",
    "sort",
    "sort_pairs",
    "sum",
]
