"""The `mma.sync` kernel, and its launch.

The kernel is bound by shared-memory bandwidth, since `mma` takes its operands from registers.
In the large tile each warp therefore owns 64 by 64 results, where 8 `ldmatrix` feed 32 `mma`. A
block has four warps, and a three-stage `cp.async` pipeline. Its 48 KB let two blocks share an
SM on every architecture, so one computes while the other waits at a barrier.

An operand's tile keeps its storage order in shared memory. `ldmatrix` transposes MN-major tiles.
"""

from rune.gpu import (
    Queue,
    async_copy_commit_group,
    async_copy_wait_all,
    async_copy_wait_group,
    barrier,
    block_idx,
    ld_matrix,
    mma,
    thread_idx,
)
from rune.gpu._arch.global_memory import cp_async
from rune.gpu._arch.shared_memory import (
    dynamic_shared,
    note_dynamic_shared,
    shared,
)
from rune.gpu._launching.pdl import wait_for_prior_grid

from ..._core.closures import Captured, restore
from ..._core.kernel_launch import launch_body
from ..epilogue_tile import EpilogueTile
from ..matrix import Matrix
from ..params import GemmParams, Job, OperandSpec, kernel_name
from ..plan import GemmPlan
from ..results import Epilogue
from ..schedule import Task

# The side of a block's square tile. The small one is for skinny and small results.
comptime TILE_SIZES = [128, 64]
comptime _THREADS = 128
comptime _STAGES = 3
comptime _OPERAND_BYTES = 8192
comptime _STAGE_BYTES = 2 * _OPERAND_BYTES
comptime _SHARED_BYTES = _STAGES * _STAGE_BYTES
comptime _tile_k[tile: Int] = _OPERAND_BYTES // (2 * tile)

# One `mma` is m16n8k16. A warp computes a quarter of the block's tile.
comptime _mmas_m[tile: Int] = tile // 2 // 16
comptime _mmas_n[tile: Int] = tile // 2 // 8
comptime _Accumulators[tile: Int] = Array[
    SIMD[.float32, 4], _mmas_m[tile] * _mmas_n[tile]
]


def mma_matmul[
    F: Epilogue, //, result: DType, operands: OperandSpec
](
    queue: Queue,
    params: GemmParams,
    plan: GemmPlan,
    captured: Captured[F],
    epilogue: F,
) raises:
    """Enqueues the kernel. The operands' rows must be 16-byte aligned."""
    comptime for tile in TILE_SIZES:
        if plan.tile_n == tile:
            launch_body[
                _multiply[F, result, operands, tile],
                kernel_name[
                    String(
                        t"rune_matmul_mma_{tile}_{operands.dtype}_{operands.layout()}_{result}"
                    )
                ],
                _THREADS,
            ](
                queue,
                (params, captured),
                grid=Int(params.schedule.tasks),
                shared_bytes=_SHARED_BYTES,
                use_pdl=plan.use_pdl,
            )


