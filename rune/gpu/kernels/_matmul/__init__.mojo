"""Matrix products. `dispatch` checks the operands, and `paths` picks one of three kernels."""

from .dispatch import matmul
