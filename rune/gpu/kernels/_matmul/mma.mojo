"""The 16-bit product on Ampere's tensor cores, which every later GPU has too.

Shared memory's bandwidth bounds it, since `mma` takes its operands from
registers. Each warp therefore owns a 64 by 64 patch, where 8 `ldmatrix` feed 32
`mma`. A block is four such warps. Its 48 KB of stages let two blocks share a
multiprocessor on every card, so one computes while the other waits at a barrier.
"""

from rune.gpu import (
    MAX_THREADS_PER_BLOCK_METADATA,
    Queue,
    StaticTuple,
    async_copy_commit_group,
    async_copy_wait_group,
    barrier,
    block_idx,
    ld_matrix,
    mma,
    thread_idx,
)

from .._overlap import await_earlier_work, overlapped
from .._vectors import Input, Output
from .matrix import Matrix, Result
from .shared import copy_or_zero, dynamic_shared, shared
from .tiling import TileGrid

comptime _TILE = 128
comptime _PATCH = 64
comptime _DEPTH = 32
comptime _STAGES = 3
comptime _THREADS = 128
comptime _OPERAND_BYTES = _TILE * _DEPTH * 2
comptime _STAGE_BYTES = 2 * _OPERAND_BYTES
comptime _SHARED_BYTES = _STAGES * _STAGE_BYTES

# One `mma` multiplies 16 by 16 of A with 16 by 8 of B.
comptime _DOWN = _PATCH // 16
comptime _ACROSS = _PATCH // 8
comptime _Patch = Array[SIMD[.float32, 4], _DOWN * _ACROSS]


def mma_matmul[
    result: DType, dtype: DType
](queue: Queue, c: Matrix[result], a: Matrix[dtype], b: Matrix[dtype]) raises:
    """Multiplies operands whose rows are aligned."""
    var tiles = TileGrid[_TILE, _TILE](m=Int32(c.rows), n=Int32(c.columns))
    queue.enqueue_function[_mma_kernel[result, dtype]](
        c.buffer,
        a.buffer,
        b.buffer,
        Int32(c.rows),
        Int32(c.columns),
        Int32(a.columns),
        Int32(a.stride),
        Int32(b.stride),
        grid_dim=Int(tiles.count()),
        block_dim=_THREADS,
        shared_mem_bytes=_SHARED_BYTES,
        attributes=overlapped(),
    )


@always_inline
def _swizzled[columns: Int](row: UInt32, vector: UInt32) -> UInt32:
    """Returns where a 16-byte vector lies in a slice of `columns` elements a row.

    The XOR puts one column of any eight rows, which is what `ldmatrix` reads, in
    eight different groups of banks.
    """
    comptime vectors = UInt32(columns // 8)
    var twist = row // 2 % 4 if vectors == 4 else row % 8
    return 16 * (row * vectors + (vector ^ twist))


@always_inline
def _copy_slice[
    rows: Int, columns: Int
](
    slice: UInt32,
    matrix: Int,
    height: Int32,
    stride: Int32,
    top: Int32,
    left: Int32,
):
    """Starts copying `rows` by `columns` elements, with zeros past the matrix's edges.
    """
    comptime vectors = columns // 8
    comptime rows_apart = _THREADS // vectors
    var row = UInt32(thread_idx.x) // UInt32(vectors)
    var vector = UInt32(thread_idx.x) % UInt32(vectors)
    var column = left + 8 * Int32(vector)
    var source = matrix + 2 * (
        Int(top + Int32(row)) * Int(stride) + Int(column)
    )
    comptime for down in range(0, rows, rows_apart):
        copy_or_zero[16](
            slice
            + _swizzled[columns](row, vector)
            + UInt32(2 * down * columns),
            source + 2 * down * Int(stride),
            top + Int32(row) + Int32(down) < height and column < stride,
        )


@always_inline
def _multiply_slice[
    dtype: DType
](mut patch: _Patch, stage: UInt32, row: UInt32, column: UInt32):
    var lane = UInt32(thread_idx.x) % 32
    comptime for step in range(0, _DEPTH, 16):
        var a = Array[SIMD[dtype, 8], _DOWN](fill=0)
        var a_place = stage + _swizzled[_DEPTH](
            row + lane % 16, UInt32(step // 8) + lane // 16
        )
        comptime for i in range(_DOWN):
            a[i] = ld_matrix[8](
                shared[dtype](a_place).unsafe_offset(16 * i * _DEPTH)
            )
        comptime for j in range(0, _ACROSS, 2):
            var b_place = stage + _swizzled[_TILE](
                lane % 16, column // 8 + UInt32(j) + lane // 16
            )
            var b = ld_matrix[8, transpose=True](
                shared[dtype](b_place + UInt32(_OPERAND_BYTES)).unsafe_offset(
                    step * _TILE
                )
            )
            comptime for i in range(_DOWN):
                comptime for half in range(2):
                    var before = patch[i * _ACROSS + j + half]
                    mma(
                        patch[i * _ACROSS + j + half],
                        a[i],
                        b.slice[4, offset=4 * half](),
                        before,
                    )


@__name(t"rune_matmul_mma_{dtype}_{result}")
@__llvm_metadata(MAX_THREADS_PER_BLOCK_METADATA=StaticTuple[Int32, 1](_THREADS))
def _mma_kernel[
    result: DType, dtype: DType
](
    c: Output[result],
    a: Input[dtype],
    b: Input[dtype],
    m: Int32,
    n: Int32,
    k: Int32,
    a_stride: Int32,
    b_stride: Int32,
):
    var top, left = TileGrid[_TILE, _TILE](m=m, n=n).corner(UInt32(block_idx.x))
    var warp, lane = UInt32(thread_idx.x) // 32, UInt32(thread_idx.x) % 32
    var row, column = warp // 2 * _PATCH, warp % 2 * _PATCH
    var stages = dynamic_shared[_SHARED_BYTES]()

    @always_inline
    def start_copies(slice: UInt32) {imm}:
        var stage = stages + slice % _STAGES * _STAGE_BYTES
        var depth = Int32(slice * _DEPTH)
        _copy_slice[_TILE, _DEPTH](stage, Int(a), m, a_stride, top, depth)
        _copy_slice[_DEPTH, _TILE](
            stage + _OPERAND_BYTES, Int(b), k, b_stride, depth, left
        )
        async_copy_commit_group()

    await_earlier_work()
    comptime for slice in range(_STAGES - 1):
        start_copies(UInt32(slice))
    var patch = _Patch(fill=0)
    for slice in range((UInt32(k) + _DEPTH - 1) // _DEPTH):
        async_copy_wait_group(_STAGES - 2)
        # All threads' copies of this slice must have landed, and all must have
        # read the last slice before any refills it.
        barrier()
        start_copies(slice + _STAGES - 1)
        _multiply_slice[dtype](
            patch, stages + slice % _STAGES * _STAGE_BYTES, row, column
        )

    var product = Result(c, rows=m, columns=n)
    top += Int32(row + lane // 4)
    left += Int32(column + lane % 4 * 2)
    comptime for i in range(_DOWN):
        comptime for j in range(_ACROSS):
            comptime for half in range(2):
                var pair = patch[i * _ACROSS + j].slice[2, offset=2 * half]()
                product.store(
                    top + Int32(16 * i + 8 * half), left + Int32(8 * j), pair
                )
