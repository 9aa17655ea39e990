"""Tuned kernels over device buffers.

`rune.gpu` does not import this package, so only the programs that ask for it
pay to compile it.
"""

from ._add import add
from ._matmul import matmul
from ._sum import SumType, sum
