"""Copies of a `PerColumn` input, which line up with the vectors of ragged rows.

A row's misalignment repeats every `width` rows, so `width` copies serve
them all. Their padding, which is column 0, lets every load be aligned and unmasked. That
saves a quarter of the kernel's registers.
"""

from rune.gpu import DeviceBuffer, Queue, size_of

from .._core.markers import Indices
from .._core.words import in_global, span_at
from .._elementwise.transform import enqueue_transform


@fieldwise_init
struct Shifts[width: Int](TrivialRegisterPassable):
    """`skew` is how many elements past a vector boundary the first row starts, and `step` is
    the distance between rows.
    """

    var columns: Int
    var step: Int
    var skew: Int

    @always_inline
    def of_row(self, row: Int) -> Int:
        return (self.skew + row * self.step) & (Self.width - 1)

    @always_inline
    def head(self, row: Int) -> Int:
        """Returns the first column that starts a vector."""
        return -self.of_row(row) & (Self.width - 1)

    @always_inline
    def copy_length(self) -> Int:
        """A short row needs a vector of padding, two past its head."""
        var length = (self.columns + 2 * (Self.width - 1)) & -Self.width
        return max(length, 4 * Self.width)

    @always_inline
    def start(self, row: Int) -> Int:
        """Returns where column 0 is, in the copy for this row."""
        return (row & (Self.width - 1)) * self.copy_length() + self.of_row(row)

    def enqueue_copies[
        bits: DType
    ](
        self, queue: Queue, address: Int, stride: Int, rows: Int
    ) raises -> DeviceBuffer[.uint8]:
        var shifts = self

        def element(
            i: Int,
        ) {var shifts, var address, var stride} -> Scalar[bits]:
            var column = i - shifts.start(i // shifts.copy_length())
            if not 0 <= column < shifts.columns:
                column = 0
            if shifts.columns == 0:
                return 0
            return in_global[bits](address)[unsafe_offset=column * stride]

        var length = min(rows, Self.width) * self.copy_length()
        var copies = queue.scratch[.uint8](length * size_of[bits]())
        var dst = span_at[bits](Int(copies.unsafe_ptr()), length)
        enqueue_transform["shift_columns"](queue, element, dst, Indices(length))
        return copies
