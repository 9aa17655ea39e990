"""Viewing a buffer or a tensor as a batch of matrices."""

from rune.gpu import DeviceBuffer, TensorLayout, TileTensor, size_of
from rune.gpu._view import View

from .matrix import Matrix
from .product import require_shape, shape_of


struct Strides(ImplicitlyCopyable):
    """The strides of a `matmul` buffer, in elements."""

    var row: Optional[Int]
    """The stride between rows in memory, which BLAS calls the leading dimension."""

    var batch: Optional[Int]
    """The stride between the matrices of a batch. With 0, every product uses the same operand."""

    def __init__(
        out self, *, row: Optional[Int] = None, batch: Optional[Int] = None
    ):
        """Makes strides. A stride that is omitted is that of a dense buffer.

        Args:
            row: The stride between rows.
            batch: The stride between matrices.
        """
        self.row, self.batch = row, batch


@always_inline
def in_buffer(
    name: StaticString,
    buffer: DeviceBuffer,
    batch: Int,
    rows: Int,
    columns: Int,
    strides: Strides,
    is_transposed: Bool = False,
) raises -> Matrix:
    var address, bytes = Int(buffer.unsafe_ptr()), size_of[buffer.dtype]()
    var matrix = Matrix(address, bytes, batch, rows, columns, 0, 0, 0)
    _set_strides(name, matrix, len(buffer), strides, is_transposed)
    return matrix


@no_inline
def _set_strides(
    name: StaticString,
    mut matrix: Matrix,
    length: Int,
    strides: Strides,
    is_transposed: Bool,
) raises:
    """Sets the matrix's strides. A dense matrix must fill its buffer, and a strided one must
    fit it.
    """
    require_shape(name, matrix)
    var stored = matrix.transposed(is_transposed)
    var row = strides.row.or_else(stored.columns)
    var batch = strides.batch.or_else(stored.rows * row)
    if min(row, batch) < 0:
        raise Error(t"matmul: {name}'s strides cannot be negative")
    # Float64 cannot overflow, and is exact for any length that exists.
    var span = (
        Float64(stored.batch - 1) * Float64(batch)
        + Float64(stored.rows - 1) * Float64(row)
        + Float64(stored.columns)
    ) if not matrix.is_empty() else 0
    var is_dense = not strides.row and not strides.batch
    if span > Float64(length) or (is_dense and span < Float64(length)):
        var how = "" if is_dense else String(t" with strides {batch} and {row}")
        raise Error(
            t"matmul: {name} is {shape_of(matrix)}{how}, but has"
            t" {length} elements"
        )
    stored.batch_stride, stored.row_stride, stored.column_stride = batch, row, 1
    matrix = stored.transposed(is_transposed)


@always_inline
def in_tensor(tensor: TileTensor) -> Matrix:
    comptime rank = tensor.rank
    comptime assert (
        rank == tensor.flat_rank and 2 <= rank <= 3
    ), "matmul takes tensors of two dimensions, or of three for a batch"
    return in_view(tensor._rune_view())


@no_inline
def in_view(view: View) -> Matrix:
    """It has two axes, or three for a batch."""
    var row = view.shape.rank - 2
    return Matrix(
        view.address,
        view.element_bytes,
        view.shape[-3],
        view.extent(row),
        view.extent(row + 1),
        view.stride(0),
        view.stride(row),
        view.stride(row + 1),
    )


def is_row_major[Layout: TensorLayout]() -> Optional[Bool]:
    """Returns the orientation that the layout's static strides fix, if any."""
    comptime row = Layout.static_stride[Layout.rank - 2]
    comptime column = Layout.static_stride[Layout.rank - 1]
    # A stride that is known only at run time is -1 here.
    if row == -1 and column == -1:
        return None
    return not (row == 1 and column != 1)
