"""A strided batch of matrices in device memory, for both the host and the kernels."""

from rune.gpu._view import View
from rune.gpu.tile._aligned_copy import LINE_BYTES
from rune.gpu.tile._tensor_map import OUTSIDE, Matrices

from .._core.words import VECTOR_BYTES


@fieldwise_init
struct Matrix(TrivialRegisterPassable):
    """A batch of matrices. Strides count elements, and may be zero or negative.
    """

    var address: Int
    var element_bytes: Int
    var batch: Int
    var rows: Int
    var columns: Int
    var batch_stride: Int
    var row_stride: Int
    var column_stride: Int

    @always_inline
    def offset(self, batch: Int, row: Int, column: Int) -> Int:
        return (
            batch * self.batch_stride
            + row * self.row_stride
            + column * self.column_stride
        )

    @no_inline
    def view(self) -> View:
        var view = View(self.address, self.element_bytes, length=self.batch)
        view.shape.rank, view.extent(1), view.extent(2) = (
            3,
            self.rows,
            self.columns,
        )
        view.stride(0), view.stride(1) = self.batch_stride, self.row_stride
        view.stride(2) = self.column_stride
        return view

    def matrices(self) raises -> Matrices:
        return {self.view(), "matmul", max_extent = OUTSIDE}

    def is_empty(self) -> Bool:
        return self.batch == 0 or self.rows == 0 or self.columns == 0

    def transposed(self, condition: Bool = True) -> Self:
        """Returns the transpose if `condition` holds, otherwise the matrix, `normalized` either
        way.
        """
        var result = self
        if condition:
            swap(result.rows, result.columns)
            swap(result.row_stride, result.column_stride)
        return result.normalized()

    def normalized(self) -> Self:
        """Gives each axis of length 1, whose stride is arbitrary, the most convenient stride.
        """
        var result = self
        if self.batch == 1:
            result.batch_stride = 0
        if self.rows == 1:
            result.row_stride = self.columns
        if self.columns == 1:
            result.column_stride = 1
        return result

    @always_inline
    def alignment(self) -> Int:
        """Returns the alignment of every row's start, in bytes, up to a cache line.

        Rows that are not whole vectors count as unaligned. It is 0 unless the rows are contiguous, and their stride is positive and fits 32 bits.
        """
        var strides = (self.batch_stride | self.row_stride) * self.element_bytes
        var row_bytes = self.columns * self.element_bytes
        var bits = (
            self.address | strides | row_bytes % VECTOR_BYTES | LINE_BYTES
        )
        var is_regular = (
            self.column_stride == 1
            and 0 < self.row_stride <= Int(UInt32.MAX)
            and self.batch_stride >= 0
        )
        return bits & -bits if is_regular else 0

    @always_inline
    def has_aligned_rows(self) -> Bool:
        return self.alignment() >= VECTOR_BYTES

    def is_stacked(self) -> Bool:
        """Tells whether the batch can be viewed as one tall matrix."""
        return (
            self.rows == 1 or self.batch_stride == self.rows * self.row_stride
        )

    def stacked(self) -> Self:
        var result = self
        result.rows, result.batch = self.rows * self.batch, 1
        if self.rows == 1:
            result.row_stride = self.batch_stride
        return result.normalized()
