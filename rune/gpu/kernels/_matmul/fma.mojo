"""The float32 product, on the ordinary floating-point units.

The issue rate bounds it: a warp issues one instruction a cycle, so every one
that is not a multiply-add is lost time. A thread therefore keeps a large patch
of the result in registers. With 8 by 16, each step along K is 128 multiply-adds
for 6 loads from shared memory.

A is transposed on its way into shared memory, so that a thread reads both
operands as vectors. Copies run a few slices of K ahead of the arithmetic, and
register loads one step ahead.
"""

from rune.gpu import (
    MAX_THREADS_PER_BLOCK_METADATA,
    Queue,
    StaticTuple,
    async_copy_commit_group,
    async_copy_wait_group,
    barrier,
    block_idx,
    thread_idx,
)

from .._overlap import await_earlier_work, overlapped
from .._vectors import Input, Output
from .matrix import Matrix, Result
from .shared import copy_or_zero, dynamic_shared, shared
from .tiling import TileGrid, busiest_area

# A warp's lanes form 8 rows of 4, and each lane's patch is made of 4 by 4 squares.
comptime _LANE_ROWS = 8
comptime _LANE_COLUMNS = 4
comptime _SQUARE = 4


@fieldwise_init
struct _Shape(TrivialRegisterPassable):
    """A block's tile of the result, a thread's patch of it, and the slices of K in flight.
    """

    var height: Int
    var width: Int
    var patch_height: Int
    var patch_width: Int
    var depth: Int
    var stages: Int

    def threads(self) -> Int:
        return (
            self.height * self.width // (self.patch_height * self.patch_width)
        )

    def a_pitch(self) -> Int:
        """Four spare words a row spread the transposing stores over all banks.
        """
        return (self.height + 4) * 4

    def b_pitch(self) -> Int:
        return self.width * 4

    def stage_bytes(self) -> Int:
        return self.depth * (self.a_pitch() + self.b_pitch())

    def shared_bytes(self) -> Int:
        return self.stages * self.stage_bytes()


comptime LARGE = _Shape(
    height=128, width=256, patch_height=8, patch_width=16, depth=8, stages=4
)
# For results that are too small or too ragged to share out evenly in large tiles.
comptime SMALL = _Shape(
    height=128, width=64, patch_height=8, patch_width=8, depth=16, stages=3
)
# The small tile's speed, in percent of the large one's.
comptime _SMALL_SPEED = 94


def fma_cost[shape: _Shape](m: Int, n: Int, workers: Int) -> Int:
    comptime speed = _SMALL_SPEED if shape.width == SMALL.width else 100
    return busiest_area[shape.height, shape.width](m, n, workers) * 100 // speed


def fma_matmul[
    shape: _Shape
](
    queue: Queue,
    c: Matrix[.float32],
    a: Matrix[.float32],
    b: Matrix[.float32],
) raises:
    """Multiplies operands of which `b` has aligned rows."""
    comptime shared_bytes = shape.shared_bytes()
    var tiles = TileGrid[shape.height, shape.width](
        m=Int32(c.rows), n=Int32(c.columns)
    )
    queue.enqueue_function[_fma_kernel[shape]](
        c.buffer,
        a.buffer,
        b.buffer,
        Int32(c.rows),
        Int32(c.columns),
        Int32(a.columns),
        Int32(b.stride),
        grid_dim=Int(tiles.count()),
        block_dim=shape.threads(),
        shared_mem_bytes=shared_bytes,
        attributes=overlapped(),
    )


