"""Matrix products (GEMM).

A call passes through these modules in order:

1. `dispatch`, `scaled` or `gated` views the buffers or tensors as matrices.
2. `product` checks them, and describes the `Problem`.
3. `model` chooses a `GemmPlan`: a kernel, a tile, a cluster and a split of K.
4. `multiply` launches one of the kernels in `tensor_cores`, `fp32` and `gemv`, and then `split_k`
   to reduce any partials.

An operand is K-major if it is contiguous along K, and MN-major otherwise.
"""

from .arguments import Strides
from .dispatch import matmul
from .gated import gated_matmul
from .scaled import scaled_matmul
