"""The FMA kernel, and its launch.

The kernel is bound by the issue rate: a scheduler issues one instruction each cycle, so every
instruction that is not an FMA is lost time. A thread therefore keeps a large tile of accumulators
in registers. With 8 by 16, each step along K is 128 FMAs for 6 loads from shared memory.

A `cp.async` pipeline runs a few K tiles ahead of the arithmetic, and the loads from shared memory
run one step ahead. The tiles with a side of 16 serve skinny products, which are bound by memory.
"""

from rune.gpu import (
    DeviceBuffer,
    Queue,
    async_copy_commit_group,
    async_copy_wait_all,
    async_copy_wait_group,
    barrier,
    block_idx,
    thread_idx,
)
from rune.gpu._arch.shared_memory import dynamic_shared, note_dynamic_shared
from rune.gpu._launching.pdl import wait_for_prior_grid
from rune.gpu.tile._aligned_copy import align_rows
from rune.gpu.tile._tensor_map import ROW

from ..._core.kernel_launch import launch_body
from ..epilogues import Epilogue
from ..matrix import Matrix
from ..params import GemmParams, Job, OperandSpec, kernel_name
from ..plan import GemmPlan, Problem
from ..results import QUAD
from .configs import FMA_CONFIGS, FmaConfig
from .epilogue_tile import EpilogueTile
from .loader import TileLoader
from .shared_tile import FragmentReader, SharedTile


def _shared_tiles(
    config: FmaConfig, operands: OperandSpec
) -> Tuple[SharedTile, SharedTile]:
    return (
        SharedTile(config, config.tile_m, k_major=not operands.transpose_a),
        SharedTile(config, config.tile_n, k_major=operands.transpose_b),
    )


def _shared_bytes(config: FmaConfig, operands: OperandSpec) -> Int:
    var a, b = _shared_tiles(config, operands)
    var epilogue_bytes = config.threads() * QUAD * config.thread_n * 4
    return max(config.stages * (a.bytes() + b.bytes()), epilogue_bytes)


def fma_matmul[
    E: Epilogue, //, operands: OperandSpec
](
    queue: Queue,
    var params: GemmParams,
    problem: Problem,
    plan: GemmPlan,
    epilogue: E,
) raises:
    """Enqueues the kernel, after any copies of its operands."""
    var copies = List[DeviceBuffer[.uint8]]()
    var copies_a, copies_b = problem.needs_copies()
    if copies_a:
        copies.append(_align_rows(queue, params.a))
    if copies_b:
        copies.append(_align_rows(queue, params.b))
    comptime for index in range(len(FMA_CONFIGS)):
        comptime config = FMA_CONFIGS[index]
        comptime shared_bytes = _shared_bytes(config, operands)
        if plan.config == index:
            launch_body[
                _multiply[E, operands, config],
                kernel_name[
                    String(
                        t"rune_matmul_fma_{config.tile_m}x{config.tile_n}_{operands.layout()}"
                    )
                ],
                config.threads(),
                config.min_blocks_per_sm,
            ](
                queue,
                (params, epilogue),
                grid=Int(params.schedule.tasks),
                shared_bytes=shared_bytes,
                use_pdl=plan.shares_sm,
            )
    _ = copies^


@no_inline
def _align_rows(
    queue: Queue, mut matrix: Matrix
) raises -> DeviceBuffer[.uint8]:
    var copy = matrix.matrices()
    var memory = align_rows[.float32](queue, copy)
    matrix.address, matrix.column_stride = copy.address, 1
    matrix.row_stride = Int(copy.strides[ROW]) // 4
    matrix.batch_stride = Int(copy.strides[ROW - 1]) // 4
    return memory


@always_inline
def _outer_product[
    thread_m: Int, thread_n: Int
](
    mut accumulators: Array[SIMD[.float32, thread_n], thread_m],
    a: SIMD[.float32, thread_m],
    b: SIMD[.float32, thread_n],
):
    """Accumulates the outer product of `a` and `b`.

    The order is serpentine, so each FMA reuses an operand of the previous one. That saves
    register reads, and with them register bank conflicts.
    """
    comptime for j in range(thread_n):
        comptime for step in range(thread_m):
            comptime i = thread_m - 1 - step if j % 2 else step
            accumulators[i][j] = a[i].fma(b[j], accumulators[i][j])


