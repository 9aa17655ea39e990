"""Row-major matrices, on the host and in a kernel."""

from rune.gpu import (
    MAX_THREADS_PER_BLOCK_METADATA,
    DeviceBuffer,
    Queue,
    StaticTuple,
    block_idx,
    ceildiv,
    size_of,
    thread_idx,
)

from .._overlap import await_earlier_work, overlapped
from .._vectors import VECTOR_BYTES, Input, Output, misalignment, vector_width

comptime _PAD_THREADS = 256


@fieldwise_init
struct Matrix[dtype: DType](ImplicitlyCopyable):
    """`stride` is the distance between rows, in elements."""

    var buffer: DeviceBuffer[Self.dtype]
    var rows: Int
    var columns: Int
    var stride: Int

    def has_aligned_rows(self) -> Bool:
        return (
            misalignment(self.buffer) == 0
            and self.stride % vector_width[Self.dtype] == 0
        )

    def with_aligned_rows(self, queue: Queue) raises -> Self:
        """Returns this matrix, or a copy whose rows are zero-padded to whole vectors.

        The fast ways into shared memory all need 16-byte alignment. One pass over
        an operand costs far less than a product without them.
        """
        if self.has_aligned_rows():
            return self
        comptime width = vector_width[Self.dtype]
        # Whole cache lines, so that no row of a tile straddles two.
        comptime line = 128 // size_of[Self.dtype]()
        var unit = line if self.columns > 4 * line else width
        var stride = ceildiv(self.columns, unit) * unit
        var padded = queue.scratch[Self.dtype](self.rows * stride)
        queue.enqueue_function[_pad_rows[Self.dtype]](
            padded,
            self.buffer,
            Int64(self.rows),
            Int64(self.columns),
            Int64(stride),
            grid_dim=ceildiv(len(padded), width * _PAD_THREADS),
            block_dim=_PAD_THREADS,
            attributes=overlapped(),
        )
        return Self(padded, self.rows, self.columns, stride)


@__name(t"rune_pad_rows_{dtype}")
@__llvm_metadata(
    MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](_PAD_THREADS)
)
def _pad_rows[
    dtype: DType
](
    dst: Output[dtype],
    src: Input[dtype],
    rows: Int64,
    columns: Int64,
    stride: Int64,
):
    comptime width = vector_width[dtype]
    await_earlier_work()
    var i = UInt64((block_idx.x * _PAD_THREADS + thread_idx.x) * width)
    var row = Int(i // UInt64(stride))
    var column = Int(i) - row * Int(stride)
    if row >= Int(rows):
        return
    var vector = SIMD[dtype, width](0)
    comptime for lane in range(width):
        if column + lane < Int(columns):
            vector[lane] = src[unsafe_offset=row * Int(columns) + column + lane]
    dst.unsafe_store[alignment=VECTOR_BYTES](Int(i), vector)


@fieldwise_init
struct Result[dtype: DType](TrivialRegisterPassable):
    """The product's memory, as a kernel sees it. Its rows may have any alignment.
    """

    var data: Pointer[Scalar[Self.dtype], MutUntrackedOrigin]
    var rows: Int32
    var columns: Int32

    @always_inline
    def __init__(
        out self, data: Output[Self.dtype], *, rows: Int32, columns: Int32
    ):
        self = Self(
            data.unsafe_origin_cast[MutUntrackedOrigin](), rows, columns
        )

    @always_inline
    def store[
        width: SIMDLength
    ](self, row: Int32, column: Int32, values: SIMD[.float32, width]):
        """Stores the part of a run that is inside. `column` is a multiple of `width`.
        """
        comptime bytes = Int(width) * size_of[Self.dtype]()
        if row >= self.rows or column >= self.columns:
            return
        var place = self.data.unsafe_offset(
            Int(row) * Int(self.columns) + Int(column)
        )
        var run = values.cast[Self.dtype]()
        var is_aligned = (
            Int(self.data) | Int(self.columns) * size_of[Self.dtype]()
        ) & (bytes - 1) == 0
        if is_aligned:
            place.unsafe_store[alignment=bytes](run)
        else:
            comptime for lane in range(width):
                if column + Int32(lane) < self.columns:
                    place[unsafe_offset=lane] = run[lane]
