"""Tuned kernels over tensors and buffers.

`rune.gpu` does not import this package, so only the programs that ask for it pay to compile it.

A user's function is passed as `ref [ImmutAnyOrigin]`. A closure's type hides its captures' origins,
so Mojo would otherwise free a buffer that only a captured `Tensor` or pointer still refers to.
"""

from ._elementwise.transform import for_each, transform
from ._elementwise.lists import transform_lists
from ._reduce.reduce import reduce, transform_reduce
from ._rows import Row, RowPart, transform_rows
from ._reduce.columns import reduce_columns
from ._segments import Segments, reduce_segments, sum_segments
from ._scan.scan import prefix_sum, scan
from ._scan.select import select
from ._sort import sort, sort_pairs
from ._core.markers import Coordinates, Indices, PerColumn
from ._core.numbers import WideType
from ._elementwise.add import add
from ._reduce.sum import SumType, dot, sum
from ._reduce.extremes import argmax, argmin, reduce_max, reduce_min
from ._matmul import Strides, gated_matmul, matmul, scaled_matmul