@always_inline
def _multiply[
    E: Epilogue, operands: OperandSpec, config: FmaConfig
](job: Job[E]) capturing:
    comptime thread_m, thread_n = config.thread_m, config.thread_n
    comptime lane_rows, lane_columns = config.lane_rows, config.lane_columns()
    comptime a_tile = _shared_tiles(config, operands)[0]
    comptime b_tile = _shared_tiles(config, operands)[1]
    comptime b_start = a_tile.bytes()
    comptime stage_bytes = UInt32(b_start + b_tile.bytes())
    comptime warps_n = UInt32(config.tile_n // (lane_columns * thread_n))
    var params = job[0]
    var task = params.schedule.task(UInt32(block_idx.x))
    var warp, lane = UInt32(thread_idx.x) // 32, UInt32(thread_idx.x) % 32
    var warp_row = warp // warps_n * UInt32(lane_rows * thread_m)
    var warp_column = warp % warps_n * UInt32(lane_columns * thread_n)
    # Adjacent lanes read the same fragment, which halves the cost of a vector load.
    var row = QUAD * (lane // UInt32(2 * lane_columns) * 2 + lane % 2)
    var column = QUAD * (lane // 2 % UInt32(lane_columns))
    var a = TileLoader[config.threads(), a_tile](
        0, params.a, task, task.m_start
    )
    var b = TileLoader[config.threads(), b_tile](
        b_start, params.b, task, task.n_start
    )
    var a_reader = FragmentReader[a_tile, thread_m, lane_rows](
        0, warp_row + row
    )
    var b_reader = FragmentReader[b_tile, thread_n, lane_columns](
        b_start, warp_column + column
    )
    note_dynamic_shared[_shared_bytes(config, operands)]()
    var first_stage = dynamic_shared()
    var last_stage = first_stage + UInt32(config.stages - 1) * stage_bytes

    @always_inline
    def start_copies(stage: UInt32) {mut a, mut b}:
        a.copy_next(stage)
        b.copy_next(stage)
        async_copy_commit_group()

    wait_for_prior_grid()
    # Fill all the stages but one.
    var write_stage = first_stage
    while write_stage != last_stage:
        start_copies(write_stage)
        write_stage += stage_bytes
    async_copy_wait_group(Int32(config.stages - 2))
    # Every thread's copies of the first K tile must have landed.
    barrier()

    var read_stage = first_stage
    var accumulators = Array[SIMD[.float32, thread_n], thread_m](fill=0)
    var a_next = a_reader.read[0](read_stage)
    var b_next = b_reader.read[0](read_stage)
    var k_left = task.k_length
    while True:
        comptime for k in range(config.tile_k):
            var a_now, b_now = a_next, b_next
            comptime if k == config.tile_k - 1:
                async_copy_wait_group(Int32(config.stages - 2))
                # Every thread's copies of the next K tile must have landed, and every thread
                # must have read this stage before any thread refills it.
                barrier()
                write_stage = read_stage
                read_stage = (
                    first_stage if read_stage
                    == last_stage else read_stage + stage_bytes
                )
            comptime next_k = (k + 1) % config.tile_k
            a_next = a_reader.read[next_k](read_stage)
            b_next = b_reader.read[next_k](read_stage)
            comptime if k == 0:
                start_copies(write_stage)
            _outer_product(accumulators, a_now, b_now)
        k_left -= Int32(config.tile_k)
        if k_left <= 0:
            break
    async_copy_wait_all()
    # The epilogue reuses the stages' memory, so nothing may still be writing or reading it.
    barrier()

    # The epilogue takes four of a thread's rows at a time. The `if` selects their registers.
    comptime WarpTile = EpilogueTile[QUAD * lane_rows, lane_columns * thread_n]
    var epilogue_tile = WarpTile(first_stage + warp * UInt32(WarpTile.bytes))
    for step in range(Int32(thread_m // QUAD)):
        comptime for first in range(0, thread_m, QUAD):
            if step == Int32(first // QUAD):
                comptime for i in range(QUAD):
                    comptime for j in range(0, thread_n, QUAD):
                        # Adding zero makes a copy. Without it, ptxas must keep each quad in
                        # four adjacent registers throughout the main loop, which costs 7% in
                        # bank conflicts.
                        epilogue_tile.write(
                            row + UInt32(i),
                            column,
                            accumulators[first + i].slice[QUAD, offset=j]()
                            + 0.0,
                            column_offset=j * lane_columns,
                        )
        epilogue_tile.store[.float32](
            params.results,
            job[1],
            task,
            task.m_start + Int32(warp_row) + step * Int32(WarpTile.rows),
            task.n_start + Int32(warp_column),
            lane,
        )
