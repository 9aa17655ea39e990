"""Matching the shapes of the arrays of `transform_rows`."""

from std.bit import count_trailing_zeros

from rune.gpu import Shape

from .._core.axes import simplify
from .._core.operands import Operands
from .._core.strided import aligned_arrays


@fieldwise_init
struct RoleMasks(TrivialRegisterPassable):
    """The arrays of each role, as masks. The rest are per column."""

    var matrices: Int
    var per_row: Int


@no_inline
def match_flat(
    mut operands: Operands, roles: RoleMasks, columns: Optional[Int]
) raises -> Shape:
    """Checks the lengths of flat arrays, and returns the rows and the columns.
    """
    var shape = _flat_shape(operands, roles, columns)
    for i in range(operands.count):
        var length = shape[1] * (shape[0] if roles.matrices >> i & 1 else 1)
        operands.require_length(
            i, i + 1, shape[0] if roles.per_row >> i & 1 else length
        )
    return shape


def _flat_shape(
    operands: Operands, roles: RoleMasks, columns: Optional[Int]
) raises -> Shape:
    if not columns:
        raise Error(
            "transform_rows: no matrix is a Tensor, so it needs `columns`"
        )
    var rows = operands.rows_in(
        operands.length(_first(roles.matrices)), columns.value()
    )
    # With no columns, only a per-row array gives the number of rows.
    if columns.value() == 0 and roles.per_row:
        rows = operands.length(_first(roles.per_row))
    return Shape(rows, columns.value())


@no_inline
def match_shapes(
    mut operands: Operands, roles: RoleMasks, columns: Optional[Int]
) raises -> Shape:
    """Broadcasts each array to the shape of its role, and returns the rows and the columns.
    """
    var has_shape = False
    for i in range(operands.count):
        has_shape |= roles.matrices >> i & 1 != 0 and not operands.is_flat(i)
    var shape = operands.common_shape(
        roles.matrices
    ) if has_shape else _flat_shape(operands, roles, columns)
    if shape.rank == 0 or shape[-1] != columns.or_else(shape[-1]):
        raise Error(
            t"transform_rows: the shape {shape} has no rows of"
            t" {columns.or_else(1)} columns"
        )
    var leading = shape
    leading._remove(shape.rank - 1)
    for i in range(operands.count):
        ref view = operands[i]
        if roles.matrices >> i & 1:
            operands.broadcast_one(i, shape)
        elif roles.per_row >> i & 1:
            if view.shape.rank == shape.rank and view.shape[-1] == 1:
                view.remove_axis(shape.rank - 1)
            operands.broadcast_one(i, leading)
        else:
            while view.shape.rank > 1 and view.extent(0) == 1:
                view.remove_axis(0)
            operands.broadcast_one(i, Shape(shape[-1]))
    return Shape(leading.size(), shape[-1])


@no_inline
def leading_axes(operands: Operands, roles: RoleMasks) raises -> Operands:
    """Returns the matched arrays without their columns, and simplified in row-major order.
    """
    var leading = operands.copy()
    var shape = operands[_first(roles.matrices)].shape
    shape._remove(shape.rank - 1)
    for i in range(operands.count):
        ref view = leading[i]
        if roles.matrices >> i & 1:
            view.remove_axis(shape.rank)
        elif not roles.per_row >> i & 1:
            view.shape, view.strides = shape, {fill = 0}
    simplify(leading)
    return leading^


@no_inline
def aligned_rows(operands: Operands, leading: Operands, width: Int) -> Int:
    """Returns a mask of the arrays whose every row is contiguous, and starts on a vector.
    """
    var mask = aligned_arrays(leading, width, leading[0].shape.rank)
    for i in range(operands.count):
        mask &= ~(Int(operands[i].last_stride() != 1) << i)
    return mask


def _first(mask: Int) -> Int:
    return count_trailing_zeros(mask)