struct _Loader[shape: _Shape]:
    """One thread's share of the copies into shared memory.

    Rows and columns past the edge are clamped, since their results are never
    stored. Only steps past K must be zero.
    """

    comptime a_rows_apart = Self.shape.threads() // 8
    comptime a_copies = Self.shape.height // Self.a_rows_apart
    comptime b_rows_apart = Self.shape.threads() // (Self.shape.width // 4)

    var a_sources: Array[Int, Self.a_copies]
    var b_source: Int
    var b_row_bytes: Int
    var a_offset: UInt32
    var b_offset: UInt32
    var a_steps_left: Int32
    var b_steps_left: Int32

    @always_inline
    def __init__(
        out self,
        a: Int,
        b: Int,
        m: Int32,
        k: Int32,
        b_stride: Int32,
        top: Int32,
        left: Int32,
    ):
        var thread = UInt32(thread_idx.x)
        var a_row, a_step = thread // 8, thread % 8
        self.a_sources = Array[Int, Self.a_copies](fill=0)
        comptime for i in range(Self.a_copies):
            var row = min(
                top + Int32(a_row) + Int32(i * Self.a_rows_apart), m - 1
            )
            self.a_sources[i] = a + 4 * (Int(row) * Int(k) + Int(a_step))
        self.a_offset = a_step * UInt32(Self.shape.a_pitch()) + 4 * a_row
        self.a_steps_left = k - Int32(a_step)

        comptime vectors = UInt32(Self.shape.width // 4)
        var b_step, b_vector = thread // vectors, thread % vectors
        var column = min(left + 4 * Int32(b_vector), b_stride - 4)
        self.b_row_bytes = 4 * Int(b_stride)
        self.b_source = b + Int(b_step) * self.b_row_bytes + 4 * Int(column)
        self.b_offset = (
            UInt32(Self.shape.depth * Self.shape.a_pitch()) + 16 * thread
        )
        self.b_steps_left = k - Int32(b_step)

    @always_inline
    def copy_slice(mut self, stage: UInt32):
        """Starts copying the next slice of A and B."""
        comptime for i in range(Self.a_copies):
            comptime for step in range(0, Self.shape.depth, 8):
                comptime offset = step * Self.shape.a_pitch() + 4 * i * Self.a_rows_apart
                copy_or_zero[4](
                    stage + self.a_offset + UInt32(offset),
                    self.a_sources[i] + 4 * step,
                    Int32(step) < self.a_steps_left,
                )
            self.a_sources[i] += 4 * Self.shape.depth
        comptime for step in range(0, Self.shape.depth, Self.b_rows_apart):
            copy_or_zero[16](
                stage + self.b_offset + UInt32(step * Self.shape.b_pitch()),
                self.b_source,
                Int32(step) < self.b_steps_left,
            )
            self.b_source += Self.b_rows_apart * self.b_row_bytes
        self.a_steps_left -= Int32(Self.shape.depth)
        self.b_steps_left -= Int32(Self.shape.depth)
        async_copy_commit_group()


@always_inline
def _load_operand[
    length: Int, lanes: Int
](address: UInt32) -> SIMD[.float32, length]:
    """Loads a thread's values for one step. Its squares are `lanes` squares apart.
    """
    var values = SIMD[.float32, length]()
    comptime for i in range(0, length, _SQUARE):
        var square = shared[.float32](address).unsafe_load[
            width=_SQUARE, alignment=16
        ](i * lanes)
        values = values.insert[offset=i](square)
    return values


@always_inline
def _multiply[
    height: Int, width: Int
](
    mut patch: Array[SIMD[.float32, width], height],
    a: SIMD[.float32, height],
    b: SIMD[.float32, width],
):
    """Adds one step. The path snakes, so each instruction reuses an operand of the last.

    That spares register reads, and with them conflicts between register banks.
    """
    comptime for j in range(width):
        comptime for turn in range(height):
            comptime i = height - 1 - turn if j % 2 else turn
            patch[i][j] = a[i].fma(b[j], patch[i][j])


@always_inline
def _patch_corner[shape: _Shape]() -> Tuple[UInt32, UInt32]:
    """Returns where in the tile this thread's first square is.

    Neighbouring lanes share an operand, which halves the cost of a vector load.
    """
    comptime warp_width = _LANE_COLUMNS * shape.patch_width
    comptime warps_across = UInt32(shape.width // warp_width)
    var warp, lane = UInt32(thread_idx.x) // 32, UInt32(thread_idx.x) % 32
    var row = warp // warps_across * UInt32(_LANE_ROWS * shape.patch_height)
    var column = warp % warps_across * UInt32(warp_width)
    return row + _SQUARE * (lane // 8 * 2 + lane % 2), column + _SQUARE * (
        lane // 2 % 4
    )


@__llvm_metadata(
    MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](
        Int32(shape.threads())
    ),
    `nvvm.minctasm`=SIMDLength(3 if shape.width == SMALL.width else 1),
)
@__name(t"rune_matmul_fma_{shape.width}")
def _fma_kernel[
    shape: _Shape
](
    c: Output[.float32],
    a: Input[.float32],
    b: Input[.float32],
    m: Int32,
    n: Int32,
    k: Int32,
    b_stride: Int32,
):
    comptime height = shape.patch_height
    comptime width = shape.patch_width
    comptime stage_bytes = UInt32(shape.stage_bytes())
    var top, left = TileGrid[shape.height, shape.width](m=m, n=n).corner(
        UInt32(block_idx.x)
    )
    var row, column = _patch_corner[shape]()
    var loader = _Loader[shape](Int(a), Int(b), m, k, b_stride, top, left)
    var first_stage = dynamic_shared[shape.shared_bytes()]()
    var last_stage = first_stage + UInt32(shape.stages - 1) * stage_bytes
    var a_offset = 4 * row
    var b_offset = UInt32(shape.depth * shape.a_pitch()) + 4 * column

    await_earlier_work()
    comptime for stage in range(shape.stages - 1):
        loader.copy_slice(first_stage + UInt32(stage) * stage_bytes)
    async_copy_wait_group(Int32(shape.stages - 2))
    barrier()

    var reading, filling = first_stage, last_stage
    var patch = Array[SIMD[.float32, width], height](fill=0)
    var a_next = _load_operand[height, _LANE_ROWS](reading + a_offset)
    var b_next = _load_operand[width, _LANE_COLUMNS](reading + b_offset)
    var steps_left = k
    while steps_left > 0:
        comptime for step in range(shape.depth):
            var a_now, b_now = a_next, b_next
            comptime if step == shape.depth - 1:
                async_copy_wait_group(Int32(shape.stages - 2))
                # All threads' copies of the next slice must have landed, and all
                # must have read this slice before any refills it.
                barrier()
                filling = reading
                reading = (
                    first_stage if reading
                    == last_stage else reading + stage_bytes
                )
            comptime ahead = (step + 1) % shape.depth
            a_next = _load_operand[height, _LANE_ROWS](
                reading + a_offset + UInt32(ahead * shape.a_pitch())
            )
            b_next = _load_operand[width, _LANE_COLUMNS](
                reading + b_offset + UInt32(ahead * shape.b_pitch())
            )
            comptime if step == 0:
                loader.copy_slice(filling)
            _multiply(patch, a_now, b_now)
        steps_left -= Int32(shape.depth)

    var result = Result(c, rows=m, columns=n)
    comptime for i in range(height):
        comptime down = i // _SQUARE * _SQUARE * _LANE_ROWS + i % _SQUARE
        comptime for j in range(0, width, _SQUARE):
            # Adding zero makes a copy. Without it ptxas must keep each square in four
            # neighbouring registers all through the loop, which costs 7% in bank conflicts.
            var square = patch[i].slice[_SQUARE, offset=j]() + 0.0
            result.store(
                top + Int32(row) + Int32(down),
                left + Int32(column) + Int32(j * _LANE_COLUMNS),
                square,
            )
