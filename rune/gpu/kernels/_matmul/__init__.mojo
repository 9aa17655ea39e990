"""Matrix products. `dispatch` checks the operands and picks one of three kernels."""

from .dispatch import matmul
