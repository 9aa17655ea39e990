"""Choosing among the kernels for each pair of layouts, when the strides are known only at run time."""

from .matrix import Matrix
from .params import OperandSpec
from .product import Product


def layouts(
    dtype: DType, a_is_row_major: Optional[Bool], b_is_row_major: Optional[Bool]
) -> List[OperandSpec]:
    """Returns those to compile."""
    return [
        OperandSpec(dtype, transpose_a, transpose_b)
        for transpose_a in [False, True]
        for transpose_b in [False, True]
        if _allows(a_is_row_major, transpose_a)
        and _allows(b_is_row_major, transpose_b)
    ]


def _allows(row_major: Optional[Bool], transposed: Bool) -> Bool:
    return row_major.or_else(not transposed) != transposed


@always_inline
def has_layout[
    a_is_row_major: Optional[Bool], b_is_row_major: Optional[Bool]
](product: Product, operands: OperandSpec) -> Bool:
    """It holds for exactly one of the `layouts`."""
    return _has[a_is_row_major](product.a, operands.transpose_a) and _has[
        b_is_row_major
    ](product.b, operands.transpose_b)


@always_inline
def _has[row_major: Optional[Bool]](matrix: Matrix, transposed: Bool) -> Bool:
    comptime if row_major:
        return True
    return transposed == (matrix.row_stride == 1 and matrix.column_stride != 1)
