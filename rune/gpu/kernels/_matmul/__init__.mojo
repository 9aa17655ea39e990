"""Matrix products.

`dispatch` turns the arguments into matrices, and `product` checks them and describes the
problem. `choice` picks a plan for it, and `multiply` launches that plan's kernels.
"""

from .arguments import Strides
from .dispatch import matmul
