"""Tuned kernels over device buffers.

`rune.gpu` does not import this package, so only the programs that ask for it
pay to compile it.
"""

from ._transform import transform
from ._reduce import reduce
from ._rows import Row, RowPart, transform_rows
from ._columns import reduce_columns
from ._scan import prefix_sum, scan
from ._select import select
from ._sort import sort, sort_pairs
from ._operands import Indices, PerColumn
from ._numbers import WideType
from ._add import add
from ._sum import SumType, dot, sum
from ._extremes import argmax, argmin, reduce_max, reduce_min
from ._matmul import Strides, matmul
