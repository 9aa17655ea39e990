"""Copying operands into buffers with aligned rows.

TMA and 16-byte `cp.async` both need 16-byte alignment. One extra pass over an operand costs far
less than a GEMM without them.
"""

from std.math import align_up

from rune.gpu import Queue, block_idx, size_of, thread_idx
from rune.gpu._launching.pdl import wait_for_prior_grid

from .._core.kernel_launch import launch_body
from .._core.words import VECTOR_BYTES, in_global, vector_width
from .matrix import LINE_BYTES, Matrix
from .params import kernel_name

comptime _THREADS = 256


@always_inline
def padded_row_bytes(bytes: Int) -> Int:
    """Returns a copy's row pitch. Long rows get whole cache lines, so no tile row straddles two.
    """
    return align_up(
        bytes, LINE_BYTES if bytes > 4 * LINE_BYTES else VECTOR_BYTES
    )


struct Padding(TrivialRegisterPassable):
    """An operand and its padded copy. If it needs none, `padded` is the operand and `bytes` is 0.
    """

    var source: Matrix
    var padded: Matrix
    var bytes: Int

    @no_inline
    def __init__(out self, source: Matrix, *, is_needed: Bool):
        self.source, self.padded, self.bytes = source, source, 0
        if not is_needed:
            return
        var row_bytes = padded_row_bytes(source.columns * source.element_bytes)
        self.padded.row_stride = row_bytes // source.element_bytes
        self.padded.column_stride, self.padded.ends_mid_vector = 1, False
        self.bytes = source.rows * row_bytes
        if source.batch_stride:
            self.padded.batch_stride = source.rows * self.padded.row_stride
            self.bytes *= source.batch

    @always_inline
    def scratch_bytes(self) -> Int:
        """Returns the size of the copy, rounded up so that no block copies parts of both operands.
        """
        return align_up(self.bytes, _THREADS * VECTOR_BYTES)


def pad_operands[bits: DType](queue: Queue, a: Padding, b: Padding) raises:
    launch_body[
        _pad_operands[bits],
        kernel_name[String(t"rune_matmul_pad_{bits}")],
        _THREADS,
    ](
        queue,
        (a, b),
        grid=(a.scratch_bytes() + b.scratch_bytes())
        // (_THREADS * VECTOR_BYTES),
    )


@always_inline
def _pad_operands[bits: DType](job: Tuple[Padding, Padding]) capturing:
    comptime width = vector_width[bits]
    var byte = (block_idx.x * _THREADS + thread_idx.x) * VECTOR_BYTES
    var padding = job[0]
    if byte >= padding.scratch_bytes():
        byte -= padding.scratch_bytes()
        padding = job[1]
    var source = padding.source
    var index = UInt(byte) // UInt(size_of[bits]())
    var row, column = divmod(index, UInt(padding.padded.row_stride))
    var batch = row // UInt(source.rows)
    var first = source.offset(
        Int(batch), Int(row) - Int(batch) * source.rows, Int(column)
    )
    wait_for_prior_grid()
    if byte >= padding.bytes:
        return
    var vector = SIMD[bits, width](0)
    comptime for lane in range(width):
        if Int(column) + lane < source.columns:
            vector[lane] = in_global[bits](source.address)[
                unsafe_offset=first + lane * source.column_stride
            ]
    in_global[bits](padding.padded.address).unsafe_store[
        alignment=VECTOR_BYTES
    ](Int(index), vector)