@always_inline
def _swizzled[columns: Int](row: UInt32, vector: UInt32) -> UInt32:
    """Returns the byte offset of a 16-byte vector in a tile with `columns` elements in each row.

    `ldmatrix` reads one vector from each of eight rows. The XOR swizzle puts those in eight
    different groups of banks.
    """
    comptime vectors = UInt32(columns // 8)
    var swizzle = row // 2 % 4 if vectors == 4 else row % 8
    return 16 * (row * vectors + (vector ^ swizzle))


struct _TileLoader[tile: Int, k_major: Bool]:
    """One thread's `cp.async` copies of one operand's K tiles, zero-filled out of bounds.
    """

    comptime _columns = _tile_k[Self.tile] if Self.k_major else Self.tile
    comptime _rows = _OPERAND_BYTES // (2 * Self._columns)
    comptime _vectors = Self._columns // 8

    var _source: Int
    var _row_bytes: Int
    var _offset: UInt32
    var _rows_left: Int32
    var _columns_left: Int32

    @always_inline
    def __init__(out self, matrix: Matrix, task: Task, mn_start: Int32):
        var tile_row = UInt32(thread_idx.x) // UInt32(Self._vectors)
        var vector = UInt32(thread_idx.x) % UInt32(Self._vectors)
        var row = (mn_start if Self.k_major else task.k_start) + Int32(tile_row)
        var column = (task.k_start if Self.k_major else mn_start) + 8 * Int32(
            vector
        )
        var end = task.k_start + task.k_length
        self._source = matrix.address + 2 * (
            matrix.offset(Int(task.batch), Int(row), 0) + Int(column)
        )
        self._row_bytes = 2 * matrix.row_stride
        self._offset = _swizzled[Self._columns](tile_row, vector)
        self._rows_left = (Int32(matrix.rows) if Self.k_major else end) - row
        self._columns_left = (
            end if Self.k_major else Int32(matrix.columns)
        ) - column

    @always_inline
    def copy_next(mut self, dst: UInt32):
        var bytes = 2 * max(min(self._columns_left, 8), 0)
        comptime for tile_row in range(
            0, Self._rows, _THREADS // Self._vectors
        ):
            cp_async[16](
                dst + self._offset + UInt32(2 * tile_row * Self._columns),
                self._source + tile_row * self._row_bytes,
                bytes if Int32(tile_row) < self._rows_left else 0,
            )
        comptime if Self.k_major:
            self._source += 2 * Self._columns
            self._columns_left -= Int32(Self._columns)
        else:
            self._source += Self._rows * self._row_bytes
            self._rows_left -= Int32(Self._rows)


@always_inline
def _fragment[
    dtype: DType, tile: Int, *, is_b: Bool, k_major: Bool
](base: UInt32, first: UInt32, mn_offset: Int, k: Int) -> SIMD[dtype, 8]:
    """Loads a 16 by 16 fragment with `ldmatrix.x4`, as four 8 by 8 matrices in `mma`'s order.
    """
    var lane = UInt32(thread_idx.x) % 32
    var row, vector = lane % 16, lane // 16
    comptime if is_b == k_major:
        row, vector = lane % 8 + lane // 16 * 8, lane // 8 % 2
    comptime if k_major:
        comptime tile_k = _tile_k[tile]
        var offset = _swizzled[tile_k](first + row, UInt32(k // 8) + vector)
        return ld_matrix[8](
            shared[dtype](base + offset).unsafe_offset(mn_offset * tile_k)
        )
    else:
        var offset = _swizzled[tile](
            row, first // 8 + UInt32(mn_offset // 8) + vector
        )
        return ld_matrix[8, transpose=True](
            shared[dtype](base + offset).unsafe_offset(k * tile)
        )


@always_inline
def _multiply_stage[
    operands: OperandSpec, tile: Int
](
    mut accumulators: _Accumulators[tile],
    stage: UInt32,
    row: UInt32,
    column: UInt32,
):
    comptime dtype = operands.dtype
    comptime mmas_m = _mmas_m[tile]
    comptime mmas_n = _mmas_n[tile]
    comptime for k in range(0, _tile_k[tile], 16):
        var a = Array[SIMD[dtype, 8], mmas_m](fill=0)
        comptime for i in range(mmas_m):
            a[i] = _fragment[
                dtype, tile, is_b=False, k_major=not operands.transpose_a
            ](stage, row, 16 * i, k)
        comptime for j in range(0, mmas_n, 2):
            var b = _fragment[
                dtype, tile, is_b=True, k_major=operands.transpose_b
            ](stage + _OPERAND_BYTES, column, 8 * j, k)
            comptime for i in range(mmas_m):
                comptime for half in range(2):
                    var previous = accumulators[i * mmas_n + j + half]
                    mma(
                        accumulators[i * mmas_n + j + half],
                        a[i],
                        b.slice[4, offset=4 * half](),
                        previous,
                    )


@always_inline
def _multiply[
    F: Epilogue, result: DType, operands: OperandSpec, tile: Int
](job: Job[F]):
    comptime half = UInt32(tile // 2)
    var params = job[0]
    var task = params.schedule.task(UInt32(block_idx.x))
    var warp, lane = UInt32(thread_idx.x) // 32, UInt32(thread_idx.x) % 32
    var row, column = warp // 2 * half, warp % 2 * half
    note_dynamic_shared[_SHARED_BYTES]()
    var stages = dynamic_shared()
    var a = _TileLoader[tile, not operands.transpose_a](
        params.a, task, task.m_start
    )
    var b = _TileLoader[tile, operands.transpose_b](
        params.b, task, task.n_start
    )

    @always_inline
    def start_copies(k_tile: UInt32) {mut a, mut b, imm stages}:
        var stage = stages + k_tile % _STAGES * _STAGE_BYTES
        a.copy_next(stage)
        b.copy_next(stage + _OPERAND_BYTES)
        async_copy_commit_group()

    wait_for_prior_grid()
    # Fill all the stages but one, and then run the main loop.
    comptime for k_tile in range(_STAGES - 1):
        start_copies(UInt32(k_tile))
    var accumulators = _Accumulators[tile](fill=0)
    var k_tile = UInt32(0)
    while True:
        async_copy_wait_group(_STAGES - 2)
        # Every thread's copies of this K tile must have landed, and every thread must have read
        # the previous stage before any thread refills it.
        barrier()
        start_copies(k_tile + _STAGES - 1)
        _multiply_stage[operands, tile](
            accumulators, stages + k_tile % _STAGES * _STAGE_BYTES, row, column
        )
        k_tile += 1
        if k_tile * UInt32(_tile_k[tile]) >= UInt32(task.k_length):
            break
    async_copy_wait_all()
    # The epilogue reuses the stages' memory, so nothing may still be writing or reading it.
    barrier()

    # The epilogue takes one row of `mma` tiles at a time. The `if` selects its registers.
    comptime WarpTile = EpilogueTile[16, tile // 2]
    var epilogue_tile = WarpTile(stages + warp * UInt32(WarpTile.bytes))
    for mma_row in range(Int32(_mmas_m[tile])):
        comptime for i in range(_mmas_m[tile]):
            if mma_row == Int32(i):
                comptime for j in range(2 * _mmas_n[tile]):
                    var fragment = accumulators[i * _mmas_n[tile] + j // 2]
                    epilogue_tile.write(
                        lane // 4,
                        lane % 4 * 2,
                        fragment.slice[2, offset=j % 2 * 2](),
                        row_offset=j % 2 * 8,
                        column_offset=j // 2 * 8,
                    )
        epilogue_tile.store[result](
            params.results,
            restore[F](job[1]),
            task,
            task.m_start + Int32(row) + 16 * mma_row,
            task.n_start + Int32(column),
            lane,
        )
